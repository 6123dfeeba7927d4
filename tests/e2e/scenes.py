"""Known histories for the tests of pictures and exports."""

from history import busy, chunk, frame, samples, write

# As every format must show them: \xNN stands for that byte in the snapshot.
HOSTILE = ["</script><script>alert(1)</script>", "<!--<script>", "<img src=x onerror=alert(2)>",
           "a;b", "two\\x0alines", "\\x1b[2Jclear", "bad\\xff\\xc3", "\"quoted\" \\ & ]]> '",
           "__proto__", "naïve 函数", "\\xe2\\x80\\xaeflipped"]

KMEM = [("requested", "bytes", 1000), ("allocated", "bytes", 1024)]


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
