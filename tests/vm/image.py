"""Builds the guest: a Debian root that all checkouts share, and this checkout built against it.

The host's own architecture is installed properly and builds in a chroot. Another one can't run
here, so its packages are only unpacked, and it is the sysroot of a cross compiler.
"""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, ROOT, run

SUITES = {"11": "bullseye", "12": "bookworm", "13": "trixie"}
USUAL_RELEASE = "12"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "perfd"
CHECKOUT = "/src/perfd"  # in the guest
LIBRARIES = "/opt/libraries"

AGENT_UNIT = f"""\
[Unit]
RequiresMountsFor=/src
BindsTo=dev-virtio\\x2dports-agent.device
After=dev-virtio\\x2dports-agent.device
[Service]
WorkingDirectory={CHECKOUT}
Environment=HOME=/root LANG=C.UTF-8 {{variables}}
ExecStart=/usr/bin/python3 {CHECKOUT}/tests/vm/agent.py
TasksMax=infinity
"""
MASKED = ["apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "man-db.timer",
          "e2scrub_all.timer", "e2scrub_reap.service", "fstrim.timer", "getty.target",
          "podman.service", "podman-auto-update.service", "podman-auto-update.timer",
          "podman-restart.service", "podman.socket",
          "apparmor.service", "containerd.service", "docker.service", "docker.socket",
          "systemd-firstboot.service", "systemd-logind.service"]


def call(*argv, **options):
    """Runs a long command with its output shown."""
    subprocess.run([str(arg) for arg in argv], check=True, stdin=subprocess.DEVNULL, **options)


def read_packages(arch, *paths):
    lines = (line.partition("#")[0].split() for path in paths
             for line in path.read_text().splitlines())
    return {words[0] for words in lines if words and words[1:] in ([], [f"[{arch}]"])}


def make_filesystem(directory, image, size):
    partial = image.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    run("/sbin/mke2fs", "-q", "-t", "ext4", "-d", directory, partial, size, timeout=900)
    partial.rename(image)


