"""Measuring in a wider type, on NumPy arrays."""

import ctypes
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gradcheck_ext as gx
from gradcheck_ext import _core
from gradcheck_ext._cli import main


@pytest.fixture(params=[np.float32, np.float16, bfloat16])
def x(request, rng):
    return rng.normal(size=(20, 10)).astype(request.param)


@pytest.fixture
def single(rng):
    return rng.normal(size=(20, 10)).astype(np.float32)


def loss(x):
    return np.sin(x).sum(dtype=np.promote_types(x.dtype, np.float32))


class Spy:
    def __init__(self, f=loss):
        self.f, self.types = f, []

    def __call__(self, x):
        self.types.append(x.dtype)
        return self.f(x)


def is_widened(report):
    return "measured in float64" in report.method


FORMS = {
    "grad": lambda slope: (loss, {"grad": slope}),
    "returned": lambda slope: (lambda x: (loss(x), slope(x)), {"grad": True}),
    "vjp": lambda slope: (np.sin, {"vjp": lambda x, u: u * slope(x)}),
    "jac": lambda slope: (np.sin, {"jac": lambda x: np.diag(slope(x).ravel())}),
    "examples": lambda slope: (
        lambda x, scale: loss(x) * scale,
        {"grad": slope, "examples": [0.5, 1.5]},
    ),
    "inplace": lambda slope: (loss, {"grad": slope, "inplace": True}),
    "rows": lambda slope: (loss, {"grad": slope, "rows": [1, 5, 7], "cols": [0, 2, 9]}),
    "hvp": lambda slope: (lambda x: -loss(x), {"grad": lambda x: -slope(x), "hvp": curvature}),
}


def curvature(x, v):
    return np.sin(x) * v


@pytest.mark.parametrize("form", FORMS)
def test_a_formula_is_held_to_two_percent(x, form):
    before = x.copy()
    f, options = FORMS[form](np.cos)
    report = gx.check(f, x, **options)
    assert report and report.evaluations <= 30
    f, options = FORMS[form](lambda x: (1.02 * np.cos(x)).astype(x.dtype))
    report = gx.check(f, x, **options)
    assert report.status == "fail" and is_widened(report)
    assert np.array_equal(x, before)


def test_claims_without_a_wide_twin(x):
    for factor, status in ((1, "pass"), (1.5, "fail")):
        slope = (factor * np.cos(x)).astype(x.dtype)
        assert gx.check(loss, x, slope).status == status
        assert gx.check(np.sin, x, jvp=lambda _, v, slope=slope: slope * v).status == status


def test_complex_numbers(single):
    z, f = single + 1j * single[::-1], Spy(lambda z: (z * z.conj()).real.sum())
    assert gx.check(f, z, lambda z: 2 * z)
    assert gx.check(f, z, lambda z: 2.01 * z).status == "fail"
    assert np.complex128 in f.types


def test_mixed_types(single):
    x = {"half": single.astype(np.float16), "double": single.astype(float), "ids": np.arange(3)}

    def f(x):
        return loss(x["half"] * x["double"])

    def grad(x, factor=1):
        slope = np.cos(x["half"] * x["double"])
        return {"half": factor * slope * x["double"], "double": slope * x["half"], "ids": None}

    assert is_widened(report := gx.check(f, x, grad)) and report
    assert gx.check(f, x, partial(grad, factor=1.02)).status == "fail"


def test_a_fault_in_the_real_type_alone_is_imprecise(x):
    report = gx.check(loss, x, lambda a: np.cos(a) / (2 if a.dtype == x.dtype else 1))
    assert (report.status, report.cause.kind) == ("fail", "imprecise")


def test_widening_can_be_forbidden(x):
    f, grad = Spy(), Spy(np.cos)
    gx.check(f, x, grad, widen=False)
    assert {*f.types, *grad.types} == {x.dtype}


def refusing(function):
    return lambda x: {np.dtype(np.float32): function}[x.dtype](x)


