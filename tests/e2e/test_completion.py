"""Completion, by pressing Tab in a real shell."""

import os
import pty
import select
import subprocess

import pytest

from harness import BUILD, ROOT, wait_for

SHELLS = {
    "bash": (["--norc"], ". /usr/share/bash-completion/bash_completion; "
                         f". {ROOT}/completions/perfctl.bash"),
    "zsh": (["-f"], f"ln -s {ROOT}/completions/perfctl.zsh _perfctl; fpath=($PWD $fpath); "
                    "autoload compinit; compinit -uD"),
}


@pytest.fixture(params=SHELLS)
def complete(request, tool, tmp_path):
    """complete(TYPED) gives the words of the line after one Tab."""
    options, setup = SHELLS[request.param]
    terminal, theirs = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", tool(request.param), *options, "-i"], cwd=tmp_path,
        stdin=theirs, stdout=theirs, stderr=theirs,
        env={"PATH": f"{BUILD}:/usr/bin:/bin", "TERM": "vt100", "HOME": str(tmp_path)})

    def enter(keys):
        done = tmp_path / "done"
        os.write(terminal, f"{keys} >line; mv line done\n".encode())

        def finished():
            while select.select([terminal], [], [], 0)[0]:
                os.read(terminal, 4096)
            return done.exists()

        wait_for(finished, "the shell")
        words = done.read_text().splitlines()
        done.unlink()
        return words

    enter(f"set -o emacs; {setup}")
    yield lambda typed: enter(f"{typed}\t\x01printf '%s\\n' \x05")
    shell.kill()
    shell.wait()
    os.close(terminal)
    os.close(theirs)


def test_verbs_options_values_files_and_commands(complete, tmp_path):
    (tmp_path / "last night.perfd.zst").touch()
    assert complete("perfctl capt") == ["perfctl", "capture"]
    assert complete("perfctl capture --freq")[-1] == "--frequency"
    assert complete("perfctl report --sin")[-1] == "--since"
    assert complete("perfctl report --format fol")[-1] == "folded"
    assert complete("perfctl report las")[-1] == "last night.perfd.zst"
    assert complete("perfctl capture -- sha256s")[-1] == "sha256sum"


def test_a_process_name_stays_text(complete, tmp_path):
    name = "zq$(>x) y"
    (tmp_path / name).symlink_to("/usr/bin/cat")
    with subprocess.Popen([tmp_path / name], stdin=subprocess.PIPE):
        assert complete("perfctl capture --comm zq")[-1] == name
    assert not (tmp_path / "x").exists()
