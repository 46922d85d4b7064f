"""Checks and ops on CUDA arrays. gpu_libraries.py says what runs where there is no GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gpu_libraries import CORE, IS_EMULATED, NO_KERNELS, ON_HARDWARE, library

import gradcheck_ext as gx
from gradcheck_ext import ops

needs_kernels = pytest.mark.skipif(bool(NO_KERNELS), reason=str(NO_KERNELS))
needs_hardware = pytest.mark.skipif(not ON_HARDWARE, reason=NO_KERNELS or "the GPU is emulated")


def only(*names):
    return pytest.mark.parametrize("gpu", names, indirect=True)


@pytest.fixture(params=["cupy", "torch", "jax"])
def gpu(request, monkeypatch):
    if IS_EMULATED:
        CORE.emulator_share_host_memory(True)
    return library(request.param, monkeypatch)


@pytest.fixture
def x(rng):
    return rng.standard_normal((40, 16)).astype(np.float32)


@pytest.fixture
def error(x):
    error = np.zeros_like(x)
    error[17, 5] = 3
    return error


def assert_stayed(gpu):
    assert NO_KERNELS or max(gpu.downloads, default=0) <= 1


def verdict(report):
    return report.status, [one.index for one in report.findings], report.cause and report.cause.kind


def loss(x):
    return (x * x).sum()


CLAIMS = {
    "grad": lambda e: (loss, {"grad": lambda x: 2 * x + e}),
    "returned": lambda e: (lambda x: (loss(x), 2 * x + e), {"grad": True}),
    "losses": lambda e: (lambda x: (x * x).sum(1), {"grad": lambda x: 2 * x + e, "reduce": "sum"}),
    "vjp": lambda e: (lambda x: x * x, {"vjp": lambda x, u: (2 * x + e) * u}),
    "jvp": lambda e: (lambda x: x * x, {"jvp": lambda x, v: (2 * x + e) * v}),
    "examples": lambda e: (
        lambda x, k: (k * loss(x), k * (2 * x + e)),
        {"grad": True, "examples": [1.0, 3.0]},
    ),
}


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("claim", CLAIMS)
def test_verdicts_equal_the_cpus_and_only_scalars_cross(gpu, x, error, claim, inplace):
    array = gpu.put(x)
    for wrong_by, status in ((0 * error, "pass"), (error, "fail")):
        f, options = CLAIMS[claim](wrong_by)
        expected = gx.check(f, x, **options)
        f, options = CLAIMS[claim](gpu.put(wrong_by))
        report = gx.check(f, array, **options, inplace=inplace)
        assert report.status == status
        assert verdict(report) == verdict(expected)
    assert_stayed(gpu)
    np.testing.assert_array_equal(gpu.get(array), x)


@only("torch", "jax")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "complex64"])
def test_a_frameworks_own_autodiff_is_checked_where_it_lies(gpu, x, dtype):
    array = gpu.put(x + 1j * x[::-1] if dtype == "complex64" else x)
    if gpu.name == "torch":
        import torch

        array, stop = array.to(getattr(torch, dtype)), torch.Tensor.detach
    else:
        import jax

        array, stop = array.astype(dtype), jax.lax.stop_gradient
    assert gx.check(lambda x: x * x, array).status == "pass"
    assert gx.check(lambda x: x * stop(x), array).status == "fail"
    assert_stayed(gpu)


@only("torch", "jax")
def test_second_derivatives_are_checked(gpu, x):
    assert gx.check(lambda x: x * x * x, gpu.put(x), order=2).status == "pass"


def test_complex_claims_follow_the_convention_that_is_asked_for(gpu, x):
    z = gpu.put(x + 1j * x[::-1])
    assert gx.check(lambda z: z * z, z, vjp=lambda z, u: 2 * z * u, conjugate=False)
    assert gx.check(lambda z: z * z, z, vjp=lambda z, u: 2 * z * u, conjugate=True).status == "fail"


def test_rows_and_a_sparse_claim_may_be_on_the_gpu_too(gpu, x):
    ids = np.array([3, 17, 3, 30])
    on_gpu, values = gpu.put(ids), 2 * x[ids]

    def check():
        claim = gx.RowSparse(on_gpu, gpu.put(values))
        return gx.check(lambda table: loss(table[on_gpu]), gpu.put(x), claim, rows=on_gpu)

    assert check().status == "pass"
    values[1, 5] += 3
    assert check().findings[0].index == (17, 5)
    assert_stayed(gpu)


@only("torch")
def test_sparse_gradients_of_autograd_stay_on_the_gpu(gpu, x):
    from torch.nn.functional import embedding

    ids = gpu.put(np.array([3, 17, 3, 30]))
    assert gx.check(lambda table: embedding(ids, table, sparse=True).tanh(), gpu.put(x))
    assert_stayed(gpu)


def test_sparse_claims_of_tied_complex_arrays_add(gpu, x):
    z, ids = gpu.put(x + 1j * x[::-1]), np.arange(40)

    def vjp(pair, u):
        return gx.RowSparse(ids, pair[1] * u), gx.RowSparse(ids, pair[0] * u)

    assert gx.check(lambda pair: pair[0] * pair[1], (z, z), vjp=vjp, conjugate=False)
    assert gx.check(
        lambda z: z * z, z, vjp=lambda z, u: gx.RowSparse(ids, 2 * z * u), conjugate=False
    )


def test_the_claim_and_x_may_lie_in_different_places(gpu, x, error):
    assert gx.check(loss, gpu.put(x), 2 * x + error).findings[0].index == (17, 5)
    assert gx.check(loss, x, gpu.put(2 * x + error)).findings[0].index == (17, 5)


def test_a_jacobian_and_a_numerical_gradient(gpu, x):
    row = gpu.put(x[0])
    assert gx.check(lambda x: x * x, row, jac=gpu.put(np.diag(2 * x[0])))
    slopes = gx.numerical_gradient(loss, row)
    assert type(slopes) is type(row)
    np.testing.assert_allclose(gpu.get(slopes), 2 * x[0], atol=1e-2)


@only("cupy", "torch")
@pytest.mark.parametrize("inplace", [False, True])
def test_two_views_of_the_same_entries_are_one_variable(gpu, x, inplace):
    array = gpu.put(x)
    pair = {"a": array, "b": array[:], "scale": gpu.put(np.float32(2))}
    claim = {"a": 2 * array, "b": 2 * array, "scale": loss(array)}
    report = gx.check(lambda p: (p["a"] * p["b"]).sum() * p["scale"], pair, claim, inplace=inplace)
    assert report.status == "pass"
    assert report.coverage.total == x.size + 1
    assert_stayed(gpu)


@only("cupy", "torch")
def test_views_that_overlap_are_refused_in_place_and_interleaved_ones_are_not(gpu, x):
    array = gpu.put(x)

    def check(a, b):
        return gx.check(lambda _: loss(a) + loss(b), (a, b), (2 * a, 2 * b), inplace=True)

    with pytest.raises(ValueError, match="different views of the same memory"):
        check(array[:30], array[20:])
    assert check(array[:, ::2], array[:, 1::2]).status == "pass"


@only("cupy", "torch")
def test_ctrl_c_leaves_the_array_as_it_was(gpu, x):
    array = gpu.put(x)

    def f(_):
        if not np.array_equal(gpu.get(array), x):
            raise KeyboardInterrupt
        return loss(array)

    with pytest.raises(KeyboardInterrupt):
        gx.check(f, array, 2 * array, inplace=True)
    np.testing.assert_array_equal(gpu.get(array), x)


@only("jax")
def test_a_jax_function_may_keep_or_donate_its_argument(gpu, x):
    import jax

    kept = []
    square = jax.jit(lambda x: x * x, donate_argnums=0)
    assert gx.check(square, gpu.put(x), vjp=lambda x, u: 2 * x * u)
    assert gx.check(lambda x: kept.append(x) or loss(x), gpu.put(x), 2 * x)
    assert NO_KERNELS or not np.array_equal(gpu.get(kept[0]), gpu.get(kept[1]))


@needs_hardware
@only("torch")
def test_a_check_waits_for_the_callers_stream(gpu, x):
    import torch

    def late(x):
        torch.cuda._sleep(2_000_000)  # cycles, so that a read on another stream comes too early
        return x * x

    with torch.cuda.stream(torch.cuda.Stream()):
        assert gx.check(late, gpu.put(x), inplace=True).status == "pass"


@needs_hardware
@only("torch")
def test_an_entry_beyond_two_to_the_32_is_named(gpu):
    import torch

    rows = 2**22 + 8
    if torch.cuda.mem_get_info()[0] < 8 * rows * 1024:
        pytest.skip("the GPU has less than 35 GB free")
    table = torch.ones(rows, 1024, dtype=torch.bfloat16, device="cuda")
    claim = torch.zeros_like(table)
    claim[-1] = 2
    claim[-1, 7] = -6
    report = gx.check(lambda t: loss(t[-1].double()), table, claim, inplace=True)
    assert report.findings[0].index == (rows - 1, 7)


@needs_kernels
def test_elementwise_ops_give_the_cpus_bits(gpu, x):
    array = gpu.put(x)
    for name in ("tanh", "sigmoid", "exp", "log", "relu", "clip"):
        result = getattr(ops, name)(array)
        assert type(result) is type(array)
        np.testing.assert_array_equal(gpu.get(result), getattr(ops, name)(x))
    broadcast = ops.xe_dx(gpu.put(x[:, :1]), gpu.put(x[0]))
    np.testing.assert_array_equal(gpu.get(broadcast), ops.xe_dx(x[:, :1], x[0]))
    np.testing.assert_array_equal(gpu.get(ops.dropout(0.25, array)), ops.dropout(0.25, x))
    assert float(ops.exp(gpu.put(np.float32(0)))) == 1
    assert ops.squarenorm(array) == pytest.approx(ops.squarenorm(x), rel=1e-12)
    assert not gpu.downloads


@needs_kernels
@only("cupy", "torch")
def test_ops_write_where_the_array_lies(gpu, x):
    ids = np.arange(40) % 16
    results = []
    for put, get in ((np.array, np.array), (gpu.put, gpu.get)):
        w, sums = put(x), put(x[:, 0])
        ops.random(w[:, ::2], -1, 1, seed=3)
        assert ops.square(w, out=w) is w
        ops.assign(w[:5], put(x[5:10]))
        ops.assign([w[6], w[:, 1]], 0.5)
        ops.norm2one(w, put(np.array([2, 39])))
        ops.select_elements(sums, w, put(ids))
        results.append(np.column_stack([get(w), get(sums)]))
    np.testing.assert_allclose(*results, rtol=1e-6)
    assert not gpu.downloads


@needs_kernels
def test_ops_refuse_to_mix_places_and_types(gpu, x):
    array = gpu.put(x)
    with pytest.raises(TypeError, match="b is on the host"):
        ops.xe_dx(array, x)
    with pytest.raises(TypeError, match="out is on the host"):
        ops.exp(array, out=x)
    with pytest.raises(TypeError, match="float16; it must be float32 or float64"):
        ops.exp(gpu.put(x.astype(np.float16)))
    if gpu.name == "jax":
        with pytest.raises(ValueError, match="w is read-only"):
            ops.random(array)
    else:
        with pytest.raises(TypeError, match="not promoted"):
            ops.xe_dx(array, gpu.put(x.astype(np.float64)))


@needs_kernels
@only("torch")
def test_autograd_notices_a_write_by_ops(gpu, x):
    weights = gpu.put(x).requires_grad_()
    output = loss(weights)
    ops.assign(weights, 0.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.backward()


def test_a_build_works_without_a_driver_or_a_cuda_library():
    script = """
import numpy as np, gradcheck_ext as gx
x = np.arange(1.0, 9.0)
assert gx.check(lambda x: x @ x, x, 2 * x) and gx.ops.squarenorm(x) == 204
assert "libcuda" not in open("/proc/self/maps").read()
"""
    if not Path("/proc/self/maps").exists():
        pytest.skip("there is no list of the libraries that are loaded")
    subprocess.run([sys.executable, "-c", script], check=True)
