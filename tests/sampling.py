"""How many drawn cases the costly property tests try."""

import os

QUICK_VARIABLE = "TESTS_QUICK"


def is_quick():
    return bool(os.environ.get(QUICK_VARIABLE))


def cases(count):
    """Return that count, or a third of it under ``--quick``."""
    return count // 3 if is_quick() else count
