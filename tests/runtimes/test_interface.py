"""What holds for every driver, shown with CPython's."""

import shutil

from harness import BUILD, PYTHON, Perfd, share

SPIN = """
import time
def spin(work):
    while time.process_time() < 0.7:
        for _ in range(1000): work()
"""


def test_a_refused_reader_costs_only_its_frames(cgroup, tmp_path):
    # The verifier lends bpf_probe_read_user only to programs under the GPL.
    objects = (BUILD / "perfd").read_bytes().split(b"\x7fELF")
    (tmp_path / "perfd").write_bytes(b"\x7fELF".join(
        each.replace(b"Dual MIT/GPL", b"Not the same") if b"reader_license" in each else each
        for each in objects))
    (tmp_path / "perfd").chmod(0o755)
    shutil.copy(BUILD / "perfd-worker", tmp_path)
    perfd = Perfd(cgroup, frequency=499)
    perfd.argv[0] = tmp_path / "perfd"
    with perfd:
        cgroup.run(PYTHON, "-c", SPIN + "spin(int)")
        stacks, status = perfd.report(), perfd.status()
    assert "refused" in status["interpreters"][0]["problem"]
    assert status["stack_copy"]["path"] == "live"
    assert share(stacks, lambda s: not s.mark and "_PyEval_EvalFrameDefault" in s.frames) > 0.8


def test_a_second_copy_of_a_runtime_leaves_the_first_its_frames(start_perfd, cgroup):
    perfd = start_perfd(frequency=499)
    program = SPIN + ("import ctypes, sysconfig\n"
                      "spin(ctypes.PyDLL(sysconfig.get_config_var('INSTSONAME')).Py_GetVersion)")
    cgroup.run(PYTHON, "-c", program)
    perfd.report()
    process = cgroup.start(PYTHON, "-c", program)
    assert process.wait() == 0
    stacks = [stack for stack in perfd.report("--pid", process.pid) if "ffi_call" in stack.frames]
    assert share(stacks, lambda s: "spin_[j]" in s.frames) > 0.9
