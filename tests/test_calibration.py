"""A slice of benchmarks/calibrate.py."""

import statistics

import pytest

torch = pytest.importorskip("torch")

from cases.calibration import tally  # noqa: E402


@pytest.mark.parametrize(
    ("dtype", "resolution"),
    [("float64", 0.001), ("float32", 0.03), ("float16", 0.15), ("bfloat16", 0.5)],
)
def test_random_programs(dtype, resolution):
    total = tally(getattr(torch, dtype), range(60))
    assert total.false_alarms == total.gross_passes == total.overclaimed == []
    assert len(total.inconclusive) <= 1 and len(total.uncaught) <= 2
    assert statistics.median(total.evaluations) <= (5 if dtype == "float64" else 12)
    assert statistics.median(total.resolutions) <= resolution


@pytest.mark.parametrize(
    ("dtype", "inconclusive", "uncaught", "evaluations"),
    [("float32", 1, 6, 100), ("float16", 8, 13, 300), ("bfloat16", 12, 17, 300)],
)
def test_random_programs_that_are_not_widened(dtype, inconclusive, uncaught, evaluations):
    total = tally(getattr(torch, dtype), range(24), widen=False)
    assert total.false_alarms == total.gross_passes == total.overclaimed == []
    assert len(total.inconclusive) <= inconclusive and len(total.uncaught) <= uncaught
    assert statistics.median(total.evaluations) <= evaluations
