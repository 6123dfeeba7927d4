"""The image of `make image` under real Docker and containerd, with the DaemonSet's rights."""

import json
import shlex

import pytest
import yaml

from harness import BUILD, ROOT, parse_folded, run, share, total
from image import call

_, DAEMON_SET = yaml.safe_load_all((ROOT / "conf/daemonset.yaml").read_text())
POD = DAEMON_SET["spec"]["template"]["spec"]
CONTAINER, = POD["containers"]
RIGHTS = CONTAINER["securityContext"]
COMMAND = shlex.join(CONTAINER["command"]).replace("$(NODE_NAME)", "node-7")
# Under emulation a sample is dear, and the runtimes and the JVM need the CPUs too.
COMMAND += " --frequency 19 --set Limits.CPU=200% --set Waits.Interval=10s"
CAPABILITIES = RIGHTS["capabilities"]["add"]
APPARMOR, = DAEMON_SET["spec"]["template"]["metadata"]["annotations"].values()

# The image has its own copy of the JVM, at a path that the host lacks. Its large data is mounted.
JRE = "$(echo /usr/lib/jvm/java-17-*)"
JRE_DATA = ["lib/modules", "lib/server/classes.jsa"]
MAKE_JVM_ROOT = f"""
to=/var/tmp/jvm; mkdir -p $to/jre; mkdir -m 1777 $to/tmp; cd {JRE}
cp -L --parents $(ldd lib/server/libjvm.so | grep -oP '\\s\\K/\\S+') $to
cp -L --parents bin/java lib/{{jvm.cfg,server/libjvm.so,lib{{java,jimage,jli,net,nio}}.so}} $to/jre
cp -L --parents /lib/*/libz.so.1 $to
"""
# Under emulation the thread that updates PerfData would take a twentieth of the JVM's time.
JAVA = "/jre/bin/java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp / Chain"


def mounts():
    """(source, destination, "ro" or "rw"). An emptyDir is a directory of the host's too."""
    sources = {volume["name"]: volume.get("hostPath", {}).get("path", f"/run/pod/{volume['name']}")
               for volume in POD["volumes"]}
    return [(sources[mount["name"]], mount["mountPath"], "ro" if mount.get("readOnly") else "rw")
            for mount in CONTAINER["volumeMounts"]]


@pytest.fixture(scope="module")
def images(booted, tmp_path_factory):
    """Gives the tree of programs that the image holds."""
    assert POD["hostPID"] and RIGHTS["readOnlyRootFilesystem"]
    assert RIGHTS["seccompProfile"] == {"type": "RuntimeDefault"}
    call("make", "-C", ROOT, f"BUILD={BUILD}", "image")
    archive = max((BUILD / "dist").glob("*.oci.tar"), key=lambda path: path.stat().st_mtime)
    booted.write("/var/tmp/perfd.tar", archive.read_bytes())
    classes = tmp_path_factory.mktemp("classes")
    run("/usr/bin/javac", "--release=17", "-d", classes, ROOT / "tests/truth/programs/Chain.java")
    booted.run("rm -rf /var/lib/perfd" + MAKE_JVM_ROOT)
    booted.write("/var/tmp/jvm/Chain.class", (classes / "Chain.class").read_bytes())
    yield archive.with_suffix("").with_suffix("")
    booted.run("rm -rf /var/tmp/jvm /var/tmp/perfd.tar /var/lib/{docker,perfd}")


@pytest.fixture
def node(native, request, guest, afterwards):
    """The guest, with containerd running and the pod's volumes made."""
    request.getfixturevalue("images")
    afterwards("rm -rf /var/lib/perfd/*.perfd.zst /run/pod")  # indexing is slow, so indexes stay
    guest.run("mkdir -p " + " ".join(source for source, _, _ in mounts()))
    guest.start("containerd", "containerd", "-p Type=notify -p Delegate=yes -p TimeoutSec=300")
    return guest


class Perfd:
    """perfd in its container, which `enter` runs a command in."""

    def __init__(self, guest, enter):
        self.guest, self.enter = guest, enter
        guest.wait_for(f"{enter} perfctl status")

    def perfctl(self, arguments):
        return self.guest.output(f"{self.enter} perfctl {arguments}")

    def folded(self, arguments):
        return parse_folded(self.perfctl(f"{arguments} --format folded"))

    def assert_profiles_the_jvm(self, selector):
        def is_in_its_loop(stack):
            return "Chain.main_[j]" in stack.frames and not stack.mark

        self.guest.wait_until(lambda: any(map(is_in_its_loop, self.folded(f"report {selector}"))),
                              "the JVM's frames", timeout=300)
        stacks = self.folded(f"capture {selector} --secs 10")
        assert {stack.comm for stack in stacks} == {"java"} and total(stacks) > 20
        assert share(stacks, is_in_its_loop) >= 0.95

    def assert_lacks_no_right(self):
        status = json.loads(self.perfctl("status --json"))
        assert status["stack_copy"]["path"] == "live"
        assert "has all that it needs" in self.perfctl("doctor")
        assert "node-7" in json.dumps(status)
        waits = "report --off-cpu --unit load-containerd.service"
        self.guest.wait_until(lambda: any("do_futex_[k]" in s.frames for s in self.folded(waits)),
                              "containerd's waits", timeout=300)
        assert self.folded("capture --event sched:sched_switch --secs 1")


