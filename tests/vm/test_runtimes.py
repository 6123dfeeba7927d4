"""The tests of HotSpot and V8, whose drivers know the processor, on the arm64 guest."""

import pytest


@pytest.mark.parametrize("runtime", ["java", "node"])
def test_the_driver(guest, runtime):
    if guest.image.native:
        pytest.skip("`make test` runs these on the host's architecture")
    result = guest.run("CI=true PERFD_SLOWDOWN=10 python3 -m pytest -q --tb=short "
                       f"tests/runtimes/test_{runtime}.py -m 'not all_versions'",
                       check=False, timeout=3600)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