def doubled_when_wide(function):
    return lambda x: function(x) * (x.itemsize // 4)


def rounded(function):
    return lambda x: function(x.astype(np.float32))


def reinterpreting(function):
    return lambda x: function(np.frombuffer(x, np.float32, x.size).reshape(x.shape))


def exiting(function):
    return lambda x: function(x) if x.dtype == np.float32 else sys.exit("float32 only")


@pytest.mark.parametrize("part", ["f", "grad", "both"])
@pytest.mark.parametrize("narrow", [refusing, doubled_when_wide, rounded, reinterpreting, exiting])
def test_code_for_one_type_keeps_its_verdicts(single, narrow, part):
    f = loss if part == "grad" else narrow(loss)
    grad = np.cos if part == "f" else narrow(np.cos)
    assert gx.check(f, single, grad)
    assert gx.check(f, single, lambda x: 1.5 * grad(x)).status == "fail"


def test_the_array_may_be_read_through_a_closure(single):
    options = {"inplace": True}
    assert gx.check(lambda _: loss(single), single, lambda _: np.cos(single), **options)
    assert gx.check(lambda x: loss(x) + loss(single), single, lambda x: 2 * np.cos(x), **options)
    assert gx.check(lambda x: loss(x) + loss(single), single, np.cos, **options).status == "fail"


def test_a_buffer_that_the_claim_fills(single):
    out = np.empty_like(single)
    assert gx.check(loss, single, lambda x: np.cos(x, out=out))
    assert gx.check(loss, single, lambda x: np.cos(1.02 * x, out=out)).status == "fail"


def by_attribute(x, target):
    ctypes.memmove(target.ctypes.data, x.ctypes.data, x.nbytes)


def by_interface(x, target):
    ctypes.memmove(*(one.__array_interface__["data"][0] for one in (target, x)), x.nbytes)


def by_cffi(x, target):
    pytest.importorskip("cffi").FFI().memmove(target, x, x.nbytes)


def by_ctypeslib(x, target):
    ctypes.memmove(np.ctypeslib.as_ctypes(target), np.ctypeslib.as_ctypes(x), x.nbytes)


def by_bytes(x, target, memmove=ctypes.memmove):
    memmove(_core.address(target), x.tobytes(), x.nbytes)


@pytest.mark.parametrize("copy", [by_attribute, by_interface, by_cffi, by_ctypeslib, by_bytes])
def test_raw_pointers_never_get_wide_arrays(single, copy):
    buffer = np.zeros((2, *single.shape), np.float32)  # an overrun lands in the second half

    def f(x):
        copy(x, buffer)
        return loss(buffer[0])

    profiler = sys.getprofile()
    assert gx.check(f, single, lambda x: 2 * np.cos(x)).status == "fail"
    assert not buffer[1].any() and sys.getprofile() is profiler


@pytest.mark.parametrize("limit", [{"max_memory": 1 << 20}, {"rows": [3, 4]}])
def test_no_wide_copy_beyond_the_limits(rng, limit):
    table, f = rng.normal(size=(20_000, 8)).astype(np.float32), Spy(lambda x: loss(x[3:5]))
    assert gx.check(f, table, gx.RowSparse([3, 4], np.cos(table[3:5])), **limit)
    assert set(f.types) == {table.dtype}


@pytest.mark.parametrize("limit", [1, 2, 3, 5, 8, 20])
def test_wide_calls_count_as_evaluations(x, limit):
    f = Spy()
    report = gx.check(f, x, lambda x: 2 * np.cos(x), max_evals=limit)
    assert not report and len(f.types) == report.evaluations <= limit


def test_a_budget_that_is_enough_without_widening_is_enough(single):
    needed = gx.check(loss, single, np.cos, widen=False).evaluations
    assert gx.check(loss, single, np.cos, max_evals=needed)


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, processes])
def test_workers_widen_too(single, pool):
    x, vjp = single.astype(np.float16), lambda x, u: u * np.cos(x)
    with pool(1) as executor:
        report = gx.check(np.sin, x, vjp=vjp, executor=executor)
        wrong = gx.check(np.sin, x, vjp=lambda x, u: 1.02 * vjp(x, u), executor=executor)
    assert report and is_widened(report) and wrong.status == "fail"


@pytest.mark.parametrize("flags", [[], ["--no-widen"]])
def test_the_command(single, flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    x = single.astype(np.float16)
    np.save("x.npy", x)
    np.save("grad.npy", 2 * x)
    (tmp_path / "square.py").write_text("def loss(x): return (x * x).sum()")
    code = main(["check", "square.py:loss", "--params", "x.npy", "--grad", "grad.npy", *flags])
    sys.modules.pop("square", None)
    assert code == 0 and ("float64" in capsys.readouterr().out) == (not flags)
