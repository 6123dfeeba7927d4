"""A real runtime: podman with crun, on overlayfs, in namespaces of its own."""

import pytest

from harness import share, total
from loads import is_true_python_stack

# The image has its own copy of python3, at a path that the host lacks.
MAKE_IMAGE = """
mkdir -p /var/tmp/image/app; cd /var/tmp/image; cp /usr/bin/python3.11 app/server
cp -L --parents $(ldd app/server | grep -o '/[^ ]*') /usr/lib/python3.11/{os.py,encodings/*.py} .
tar -c . | podman import -q - localhost/app; cd; rm -r /var/tmp/image
"""
RUN = ("podman run -d --network none --pull never -e PYTHONHOME=/usr --name {} localhost/app "
       "/app/server -Sc 'print(1, flush=True)\nwhile True: sum(range(99))'")


@pytest.fixture
def containers(native, service, afterwards):
    """The IDs of two running containers, by name."""
    afterwards("podman rm -fat 0; podman rmi -a")
    service.run(MAKE_IMAGE)
    identities = {name: service.output(RUN.format(name), timeout=90)
                  for name in ("checkout", "search")}
    service.wait_for("podman logs search | grep -q 1")
    return identities


def test_containers_are_selected_by_name_and_id_even_when_they_are_gone(service, containers):
    stacks = service.folded("capture --container checkout --secs 3")
    assert {stack.comm for stack in stacks} == {"server"}
    assert share(stacks, is_true_python_stack) >= 0.98

    service.run("podman rm -fat 0")
    by_name = {name: total(service.folded(f"report --container {name} --comm server"))
               for name in containers}
    assert min(by_name.values()) > 50
    assert sum(by_name.values()) == total(service.folded("report --comm server")), service.output(
        "perfctl report --comm server --sort container,cgroup,process")
    short = containers["search"][:12]
    assert total(service.folded(f"report --container {short} --comm server")) == by_name["search"]
