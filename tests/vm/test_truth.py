"""The truth suite's C and C++ cases, on the guest's kernel and architecture."""

import os


def test_the_c_cases(guest):
    # CI=true: a case that lacks its tools fails instead of being skipped.
    cases = os.environ.get("CASES") or "true_or_marked and (c- or cxx-)"
    result = guest.run("CI=true PERFD_SLOWDOWN=4 python3 -m pytest -q --tb=short --durations=3 "
                       f"tests/truth -k '{cases}'", check=False, timeout=3600)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
