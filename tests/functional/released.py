"""Installs a released version from git history, beside the code under test."""

import atexit
import functools
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

FIRST = "2659186f715527b6a7f191924e2a9d662d1b78c9"
SECOND = "5768fa544882afca0bb4d9896b93e726432bc742"
CHECKOUT = Path(__file__).resolve().parents[2]


@functools.cache
def installed(commit):
    """Install it once for all tests."""
    folder = Path(tempfile.mkdtemp(prefix="released-"))
    atexit.register(shutil.rmtree, folder)
    return install(commit, folder)


def install(commit, folder, checkout=CHECKOUT):
    """Return a directory in the folder. On ``PYTHONPATH``, it hides our code and entry points."""
    if not (checkout / ".git").exists():
        raise unittest.SkipTest(f"{checkout} is an export, without the history of the release")
    archive, target = folder / "released.tar.gz", folder / "released"
    _run(
        ["git", "-C", checkout, "archive", "--prefix=released/", "--output", archive, commit],
        f"Cannot read the released commit {commit}. In a shallow clone, run: git fetch --unshallow",
    )
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    _run(
        [*pip, "install", "--no-deps", "--target", target, archive],
        f"Cannot install the released commit {commit}",
    )
    return target.resolve()


def _run(command, failure):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise AssertionError(f"{failure}\n{result.stderr}")