class Image:
    def __init__(self, arch=None, release=None):
        self.release = release or USUAL_RELEASE
        if self.release not in SUITES:
            raise ValueError(f"RELEASE={release} is not supported: use one of {', '.join(SUITES)}")
        self.suite = SUITES[self.release]
        host = run("dpkg", "--print-architecture").stdout.strip()
        self.arch = arch or host
        self.native = self.arch == host
        if not self.native and self.arch != "arm64":
            raise ValueError(f"ARCH={self.arch} is not supported here: use {host} or arm64")
        self.is_full = self.native and self.release == USUAL_RELEASE
        # Debian 11 lacks two libraries, and its usual clang is too old: see docs/install.md.
        self.is_old = self.release == "11"
        if self.is_old and not self.native:
            raise ValueError("RELEASE=11 is supported only on the host's architecture")
        self.variables = ["BPF_CC=clang-16", f"LIBRARIES={LIBRARIES}"] if self.is_old else []
        self.cache = CACHE / f"{self.suite}-{self.arch}"
        self.root = self.cache / "root"
        self.root_disk = self.cache / "root.img"
        self.work = BUILD / "vm" / self.cache.name
        self.checkout = self.work / CHECKOUT.lstrip("/")
        self.source_disk = self.work / "src.img"

    @property
    def kernel(self):
        return max((self.root / "boot").glob("vmlinuz-*"))

    @property
    def linux(self):
        """The kernel's version, as (6, 1)."""
        return tuple(map(int, self.kernel.name.removeprefix("vmlinuz-").split(".")[:2]))

    def update_root(self):
        """Does nothing while the cached root has every listed package."""
        lists = [ROOT / ".ci/packages-build", ROOT / "tests/vm/packages"]
        lists += [ROOT / "tests/vm/packages-native"] if self.is_full else []
        wanted = {f"linux-image-cloud-{self.arch}"} | read_packages(self.arch, *lists)
        if self.is_old:
            wanted = wanted - {"clang", "libbpf-dev", "libzydis-dev"} | {"clang-16"}
        self.cache.mkdir(parents=True, exist_ok=True)
        stamp = self.cache / "packages"
        with open(self.cache / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            present = read_packages(self.arch, stamp) if stamp.exists() else set()
            if wanted <= present:
                return
            if present and self.native:
                self.chroot("apt-get update -q && apt-get install -qy --no-install-recommends "
                            + " ".join(sorted(wanted - present)) + " && apt-get clean")
            else:
                stamp.unlink(missing_ok=True)
                self._bootstrap(wanted | present)
            self._configure()
            make_filesystem(self.root, self.root_disk, "6G")
            stamp.write_text("\n".join(sorted(wanted | present)))

    def _bootstrap(self, packages):
        shutil.rmtree(self.root, ignore_errors=True)
        # The kernel has its disk's driver and ext4 built in, so it gets no initrd.
        call("mmdebstrap", f"--arch={self.arch}", f"--include={','.join(sorted(packages))}",
             "--variant=" + ("apt" if self.native else "extract"), "--dpkgopt=force-unsafe-io",
             "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg",
             *([] if self.native else ["--skip=check/qemu"]),
             self.suite, self.root, *os.environ.get("DEBIAN_MIRROR", "").split(),
             env={**os.environ, "INITRD": "No"})
        if not self.native:
            self._finish_unpacked()
        if self.is_old:
            shutil.copy(ROOT / "mk/libraries.sh", self.root / "opt")
            call("chroot", self.root, "/opt/libraries.sh", LIBRARIES)

    def _finish_unpacked(self):
        """What the packages' scripts would have done, as far as booting and linking need it."""
        call("/sbin/depmod", "-b", self.root, self.kernel.name.removeprefix("vmlinuz-"))
        (self.root / "etc/passwd").write_text("root:x:0:0::/root:/bin/bash\n")
        (self.root / "etc/group").write_text("root:x:0:\n")
        (self.root / "usr/bin/cc").symlink_to("gcc")
        (self.root / "usr/bin/awk").symlink_to("mawk")
        for tool in "java", "javac", "jcmd":
            (self.root / "usr/bin" / tool).symlink_to(f"../lib/jvm/default-java/bin/{tool}")
        for link in self.root.glob("usr/lib/*-linux-gnu/*.so"):
            if link.is_symlink() and (target := os.readlink(link)).startswith("/"):
                link.unlink()
                link.symlink_to(f"../../..{target}")

    def _configure(self):
        units = self.root / "etc/systemd/system"
        (units / "multi-user.target.wants").mkdir(parents=True, exist_ok=True)
        (units / "agent.service").write_text(AGENT_UNIT.format(variables=" ".join(self.variables)))
        run("ln", "-sf", "../agent.service", units / "multi-user.target.wants")
        for unit in MASKED:
            run("ln", "-sf", "/dev/null", units / unit)
        (self.root / "src").mkdir(exist_ok=True)
        (self.root / "etc/hostname").write_text("guest\n")
        (self.root / "etc/machine-id").write_text("0123456789abcdef" * 2 + "\n")
        (self.root / "etc/fstab").write_text("/dev/vda /src ext4 defaults 0 0\n")

    def chroot(self, command):
        """Runs a shell command in the guest's checkout, at the host's speed."""
        self.checkout.mkdir(parents=True, exist_ok=True)
        enter = ('mount --bind "$1" "$0/src" && mount -t proc proc "$0/proc" && '
                 'exec chroot "$0" sh -c "$2"')
        call("unshare", "--mount", "sh", "-c", enter, self.root, self.checkout.parent,
             f"cd {CHECKOUT} && {command}",
             env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive",
                  "LANG": "C.UTF-8", "INITRD": "No"})

    def build_checkout(self):
        self.checkout.mkdir(parents=True, exist_ok=True)
        call("rsync", "-a", "--delete", "--chown=0:0", "--exclude=/.git", "--exclude=/build*/",
             "--exclude=node_modules", "--exclude=__pycache__", f"{ROOT}/", self.checkout)
        make = ["make", f"-j{os.cpu_count()}", *self.variables,
                "all", "man", "build/tools/load_readers"]
        if self.native:
            self.chroot(" ".join([*make, ">/dev/null"]))
        else:
            call(*make, "-C", self.checkout, "LDFLAGS=-fuse-ld=lld",
                 f"CC=clang --target=aarch64-linux-gnu --sysroot={self.root}",
                 env={"PATH": os.environ["PATH"]}, stdout=subprocess.DEVNULL)
        make_filesystem(self.checkout.parent, self.source_disk, "2G")
