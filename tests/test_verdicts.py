"""Right claims pass, wrong ones fail, and the first finding is really wrong."""

import numpy as np
import pytest
from cases import field, kernels
from cases.case import DTYPES
from cases.lookup import FAULTS, Lookup

import gradcheck_ext as gx

CALLS = {"float64": 10, "float32": 30, "float16": 80, "bfloat16": 150}
ONE_ENTRY = {"float64": 0.01, "float32": 0.5, "float16": 4, "bfloat16": 4}


def assert_right_verdict(case):
    report = gx.check(case.f, case.x.copy(), vjp=case.vjp)
    assert report.status == ("fail" if case.wrong else "pass"), report
    return report


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", field.CASES, ids=lambda make: make.__name__)
def test_reported_trouble(make, seed):
    case = make(np.random.default_rng(seed))
    report = assert_right_verdict(case)
    if case.wrong:
        u = np.random.default_rng(1).normal(size=np.shape(case.f(case.x)))
        index = report.findings[0].index
        assert not np.isclose(case.vjp(case.x, u)[index], case.truth(case.x, u)[index], 1e-9, 0)


@pytest.mark.parametrize("case", list(kernels.cases(0)), ids=lambda case: case.name)
def test_wide_kernels_with_faults_of_a_few_percent(case):
    assert_right_verdict(case)


@pytest.mark.parametrize("fault", [None, *FAULTS])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_table_is_traced_to_its_wrong_row(dtype, fault):
    lookup = Lookup.make(20_000, 64, dtype)
    grad, row = lookup.gradient(fault, ONE_ENTRY[dtype])
    report = gx.check(lookup.losses, lookup.table, grad, reduce="mean")
    assert report.status == ("fail" if fault else "pass")
    assert {finding.index[0] for finding in report.findings} == ({row} if fault else set())
    if dtype == "float64":
        assert report.evaluations <= {None: 10, "one-entry": 120}.get(fault, 600)


class Layer:
    """tanh(x @ w), computed in at least float32 and rounded to the type of x."""

    def __init__(self, dtype, scalar=False):
        rng = np.random.default_rng(0)
        self.wide = np.float64 if dtype == "float64" else np.float32
        self.x = rng.normal(size=(24, 32)).astype(DTYPES[dtype])
        self.w = rng.normal(size=(32, 32)).astype(self.wide) / 8
        self.scalar = scalar

    def f(self, x):
        assert x.dtype == self.x.dtype
        y = np.tanh(x.astype(self.wide) @ self.w)
        return y.sum() if self.scalar else y.astype(x.dtype)

    def check(self, spoil=lambda g: None):
        def vjp(x, u):
            y = np.tanh(x.astype(self.wide) @ self.w)
            g = (np.asarray(u, self.wide) * (1 - y * y)) @ self.w.T
            spoil(g)
            return g.astype(x.dtype)

        return gx.check(self.f, self.x, vjp=vjp)


def shifted(index, amount):
    def spoil(g):
        g[index] += amount * np.sqrt(np.mean(g * g))

    return spoil


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_precision_on_every_instruction_set(dtype, instruction_set):
    layer = Layer(dtype)
    report = layer.check()
    assert report and report.evaluations <= CALLS[dtype]
    assert layer.check(shifted((7, 9), ONE_ENTRY[dtype])).findings[0].index == (7, 9)


@pytest.mark.parametrize("scalar", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_an_entry_wrong_by_the_resolution_is_caught(dtype, scalar, rng):
    layer = Layer(dtype, scalar)
    resolution = layer.check().resolution
    assert resolution <= {"float64": 1e-3, "float32": 0.25}.get(dtype, 4)
    places = [tuple(rng.integers(layer.x.shape)) for _ in range(40)]
    caught = [layer.check(shifted(place, resolution)).status == "fail" for place in places]
    assert sum(caught) >= 38


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("where", "value", "kind", "extent"),
    [
        ((3, 4), lambda g: np.nan, "non-finite", "x[3, 4]"),
        (17, lambda g: 0, "missing", "row 17"),
        ((..., -1), lambda g: 0, "missing", "the last column"),
        ((5, slice(-8, None)), lambda g: 0, "missing", "the last 8 columns of row 5"),
        ((3, 4), lambda g: g[3, 4] + 1, "isolated", "x[3, 4]"),
        (..., lambda g: -g, "sign-flipped", "across x"),
        (..., lambda g: 2 * g, "scaled", "across x"),
        ([2, 9], lambda g: g[[9, 2]], "misplaced", "rows 2 and 9"),
        (..., lambda g: g.T.reshape(g.shape), "misplaced", "across x"),
    ],
)
def test_the_cause_is_named(dtype, where, value, kind, extent):
    def spoil(g):
        g[where] = value(g)

    cause = Layer(dtype).check(spoil).cause
    assert (cause.kind, cause.extent) == (kind, extent)


def test_an_ignored_upstream_gradient_is_named(rng):
    report = gx.check(np.sin, rng.normal(size=50), vjp=lambda x, u: np.cos(x))
    assert report.cause.kind == "upstream-ignored"


def test_repeated_rows_that_are_not_accumulated_are_named():
    lookup = Lookup.make(2000, 16, "float64", batch=64)
    grad, row = lookup.gradient("repeats-not-summed")
    cause = gx.check(lookup.loss, lookup.table, grad, rows=lookup.ids).cause
    assert (cause.kind, cause.extent) == ("not-accumulated", f"row {row}")


def test_a_mean_with_the_gradient_of_a_sum_gets_a_hint(rng):
    x = rng.normal(size=(12, 3))
    report = gx.check(lambda x: np.sin(x).sum(1), x, np.cos(x), reduce="mean")
    assert "batch size is 12" in report.cause.advice


def test_one_seed_gives_one_report_on_any_thread_count(rng, set_threads):
    x = rng.normal(size=(1000, 300))
    grad = np.cos(x)
    grad[700, 3] += 0.1
    reports = set()
    for threads in (1, 2, 5):
        set_threads(threads)
        reports.add(gx.check(lambda x: np.sin(x).sum(), x, grad).to_json())
    assert len(reports) == 1
