"""A running guest: QEMU without acceleration or network, and an agent that runs commands in it."""

import base64
import json
import re
import shlex
import socket
import subprocess
import time
import uuid

from harness import PYTHON, parse_folded, run, wait_for

QEMU = {
    "amd64": (["qemu-system-x86_64", "-machine", "q35", "-cpu", "qemu64",
               "-smp", "2,maxcpus=3"], "ttyS0"),
    # The cheap kind of pointer authentication: return addresses are signed all the same.
    "arm64": (["qemu-system-aarch64", "-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off",
               "-smp", "2"], "ttyAMA0"),
}


class Guest:
    """Its disks are scratch copies, which last across power cuts."""

    def __init__(self, image, qemu_options=()):
        self.image = image
        self._qemu_options = qemu_options
        self.console = image.work / "console.log"
        self._make_disks()

    def _make_disks(self):
        image = self.image
        for name, base in (("root", image.root_disk), ("src", image.source_disk)):
            run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base,
                image.work / f"{name}.qcow2")

    def boot(self, kernel_arguments=""):
        machine, console = QEMU[self.image.arch]
        agent, their_agent = socket.socketpair()
        self._monitor, their_monitor = socket.socketpair()
        with their_agent, their_monitor:
            self._qemu = subprocess.Popen([
                *machine, "-accel", "tcg", "-m", "2G", "-nodefaults", "-display", "none",
                "-nic", "none", "-no-reboot", "-serial", f"file:{self.console}",
                "-kernel", self.image.kernel, "-append",
                f"root=/dev/nvme0n1 rootwait rw console={console} quiet panic=-1 mitigations=off "
                "cryptomgr.notests modules_load=virtio_blk systemd.default_device_timeout_sec=600 "
                + kernel_arguments,
                "-drive", "file=root.qcow2,if=none,id=root", "-device", "nvme,drive=root,serial=1",
                "-drive", "file=src.qcow2,if=virtio", "-device", "virtio-rng-pci",
                "-chardev", f"socket,id=agent,fd={their_agent.fileno()}",
                "-device", "virtio-serial-pci",
                "-device", "virtserialport,chardev=agent,name=agent",
                "-chardev", f"socket,id=monitor,fd={their_monitor.fileno()}", "-mon", "monitor",
                *self._qemu_options,
            ], cwd=self.image.work, stdin=subprocess.DEVNULL,
                pass_fds=[their_agent.fileno(), their_monitor.fileno()])
        self._agent = agent
        self._answers = agent.makefile("rb")
        self._receive(600)

    def cut_power(self):
        self._qemu.kill()
        self._qemu.wait()
        for channel in (self._answers, self._agent, self._monitor):
            channel.close()

    def reboot(self, kernel_arguments=""):
        self.run("sync")
        self.cut_power()
        self.boot(kernel_arguments)

    def reset(self):
        """Boots again, as it was built."""
        self.cut_power()
        self._make_disks()
        self.boot()

    def monitor(self, command):
        """Gives QEMU's monitor a command, without waiting for it."""
        self._monitor.sendall(f"{command}\n".encode())

    def _receive(self, timeout):
        self._agent.settimeout(timeout)
        line = self._answers.readline()
        assert line, f"the guest has gone:\n{self.console.read_text(errors='replace')[-4000:]}"
        return json.loads(line)

    def run(self, command, check=True, timeout=300, input=b""):
        """Runs `bash -e -c COMMAND` as root, in the guest's built checkout."""
        request = {"command": command, "timeout": timeout,
                   "input": base64.b64encode(input).decode()}
        self._agent.sendall(json.dumps(request).encode() + b"\n")
        result = subprocess.CompletedProcess(command, **self._receive(timeout + 60))
        assert not check or result.returncode == 0, \
            f"{command!r} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        return result

    def output(self, command, **options):
        return self.run(command, **options).stdout.strip()

    def write(self, path, content):
        self.run(f"install -D -m 644 /dev/stdin {shlex.quote(path)}",
                 input=content.encode() if isinstance(content, str) else content)

    def wait_until(self, condition, what, timeout=120):
        """Asks seldom, since asking is work for the guest."""
        return wait_for(lambda: condition() or time.sleep(0.5), what, timeout)

    def wait_for(self, command, timeout=120):
        self.wait_until(lambda: self.run(command, check=False).returncode == 0, command, timeout)

    def start(self, name, command, options=""):
        """Runs a command as the unit load-NAME until the test ends, and returns its PID."""
        self.run(f"systemd-run -q --collect --unit load-{name} -p Type=exec {options} {command}")
        return int(self.show(f"load-{name}", "MainPID"))

    def start_python(self, name="python", options="", program=PYTHON):
        """Returns once the interpreter is in its loop."""
        ready = f"/dev/shm/{uuid.uuid4()}"
        loop = f'open("{ready}", "w")\nwhile True: sum(range(99))'
        pid = self.start(name, f"{program} -c '{loop}'", options)
        self.wait_for(f"test -e {ready}")
        return pid

    def show(self, unit, key):
        return self.output(f"systemctl show --value -p {key} {unit}")

    def configure_unit(self, settings):
        """Restarts perfd with these lines added to its [Service], until the test ends."""
        self.write("/run/systemd/system/perfd.service.d/test.conf", f"[Service]\n{settings}\n")
        self.run("systemctl daemon-reload; systemctl restart perfd")

    def configure(self, text):
        """Restarts perfd with this config, until the test ends."""
        # Under emulation perfd would pass its share of the CPU, and lower its rate.
        self.write("/etc/perfd/perfd.conf", f"[Limits]\nCPU=200%\n{text}")
        self.run("systemctl restart perfd")

    def cpu_seconds(self, unit):
        return int(self.show(unit, "CPUUsageNSec")) / 1e9

    def wait_for_indexes(self):
        """Under emulation a worker takes a third of a second only to start, so with an empty cache
        they keep a CPU busy for a while. It is one command, since a worker also reads the agent's
        Python frames whenever that has moved."""
        def are_built():
            statuses = self.output("for pause in 3 0; do perfctl status --json; sleep $pause; done")
            first, last = map(int, re.findall(r'"worker_cpu_ns": *(\d+)', statuses))
            return last - first < 0.05e9
        self.wait_until(are_built, "the indexes", 300)

    def status(self):
        return json.loads(self.output("perfctl status --json"))

    def folded(self, arguments):
        """The stacks of `perfctl VERB ARGUMENTS`."""
        verb, _, rest = arguments.partition(" ")
        return parse_folded(self.output(f"perfctl {verb} --format folded {rest}"))

    def journal(self, unit="perfd"):
        return self.output(f"journalctl --sync; journalctl -q -o cat -u {unit}")
