import ctypes
import pickle
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradcheck_ext as gx

DOUBLES = ctypes.POINTER(ctypes.c_double)
LOSS = ctypes.CFUNCTYPE(ctypes.c_double, DOUBLES, ctypes.c_int64, ctypes.c_void_p)


@pytest.fixture(scope="module")
def library_path(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("native") / "losses.so"
    source = Path(__file__).with_name("losses.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", path, "-lm"], check=True)
    return str(path)


@pytest.fixture
def library(library_path):
    return ctypes.CDLL(library_path)


@pytest.fixture
def x(rng):
    return rng.normal(size=(6, 5))


def from_cffi(path):
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("double waves(const double*, int64_t, void*);")
    from_cffi.library = ffi.dlopen(path)
    return from_cffi.library.waves


def from_numba(path):
    numba = pytest.importorskip("numba")
    types = numba.types

    @numba.cfunc(types.double(types.CPointer(types.double), types.int64, types.voidptr))
    def waves(x, n, data):
        weights, total = numba.carray(data, n, np.float64), 0.0
        for i in range(n):
            total += weights[i] * np.sin(x[i])
        return total

    return waves


def from_scipy(path):
    return pytest.importorskip("scipy").LowLevelCallable(LOSS(("waves", ctypes.CDLL(path))))


SOURCES = {
    "ctypes, undeclared": lambda path: ctypes.CDLL(path).waves,
    "ctypes": lambda path: LOSS(("waves", ctypes.CDLL(path))),
    "void pointer": lambda path: ctypes.cast(ctypes.CDLL(path).waves, ctypes.c_void_p),
    "cffi": from_cffi,
    "numba": from_numba,
    "scipy": from_scipy,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_kind_of_pointer_is_checked(source, library_path, x, rng):
    weights = rng.normal(size=x.shape)
    f = gx.native(SOURCES[source](library_path), weights)
    grad = weights * np.cos(x)
    assert f(x) == pytest.approx(np.sum(weights * np.sin(x)))
    assert gx.check(f, x, grad)
    assert_allclose(gx.numerical_gradient(f, x), grad, atol=1e-8)
    grad[4, 2] += 0.5
    assert [finding.index for finding in gx.check(f, x, grad).findings] == [(4, 2)]


def test_a_low_level_callable_brings_its_data(library):
    scipy = pytest.importorskip("scipy")
    weights = np.array([2.0, 3.0])
    fn = scipy.LowLevelCallable(LOSS(("waves", library)), weights.ctypes.data_as(ctypes.c_void_p))
    assert gx.native(fn)([1.0, 1.0]) == pytest.approx(5 * np.sin(1))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: values,
        ctypes.byref,
        ctypes.pointer,
        ctypes.addressof,
        bytes,
        lambda values: ctypes.cast(values, ctypes.c_void_p),
        lambda values: pytest.importorskip("cffi").FFI().from_buffer(values),
    ],
)
def test_every_kind_of_data_arrives(library, wrap):
    values = (ctypes.c_double * 2)(2, 3)
    assert gx.native(library.waves, wrap(values))([1.0, 1.0]) == pytest.approx(5 * np.sin(1))


def test_the_float_twin(library, x):
    x = x.astype(np.float32)
    f = gx.native(library.waves_float, dtype=np.float32)
    assert gx.check(f, x, np.cos)
    assert gx.check(f, x, 2 * np.cos(x)).cause.kind == "scaled"
    assert_allclose(gx.numerical_gradient(f, x), np.cos(x), atol=1e-3)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("view", [np.transpose, lambda x: x[::-2, 1:]])
def test_f_reads_row_major_order_whatever_the_layout(library, x, rng, view, inplace):
    x = view(x)
    weights = rng.normal(size=x.shape)
    assert gx.check(gx.native(library.waves, weights), x, weights * np.cos(x), inplace=inplace)


def test_the_report_is_that_of_the_same_loss_called_from_python(library, x):
    f = gx.native(library.waves)
    for claim in (
        {"grad": np.sin},
        {"vjp": lambda x, u: u * np.cos(x)},
        {"jvp": lambda x, v: np.sum(np.cos(x) * v)},
        {"jac": np.cos},
    ):
        assert gx.check(f, x, **claim) == gx.check(lambda x: f(x), x, **claim)


@pytest.mark.parametrize(
    "types",
    [
        (ctypes.c_double, ctypes.c_double),
        (ctypes.c_double, DOUBLES, ctypes.c_int, ctypes.c_void_p),
        (ctypes.c_double, DOUBLES, ctypes.c_int64),
        (ctypes.c_float, DOUBLES, ctypes.c_int64, ctypes.c_void_p),
        (ctypes.c_double, DOUBLES, ctypes.c_int64, ctypes.c_double),
        (None, DOUBLES, ctypes.c_int64, ctypes.c_void_p),
    ],
)
def test_a_wrong_signature_is_refused(library, types):
    with pytest.raises(TypeError, match="has the signature"):
        gx.native(ctypes.CFUNCTYPE(*types)(("waves", library)))


