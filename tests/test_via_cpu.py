from types import SimpleNamespace

import numpy as np
import pytest
from fake_gpu import FakeCupyArray, fake_cuda_tensor
from numpy.testing import assert_array_equal

from gradcheck_ext import exec_via_cpu, ops, testing


@pytest.fixture(params=["fake cupy", "fake torch", "cupy", "torch"])
def gpu(request):
    """put(values) makes a device array, view(array, pick) a view of one, and get(array) reads."""
    if request.param == "fake cupy":
        return SimpleNamespace(
            put=lambda values: FakeCupyArray(values.copy()),
            view=lambda array, pick: FakeCupyArray(pick(array.memory)),
            get=lambda array: array.get(),
        )
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        if not cupy.is_available():
            pytest.skip("no GPU")
        return SimpleNamespace(put=cupy.array, view=lambda a, pick: pick(a), get=cupy.asnumpy)
    torch = pytest.importorskip("torch")
    if request.param == "torch" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    move = torch.Tensor.cuda if request.param == "torch" else fake_cuda_tensor
    return SimpleNamespace(
        put=lambda values: move(torch.tensor(values)),
        view=lambda array, pick: pick(array),
        get=lambda array: array.numpy(force=True),
    )


def test_written_arguments_come_back_with_the_result(gpu, rng):
    def f(mat1, mat2, vec1, vec2, scalar):
        mat1[...], vec1[...] = mat2, vec2
        return scalar

    matrix, vector = rng.random((10, 16), np.float32), np.arange(10, dtype=np.int32)
    arrays = [gpu.put(a) for a in (0 * matrix, matrix, 0 * vector, vector)]
    assert exec_via_cpu(f, *arrays, 3.5, writes=(0, 2)) == 3.5
    testing.assert_matrix_equal(arrays[0], matrix)
    testing.assert_vector_equal(arrays[2], vector)


def test_select_elements_equals_the_direct_call(gpu, rng):
    out, table, ids = rng.random(10), rng.random((10, 16)), rng.integers(16, size=10)
    arrays = [gpu.put(a) for a in (out, table, ids)]
    exec_via_cpu(ops.select_elements, *arrays, writes=0)
    ops.select_elements(out, table, ids)
    assert_array_equal(gpu.get(arrays[0]), out)


def test_other_arrays_arrive_read_only(gpu):
    with pytest.raises(ValueError, match="read-only"):
        exec_via_cpu(lambda a: a.fill(1), gpu.put(np.zeros(3)))


def test_only_written_arrays_are_copied_back():
    read, written = FakeCupyArray(np.ones(3)), FakeCupyArray(np.ones(3))
    exec_via_cpu(np.negative, read, written, writes=[1])
    assert (read.writes, written.writes) == (0, 1)


def test_all_else_passes_straight_through():
    args = np.zeros(2), 3, "text", None, [1.0]
    received = exec_via_cpu(lambda *a: a, *args, writes=(0,))
    assert all(a is b for a, b in zip(args, received, strict=True))


@pytest.mark.parametrize(
    "pick", [lambda a: a.T, lambda a: a[1::2, ::3], lambda a: a[:, 2], lambda a: a[:0]]
)
def test_a_view_is_written_and_its_gaps_are_not(gpu, pick):
    expected = np.arange(24.0).reshape(4, 6)
    whole = gpu.put(expected)
    exec_via_cpu(lambda a: np.negative(a, out=a), gpu.view(whole, pick), writes=0)
    pick(expected)[...] *= -1
    assert_array_equal(gpu.get(whole), expected)


def test_an_array_passed_twice_stays_one_array(gpu):
    array = gpu.put(np.zeros(3))
    assert exec_via_cpu(lambda a, b: a is b, array, array, writes=1)


def test_overlapping_views_share_memory_on_the_host(gpu):
    def f(top, transposed, bottom):
        top += 1
        bottom += 10 * transposed.T[1:]

    expected = np.arange(9.0).reshape(3, 3)
    whole = gpu.put(expected)
    picks = lambda a: a[:2], lambda a: a.T, lambda a: a[1:]
    exec_via_cpu(f, *(gpu.view(whole, pick) for pick in picks), writes=(0, 2))
    f(*(pick(expected) for pick in picks))
    assert_array_equal(gpu.get(whole), expected)


def test_a_reversed_view_shares_memory_too():
    def f(forward, backward):
        forward[0] = 9
        return backward.tolist()

    memory = np.arange(3.0)
    views = FakeCupyArray(memory), FakeCupyArray(memory[::-1])
    assert exec_via_cpu(f, *views, writes=0) == [2, 1, 9]


def test_nothing_is_copied_back_after_an_exception(gpu):
    def f(a):
        a.fill(1)
        raise KeyError("stop")

    array = gpu.put(np.zeros(3))
    with pytest.raises(KeyError):
        exec_via_cpu(f, array, writes=0)
    assert not gpu.get(array).any()


def test_autograd_notices_a_write():
    torch = pytest.importorskip("torch")
    x = fake_cuda_tensor(torch.ones(3)).requires_grad_()
    y = (x * x).sum()
    exec_via_cpu(lambda a: a.fill(2), x, writes=0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


@pytest.mark.parametrize(
    ("writes", "error", "message"),
    [
        ((0, 2), ValueError, "position 2, but there are 2 arguments"),
        ((-1,), ValueError, "position -1"),
        ("a", TypeError, "writes is 'a'"),
        ((0, 1), ValueError, "position 1, which is a broadcast array"),
    ],
)
def test_bad_writes_are_refused_before_the_call(writes, error, message):
    arrays = FakeCupyArray(np.zeros(3)), FakeCupyArray(np.broadcast_to(0.0, 3))
    with pytest.raises(error, match=message):
        exec_via_cpu(lambda *_: pytest.fail("called"), *arrays, writes=writes)


@pytest.mark.parametrize("gpu", ["fake cupy", "fake torch"], indirect=True)
def test_ops_point_arrays_without_kernels_to_the_fallback(gpu):
    with pytest.raises(TypeError, match=r"a is on a GPU.*exec_via_cpu"):
        ops.exp(gpu.put(np.zeros(3)))