def start_docker(node, afterwards, data_root):
    """Loading is slow, so the images stay from test to test, and move with the data-root."""
    move = "test {0} = {1} || mv {0} {1}".format
    node.run("mkdir -p /var/lib/docker; " + move("/var/lib/docker", data_root))
    afterwards("systemctl stop load-docker; " + move(data_root, "/var/lib/docker"))
    node.start("docker", f"dockerd --data-root {data_root} --bridge none --iptables=false "
               "--containerd /run/containerd/containerd.sock", "-p Type=notify -p TimeoutSec=300")
    afterwards("docker rm -f perfd checkout")
    node.run("""docker image inspect jvm >/dev/null && exit
                docker load -i /var/tmp/perfd.tar
                tar -cC /var/tmp/jvm . | docker import - jvm""", timeout=900)


def docker_run(options, volumes):
    return (f"docker run {options} --network none --pid host --read-only --cap-drop ALL "
            f"--security-opt apparmor={APPARMOR} "
            + "".join(f"--cap-add {name} " for name in CAPABILITIES)
            + "".join(f"-v {':'.join(mount)} " for mount in volumes)
            + f"{CONTAINER['image']} {COMMAND}")


def profile_under_docker(node, afterwards, data_root):
    start_docker(node, afterwards, data_root)
    node.run("docker run -d --name checkout --network none -u 1000 --cpus 0.5 "
             + "".join(f"-v {JRE}/{file}:/jre/{file}:ro " for file in JRE_DATA) + f"jvm {JAVA}")
    node.run(docker_run("-d --name perfd", mounts()))
    perfd = Perfd(node, "docker exec perfd")
    perfd.assert_profiles_the_jvm("--container checkout")
    return perfd


def test_the_worker_loads_no_network_library(native, images):
    loaded = run(images / "libexec/perfd/perfd-worker", env={"LD_DEBUG": "files"},
                 check=False).stderr
    assert "libdw" in loaded and "libcurl" not in loaded


def test_docker(node, afterwards):
    perfd = profile_under_docker(node, afterwards, "/var/lib/docker")
    perfd.assert_lacks_no_right()

    # The container has a cgroup namespace, from where /proc calls the root cgroup "/../..".
    stacks = json.loads(perfd.perfctl("report --json"))["stacks"]
    cgroups = {stack["task"].get("cgroup") for stack in stacks}
    assert {"/", "/system.slice/load-docker.service"} <= cgroups and "/../.." not in cgroups

    # The history outlives both containers, and on the host it is root's alone.
    node.run("docker rm -f checkout")
    before = total(perfd.folded("report --container checkout"))
    node.run("docker stop perfd; docker rm perfd")
    assert node.output("stat -c %a /var/lib/perfd") == "700"
    node.run(docker_run("-d --name perfd", mounts()))
    assert total(Perfd(node, "docker exec perfd").folded("report --container checkout")) == before


def test_docker_with_a_moved_data_root(node, afterwards):
    profile_under_docker(node, afterwards, "/srv/moved")


def test_a_container_without_the_host_s_cgroups_is_refused_by_name(node, afterwards):
    start_docker(node, afterwards, "/var/lib/docker")
    others = [mount for mount in mounts() if mount[0] != "/sys/fs/cgroup"]
    refused = node.run(docker_run("--name perfd", others), check=False, timeout=60)
    assert refused.returncode == 1 and "Mount the host's" in refused.stderr, refused


def test_containerd(node, afterwards):
    """The JVM starts second, with the ID, cgroup and annotations that the CRI plugin would give."""
    ctr, identity = "ctr -n k8s.io", "0123456789abcdef" * 4
    for name in ("perfd", identity):
        afterwards(f"{ctr} task rm -f {name}; {ctr} container rm {name}")
    node.run(f"{ctr} image import /var/tmp/perfd.tar", timeout=900)
    defaults = json.loads(node.output("ctr oci spec"))["process"]["capabilities"]["bounding"]
    wanted = {f"CAP_{name}" for name in CAPABILITIES}
    node.run(f"{ctr} run -d --null-io --with-ns pid:/proc/1/ns/pid --read-only --seccomp "
             + "".join(f"--cap-add {name} " for name in wanted)
             + "".join(f"--cap-drop {name} " for name in set(defaults) - wanted)
             + "".join(f"--mount type=bind,src={source},dst={destination},options=rbind:{mode} "
                       for source, destination, mode in mounts())
             + f"{CONTAINER['image']} perfd {COMMAND}")
    perfd = Perfd(node, f"{ctr} task exec --exec-id $$ perfd")

    names = {"container-name": "checkout", "sandbox-name": "shop-0", "sandbox-namespace": "prod"}
    node.run(f"{ctr} run -d --null-io --cgroup /kubepods/pod1/{identity} "
             + "".join(f"--mount type=bind,src={JRE}/{file},dst=/jre/{file},options=rbind:ro "
                       for file in JRE_DATA)
             + "".join(f"--annotation io.kubernetes.cri.{key}={names[key]} " for key in names)
             + f"--rootfs /var/tmp/jvm {identity} {JAVA}")
    perfd.assert_profiles_the_jvm("--container checkout --pod shop-0 --namespace prod")
    perfd.assert_lacks_no_right()
