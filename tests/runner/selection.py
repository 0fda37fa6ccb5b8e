"""Finds the tests, and reads the marks that ``tests.functional.base`` puts on them."""

import re
import sys
import unittest
import warnings
from pathlib import Path

import testtools

ROOT = Path(__file__).parents[2]


def discover(pattern):
    """Return the tests whose id matches. Exit if a module cannot be imported."""
    loader = unittest.TestLoader()
    # Nova's libraries warn of their own deprecations as they are imported.
    with warnings.catch_warnings(record=True):
        suite = loader.discover(str(ROOT / "tests"), top_level_dir=str(ROOT))
    if loader.errors:
        sys.exit("\n".join(loader.errors))
    return [test for test in testtools.iterate_tests(suite) if re.search(pattern, test.id())]


def is_marked(test, mark):
    return hasattr(test, mark) or hasattr(getattr(test, test._testMethodName), mark)
