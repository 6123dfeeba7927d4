"""The BPF program on the guest's kernel, under the hardened unit."""

from harness import has_chain, share

PROGRAM = """
import threading
def inner():
    sum(range(9999))
def outer():
    while True:
        inner()
threading.Thread(target=outer).start()
"""


def test_it_loads_and_reads_python_frames(service):
    copy = service.status()["stack_copy"]
    assert copy["path"] == "live", copy["reason"]
    service.run(f"cat >/run/calls.py <<'END'{PROGRAM}END")
    service.start("calls", "python3 /run/calls.py")
    service.run("perfctl capture --unit load-calls.service --secs 3")
    stacks = service.folded("capture --unit load-calls.service --secs 3")
    assert share(stacks, lambda s: s.mark is None and has_chain(s, "run_[j]", "outer_[j]")) > 0.95
    assert service.status()["usage"]["kernel_bytes_per_cpu"] <= 2_000_000


def test_without_the_system_call_the_ordinary_samples_go_through(service):
    service.run("""mkdir -p /run/systemd/system/perfd.service.d
                   printf '[Service]\\nSystemCallFilter=~bpf\\n' \\
                       >/run/systemd/system/perfd.service.d/no-bpf.conf
                   systemctl daemon-reload; systemctl restart perfd""")
    stacks = service.folded(f"capture --pid {service.start_python()} --secs 3")
    assert share(stacks, lambda stack: stack.mark is None) > 0.95
    copy = service.status()["stack_copy"]
    assert (copy["path"], copy["live_samples"]) == ("fixed", 0) and "CAP_BPF" in copy["reason"]
