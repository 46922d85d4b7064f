"""A slice of PyTorch's own operator samples; the benchmark runs them all."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "torch_operators.py"


def test_no_false_alarm_and_a_scaled_backward_is_caught():
    # In a process of its own, since importing the samples changes PyTorch's global settings.
    command = [sys.executable, SCRIPT, "-v", "--every", "12", "float64", "float32"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = re.findall(r"(right|spoiled) +(\d+) samples: +(\d+) pass .*?, +(\d+) fail", output)
    assert len(rows) == 4, output
    for kind, *counts in rows:
        total, passed, failed = map(int, counts)
        assert (passed if kind == "right" else failed) >= 0.95 * total > 40, output
        assert kind == "spoiled" or failed == 0, output
