"""Programs that Debian lacks, from conda-forge. Each is fetched once, into the build directory."""

import shutil

import pytest

from harness import BUILD, run


def fetch(package):
    """The directory in which "python=3.9" or the like is installed."""
    prefix = BUILD.resolve() / "conda" / package.replace("=", "-")
    if not (prefix / "complete").exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"needs micromamba, to fetch {package}")
        shutil.rmtree(prefix, ignore_errors=True)
        run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--override-channels",
            "--channel", "conda-forge", package, timeout=900)
        (prefix / "complete").touch()
    return prefix


def python(version):
    """A version such as 3.14t is the free-threaded build."""
    package = "python-freethreading" if version.endswith("t") else "python"
    return fetch(f"{package}={version.rstrip('t')}") / f"bin/python{version}"