def test_misuse_is_refused(library, library_path, x):
    f = gx.native(library.waves)
    for call, message in [
        (lambda: gx.native(np.sum), "needs no gx.native"),
        (lambda: gx.native(LOSS()), "null pointer"),
        (lambda: gx.native(ctypes.PyDLL(library_path).waves), "needs the GIL"),
        (lambda: gx.native(library.waves, [1.0]), "data is a list"),
        (lambda: gx.native(library.waves, x.T), "not C-contiguous"),
        (lambda: gx.native(LOSS(("waves", library)), dtype="float32"), "leave dtype out"),
        (lambda: gx.check(f, x.astype(np.float32), x), "reads float64"),
        (lambda: gx.check(f, x.astype(complex), x), "reads float64"),
        (lambda: gx.check(f, (x, x + 1), (x, x)), "reads one array"),
        (lambda: gx.check(f, x, x, args=(1,)), "args cannot be used"),
        (lambda: gx.check(f, x), "differentiate a native f"),
        (lambda: gx.check(f, x, True), "grad=True cannot be used"),
        (lambda: gx.check(f, x, x, workers=0), "workers is 0"),
        (lambda: gx.check(f, x, x, workers=2, inplace=True), "own copy"),
        (lambda: gx.check(np.sum, x, x, workers=2), "Python function"),
        (lambda: pickle.dumps(f), "cannot be sent"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_f_runs_without_the_gil(library, x):
    f = gx.native(library.asking, ctypes.pythonapi.PyGILState_Check)
    # Were the GIL held at any point, f would be larger by 1000 and its slope less precise.
    assert_array_equal(
        gx.numerical_gradient(f, x), gx.numerical_gradient(gx.native(library.waves), x)
    )


@pytest.mark.parametrize("options", [{}, {"inplace": True}, {"workers": 2}], ids=str)
def test_ctrl_c_stops_the_loop_and_x_is_intact(library, rng, options):
    x = rng.normal(size=5000)
    before, counts = x.copy(), np.array([0, 10])
    with pytest.raises(KeyboardInterrupt):
        gx.numerical_gradient(gx.native(library.interrupting, counts), x, **options)
    assert 10 <= counts[0] < 1000
    assert_array_equal(x, before)


@pytest.mark.parametrize(
    "job",
    [
        gx.numerical_gradient,
        lambda f, x, **options: gx.check(f, x, np.cos, **options),
        lambda f, x, **options: gx.check(f, x, np.cos, policy=gx.Sample(9), **options),
    ],
)
def test_workers_call_f_at_the_same_time(library, x, job):
    state = np.zeros(2, np.int64)
    job(gx.native(library.meeting, state), x, workers=2)
    assert state[1] == 1


@pytest.mark.parametrize("options", [{}, {"rows": [7, 2, 30]}, {"max_evals": 9}], ids=str)
@pytest.mark.parametrize("policy", [gx.Sweep(), gx.Exhaustive()], ids=str)
@pytest.mark.parametrize("error", [0, 0.3])
def test_reports_do_not_depend_on_the_workers(library, rng, policy, error, options):
    x = rng.uniform(0.1, 2, size=(40, 5))
    x[2, :3] = 1, 1e-9, 0
    grad = np.sign(x - 1) + 1.5 * np.sqrt(x)
    grad[30, 1] += error
    f = gx.native(library.rough)
    alone, *together = (
        gx.check(f, x, grad, policy=policy, workers=count, **options).to_json()
        for count in (1, 2, 5)
    )
    assert together == [alone, alone]


def test_numerical_gradients_do_not_depend_on_the_workers(library, rng):
    x = rng.uniform(0.1, 2, size=300)
    x[:3] = 1, 1e-9, 0
    f = gx.native(library.rough)
    assert_array_equal(gx.numerical_gradient(f, x, workers=3), gx.numerical_gradient(f, x))


@pytest.mark.parametrize("policy", [gx.Sweep(), gx.Exhaustive()], ids=str)
def test_workers_waste_no_evaluations(library, x, policy):
    counts = np.zeros(2, np.int64)
    f = gx.native(library.interrupting, counts)
    assert gx.check(f, x, np.cos, policy=policy, workers=2).evaluations == counts[0]


def test_the_cython_example(tmp_path):
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    shutil.copytree(Path(__file__).parents[1] / "examples" / "cython", tmp_path, dirs_exist_ok=True)
    run = partial(subprocess.run, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)
    run([sys.executable, "-m", "Cython.Build.Cythonize", "-i", "rosenbrock.pyx"])
    assert run([sys.executable, "check_rosenbrock.py"]).stdout.startswith("PASS")


@pytest.mark.skipif(sys.platform != "linux", reason="reads are seen on Linux alone")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_large_table_costs_what_the_loss_reads(library, rng, workers):
    x, at = rng.normal(size=2_000_000), np.array([7, 900_000, 1_999_999])
    before, f = x.copy(), gx.native(library.lookup, at)
    report = gx.check(f, x, gx.RowSparse(at, np.cos(x[at])), workers=workers)
    assert report and report.arrays[0].rows_read <= 2048
    wrong = gx.check(f, x, gx.RowSparse(at[::2], np.cos(x[at[::2]])), workers=workers)
    assert wrong.findings[0].index == (900_000,) and np.array_equal(x, before)
