"""The tests of the stack copy and of the drivers that know the processor, on the arm64 guest."""

import pytest


@pytest.mark.parametrize("name, slowdown", [
    ("e2e/test_stack_copy", 10), ("runtimes/test_python", 25), ("runtimes/test_java", 10),
    ("runtimes/test_node", 10)])
def test_on_another_architecture(guest, name, slowdown):
    if guest.image.native:
        pytest.skip("`make test` runs these on the host's architecture")
    # The guest has no Go.
    result = guest.run(f"CI=true PERFD_SLOWDOWN={slowdown} python3 -m pytest -q --tb=short "
                       f"tests/{name}.py -m 'not all_versions' -k 'not goroutines'",
                       check=False, timeout=3600)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
