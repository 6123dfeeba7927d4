"""Debug files under the hardened unit, whose filters must let perfd look for them."""

from harness import has_chain, share


def test_a_users_debug_file_gives_names(service):
    service.run("install -d -o nobody /srv/linked && "
                "gcc -O2 -g -o /srv/linked/spinner tests/e2e/programs/spinner.c && "
                "cd /srv/linked && objcopy --only-keep-debug spinner spinner.debug && "
                "objcopy -S --add-gnu-debuglink=spinner.debug spinner && chown nobody *")
    service.start("linked", "/srv/linked/spinner")
    stacks = service.folded("capture --unit load-linked.service --secs 3")
    assert share(stacks, lambda stack: has_chain(stack, "main", "outer", "inner")) > 0.9
