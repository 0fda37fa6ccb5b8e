"""CPU time: the share of physical cores that a throttled instance can use."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

CPU_TIME = "CPU_TIME"
"""Stands beside the resource classes in targets and reports. Placement does not know it."""

QUOTA = "quota:cpu_quota"
PERIOD = "quota:cpu_period"
RATIO_KEY = "cpu_used_ratio"
# The kernel's default, which libvirt leaves in force for a missing or zero period.
_DEFAULT_PERIOD = 100_000


def cpu_time(vcpus: int, extra_specs: Mapping[str, str]) -> Fraction:
    """Return the cores' worth of time that a flavor may use. No quota means whole cores."""
    try:
        quota = int(extra_specs.get(QUOTA, 0))
        period = int(extra_specs.get(PERIOD, 0)) or _DEFAULT_PERIOD
    except ValueError:
        return Fraction(vcpus)
    return vcpus * Fraction(quota, period) if 0 < quota < period else Fraction(vcpus)


def used_ratio(values: Iterable[str], default: float) -> tuple[Fraction, list[str]]:
    """Return the smallest of the aggregates' ratios, and the values that are no ratio.

    One bad value makes the default apply, as in Nova's own aggregate filters.
    """
    ratios, bad = [], []
    for value in values:
        try:
            ratio = Fraction(str(float(value)))
        except ValueError:
            ratio = Fraction(0)
        if ratio > 0:
            ratios.append(ratio)
        else:
            bad.append(value)
    return (min(ratios) if ratios and not bad else Fraction(str(default))), bad
