"""Known histories for the tests of pictures and exports."""

from history import busy, chunk, frame, samples, write

# As every format must show them: \xNN stands for that byte in the snapshot.
HOSTILE = ["</script><script>alert(1)</script>", "<!--<script>", "<img src=x onerror=alert(2)>",
           "a;b", "two\\x0alines", "\\x1b[2Jclear", "bad\\xff\\xc3", "\"quoted\" \\ & ]]> '",
           "__proto__", "naïve 函数", "\\xe2\\x80\\xaeflipped"]

KMEM = [("requested", "bytes", 1000), ("allocated", "bytes", 1024)]

LIBC = "/usr/lib/libc.so.6"
IN_LIBC = {"memcpy", "write", "fsync", "poll", "futex"}
MIB = 1 << 20


def incident(path):
    """20 s: api uses 1 core throughout, and db 2 cores in the second half. 40 s of CPU time."""
    return write(path, chunk(
        0, 20,
        samples("main;serve;parse;parse;memcpy", busy(0, 20, 0.5), "api", unit="api.service"),
        samples("main;serve;write;vfs_write_[k]", busy(0, 20, 0.3), "api", unit="api.service"),
        samples("deep;memcpy", busy(0, 20, 0.15), "api", end="copy-ended"),
        samples("main;guess", busy(0, 20, 0.05), "api", end="joined"),
        samples("main;scan", busy(10, 20, 2), "db", 200),
        counters=[("lost_ring", "", 7)]), labels="region=eu\n")


def several_events(path):
    return write(path, chunk(
        0, 10,
        samples("main;work", busy(0, 10)),
        samples("main;touch", range(10), event="page-faults", values=[("count", "count", 50)]),
        samples("main;wait", [1, 2], event="off-cpu", values=[("time", "nanoseconds", 15 * 10**8)]),
        samples("main;kmalloc_[k]", range(4), event="kmem", values=KMEM)))


def hostile(path):
    return write(path, chunk(0, 1, *(
        samples([frame(name, object=name.replace("/", "|"))], [0.5], name, pid, unit=name)
        for pid, name in enumerate(HOSTILE, 1))), host=HOSTILE[0])


def regression(directory):
    """Two files. `slow` grows, `gone` vanishes, and `steady` changes by no more than noise."""
    before = write(directory / "before.perfd.zst", chunk(
        0, 20, samples("main;steady", busy(0, 20, 1)), samples("main;slow", busy(0, 20, 0.1)),
        samples("main;gone", busy(0, 20, 0.4))))
    after = write(directory / "after.perfd.zst", chunk(
        100, 110, samples("main;steady", busy(100, 110, 1.02)),
        samples("main;slow", busy(100, 110, 0.9))))
    return before, after


def with_libc(stack):
    return [frame(name, object=LIBC) if name in IN_LIBC else frame(name)
            for name in stack.split(";")]


def waits(stack, since, until, process, pid, threads=1, runnable=False):
    """As history keeps them: in parts, each at its end."""
    length = 10 * 10**9 * threads
    parts = {"off_cpu": length, "sleeping": length * (not runnable), "runnable": length * runnable}
    values = [(name, "nanoseconds", value) for name, value in parts.items()]
    callers, label = stack.rsplit(";", 1)
    frames = [*with_libc(f"{callers};schedule_[k];__schedule_[k]"),
              frame(f"{label}_[k]", object="[wait]")]
    return samples(frames, [end - 0.001 for end in range(since + 10, until + 1, 10)], process, pid,
                   event="extra/off-cpu", values=values, count=threads)


def resident(time, process, pid, mib, event="resident"):
    values = [(name, "bytes", mib * MIB) for name in ("resident", "anonymous")]
    return samples([], [time], process, pid, event=f"extra/{event}", values=values)


def minute_of_the_hour(since):
    until, is_bad = since + 60, 1800 <= since < 1920

    def cpu(stack, cores, process="api", pid=100):
        return samples(with_libc(stack), busy(since, until, cores), process, pid,
                       unit=f"{process}.service")
    contents = [
        cpu("main;serve;render;memcpy", 0.1 if is_bad else 0.3),
        cpu("main;serve;check_address;memcpy", 0.22 if is_bad else 0.02),
        cpu("main;serve;reply;write;vfs_write_[k]", 0.08),
        cpu("main;scan", 0.1 if since < 3000 else 0.2, "db", 200),
        waits("main;flush;fsync;[disk]", since, until, "db", 200),
        waits("main;spare;poll;[idle poll]", since, until, "db", 200, threads=40),
        resident(since, "api", 100, 100 if since < 1800 else 300), resident(since, "db", 200, 500)]
    if is_bad:
        contents += [waits("main;serve;take_lock;futex;[lock]", since, until, "api", 100, 4),
                     waits("main;serve;[cpu]", since, until, "api", 100, runnable=True)]
    if since == 2400:
        contents += [resident(since + 30, "hog", 300, 900, "oom-kill"),
                     resident(since + 30.5, "hog", 300, 0)]
    return chunk(since, until, *contents, counters=[("lost_ring", "", 9)] * (since == 600))


def hour(path):
    """Of history, with waits, memory, a loss, and a gap from 03:15 to 03:20. From 03:30 to 03:32
    api's CPU use is flat, but check_address grows, threads wait for a lock, and memory triples."""
    return write(path, *(minute_of_the_hour(since) for since in range(0, 3600, 60)
                         if not 900 <= since < 1200))
