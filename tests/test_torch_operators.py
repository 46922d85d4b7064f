"""A slice of PyTorch's own operator samples; the benchmark runs them all."""

import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import gradcheck_ext as gx

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")


def verdicts(dtype):
    from cases import operators

    warnings.simplefilter("ignore")  # of deprecated and experimental operators
    right, spoiled = Counter(), Counter()
    for case in operators.cases(dtype, every=12, only=[]):
        right[gx.check(case.f, case.x).status] += 1
        if operators.has_gradient(case):
            spoiled[gx.check(operators.spoiled(case).f, case.x).status] += 1
    return right, spoiled


def test_no_false_alarm_and_a_scaled_backward_is_caught():
    # In a process of its own, since importing the samples changes PyTorch's global settings.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        for right, spoiled in process.map(verdicts, [torch.float64, torch.float32]):
            assert right["fail"] == 0
            assert right["pass"] >= 0.95 * right.total() > 40
            assert spoiled["fail"] >= 0.95 * spoiled.total() > 40
