"""The tests of the stack copy and of the drivers that know the processor, on the arm64 guest."""

import pytest


@pytest.mark.parametrize("name", ["e2e/test_stack_copy", "runtimes/test_python",
                                  "runtimes/test_java", "runtimes/test_node"])
def test_on_another_architecture(guest, name):
    if guest.image.native:
        pytest.skip("`make test` runs these on the host's architecture")
    # The guest has no Go.
    result = guest.run("CI=true PERFD_SLOWDOWN=10 python3 -m pytest -q --tb=short "
                       f"tests/{name}.py -m 'not all_versions' -k 'not goroutines'",
                       check=False, timeout=3600)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
