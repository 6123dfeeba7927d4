"""The BPF program on the guest's kernel, under the hardened unit."""

import pytest

from harness import ROOT, assert_little_kernel_memory, has_chain, share, total

PROGRAM = """
import threading
def inner():
    sum(range(9999))
def outer():
    while True:
        inner()
threading.Thread(target=outer).start()
"""

PERL_PROGRAM = "sub inner { $x++ for 1..999 } sub outer { inner() while 1 } outer();"

# About 200 KB of stack, which goes in pieces, and below a signal handler on a stack of its own.
DEEP_PROGRAM = """
#include <signal.h>
#include <string.h>
void handler(int number) { for (volatile int n = number;; n++); }
int descend(int levels, int is_signalled) {
    char room[1000];
    memset(room, levels, sizeof room);
    if (levels) return descend(levels - 1, is_signalled) + room[levels];
    is_signalled ? raise(SIGUSR1) : handler(0);
    return 0;
}
int main(int argc, char **argv) {
    static char other[65536];
    sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof other}, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    return descend(argc > 1 ? 39 : 199, argc > 1);
}
"""


def test_the_verifier_takes_every_reader(guest):
    taken = guest.output("PERFD_DEBUG=1 build/tools/load_readers").split()
    assert sorted(taken) == sorted(path.parent.name for path in ROOT.glob("runtime/*/read.c"))


@pytest.mark.parametrize("argument, levels", [("", 200), ("signalled", 40)])
def test_a_deep_c_stack_is_whole(service, argument, levels):
    service.run("test -e /var/tmp/deep || gcc -fomit-frame-pointer -o /var/tmp/deep -xc -",
                input=DEEP_PROGRAM.encode())
    pid = service.start("deep", f"/var/tmp/deep {argument}")
    service.wait_until(lambda: service.folded(f"capture --pid {pid} --secs 1"), "samples")
    # Another rate is another event, which the program has to tell from the always-on one.
    for rate in ("", "--frequency 49"):
        stacks = service.folded(f"capture --pid {pid} --secs 2 {rate}")
        assert share(stacks, lambda s: s.mark is None and s.frames.count("descend") == levels
                     and has_chain(s, "main", "descend") and "handler" in s.frames) > 0.98


def test_it_reads_perl_frames(service):
    service.write("/run/calls.pl", PERL_PROGRAM)
    pid = service.start("calls", "perl /run/calls.pl")
    service.run(f"perfctl capture --pid {pid} --secs 3")
    stacks = service.folded(f"capture --pid {pid} --secs 3")
    assert share(stacks, lambda s: s.mark is None
                 and has_chain(s, "main::outer_[j]", "main::inner_[j]")) > 0.9


def test_it_loads_and_reads_python_frames(service):
    copy = service.status()["stack_copy"]
    assert copy["path"] == "live", copy["reason"]
    service.run(f"cat >/run/calls.py <<'END'{PROGRAM}END")
    service.start("calls", "python3 /run/calls.py")
    service.run("perfctl capture --unit load-calls.service --secs 3")
    stacks = service.folded("capture --unit load-calls.service --secs 3")
    assert share(stacks, lambda s: s.mark is None and has_chain(s, "run_[j]", "outer_[j]")) > 0.95
    assert_little_kernel_memory(service.status(), service.image.linux)


def test_a_software_event_has_python_frames_and_the_idle_task(service):
    service.write("/run/naps.py", "import time\ndef nap():\n    while True:\n"
                                  "        sum(range(9999)), time.sleep(0.02)\nnap()\n")
    service.start("naps", "python3 /run/naps.py")

    def has_both():
        stacks = service.folded("capture --event context-switches --weight --secs 3")
        naps = total(stacks, lambda stack: "nap_[j]" in stack.frames)
        return 20 < naps and naps / 2 < total(stacks, lambda s: s.comm.startswith("swapper"))
    service.wait_until(has_both, "the switches to and from the idle task")


def test_without_the_system_call_the_ordinary_samples_go_through(service):
    service.run("""mkdir -p /run/systemd/system/perfd.service.d
                   printf '[Service]\\nSystemCallFilter=~bpf\\n' \\
                       >/run/systemd/system/perfd.service.d/no-bpf.conf
                   systemctl daemon-reload; systemctl restart perfd""")
    stacks = service.folded(f"capture --pid {service.start_python()} --secs 3")
    assert share(stacks, lambda stack: stack.mark is None) > 0.95
    copy = service.status()["stack_copy"]
    assert (copy["path"], copy["live_samples"]) == ("fixed", 0) and "CAP_BPF" in copy["reason"]
