"""The elementwise kernels compute their formulas, and treat arrays as NumPy does."""

import inspect

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

from gradcheck_ext import ops

FORMULAS = {
    "tanh": lambda a: np.tanh(a),
    "dtanh": lambda y: (1 - y) * (1 + y),
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "dsigmoid": lambda y: (1 - y) * y,
    "relu": lambda a: np.where(a > 0, a, 0),
    "drelu": lambda a: np.where(a > 0, 1, 0),
    "exp": lambda a: np.exp(a),
    "log": lambda a: np.log(a),
    "square": lambda a: a * a,
    "sqrt": lambda a: np.sqrt(a),
    "clip": lambda a, limit: np.clip(a, -limit, limit),
    "inv_sqrt": lambda a, b: a / (np.sqrt(b) + 1e-4),
    "dropout": lambda p, r: np.where(p > r, 0, 1 / (1 - p)),
    "xe_ll": lambda a, b: np.where(b > 0.5, np.log(a + 1e-10), np.log(1 - a + 1e-10)),
    "xe_dx": lambda a, b: (b - a) / (a * (1 - a) + 1e-6),
}
VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "rolled axes": lambda a: a.transpose(1, 2, 0),
    "reversed": lambda a: a[::-1, :, ::-1],
    "stepped": lambda a: a[:, ::2, 1::3],
    "short rows": lambda a: a[..., :3],
    "one column": lambda a: a[..., 4:5],
    "empty": lambda a: a[:, :0],
}
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def arity(name):
    return len(inspect.signature(FORMULAS[name]).parameters)


@each_dtype
@pytest.mark.parametrize("name", FORMULAS)
def test_computes_its_formula(name, dtype, instruction_set, rng):
    a = np.concatenate([rng.uniform(-1.5, 1.5, 1000), [0, 1, 0.5, 0.25]]).astype(dtype)
    b = np.concatenate([rng.uniform(0, 1, 1000), [1, 0, 0.5, 0.25]]).astype(dtype)
    inputs = (a, b)[: arity(name)]
    with np.errstate(all="ignore"):
        expected = FORMULAS[name](*inputs)
    result = getattr(ops, name)(*inputs)
    assert result.dtype == dtype
    assert_allclose(result, expected, rtol=8 * np.finfo(dtype).eps)


@each_dtype
@pytest.mark.parametrize("name", FORMULAS)
def test_nan_in_gives_nan_out(name, dtype, instruction_set):
    ordinary = np.linspace(0, 1, 35, dtype=dtype)
    for position in range(arity(name)):
        for nan in np.full(35, np.nan, dtype), np.nan:
            inputs = [nan if i == position else ordinary for i in range(arity(name))]
            assert np.isnan(getattr(ops, name)(*inputs)).all()


def test_clip_defaults_to_ten():
    assert ops.clip([-11.0, 3.0, np.inf]).tolist() == [-10, 3, 10]


@each_dtype
@pytest.mark.parametrize("input_view", VIEWS)
def test_any_strides_in_and_out(input_view, dtype, rng):
    a = VIEWS[input_view](rng.random((5, 7, 601)).astype(dtype))
    expected = FORMULAS["xe_dx"](a, a[::-1])
    assert_array_equal(ops.xe_dx(a, a[::-1]), expected)

    room = np.zeros((*a.shape[::-1], 2), dtype)
    out = room[..., 0].T
    assert ops.xe_dx(a, a[::-1], out=out) is out
    assert_array_equal(out, expected)
    assert not room[..., 1].any()


def test_a_new_result_keeps_the_order_of_its_input():
    a = np.ones((3, 4, 5))
    for view in a, a.T, a.transpose(1, 2, 0), a[:, ::2]:
        assert ops.square(view).strides == np.square(view).strides


@pytest.mark.parametrize(
    "shapes",
    [((4, 1), (3,)), ((3,), (2, 4, 3)), ((), (5,)), ((5,), ()), ((1,), (0,)), ((700, 3), (3,))],
)
def test_inputs_broadcast(shapes, rng):
    a, b = (rng.random(shape) for shape in shapes)
    assert_array_equal(ops.inv_sqrt(a, b), FORMULAS["inv_sqrt"](a, b), strict=True)


def test_inputs_broadcast_to_out():
    assert ops.square([1.0, 2.0], out=np.empty((2, 2))).tolist() == [[1, 4], [1, 4]]
    assert ops.square(3, out=np.empty(2)).tolist() == [9, 9]


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        (np.ones(2, np.float32), 0.5, np.float32),
        (1, np.ones(2, np.float32), np.float32),
        (np.ones(2, np.float32), np.float64(0.5), np.float64),
        (np.ones(2, np.float32), np.ones(2), np.float64),
        (np.ones(2, np.float32), np.ones(2, bool), np.float32),
        (np.arange(2), [1, 2], np.float64),
    ],
)
def test_dtypes_promote_as_in_numpy(a, b, dtype):
    result = ops.inv_sqrt(a, b)
    assert result.dtype == dtype
    assert_allclose(result, FORMULAS["inv_sqrt"](a, np.asarray(b, float)), rtol=1e-6)


def test_scalars_give_scalars():
    for value, kind in (3, np.float64), (np.float32(3), np.float32), (np.array(3.0), np.float64):
        result = ops.square(value)
        assert (type(result), result) == (kind, 9)


def test_out_may_have_the_other_dtype():
    a = np.array([0.1, 0.7])
    assert_array_equal(ops.exp(a, out=np.empty(2, np.float32)), ops.exp(a).astype(np.float32))


@pytest.mark.filterwarnings("error")
def test_what_out_held_before_does_not_matter():
    assert ops.square(np.float32([3]), out=np.array([1e300])).tolist() == [9]


def test_unusual_storage_is_read_and_written(tmp_path):
    unaligned = np.zeros(25, np.uint8)[1:].view(np.float64)
    explicit_order = np.zeros(3, np.dtype(float).newbyteorder().newbyteorder())
    mapped = np.memmap(tmp_path / "values", np.float64, "w+", shape=3)
    for array in unaligned, np.zeros(3, ">f8"), explicit_order, mapped:
        array[:] = 1, 2, 3
        assert ops.square(array, out=array) is array
        assert array.tolist() == [1, 4, 9]


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: (x, x),
        lambda x: (x.ravel()[:-1], x.ravel()[1:]),
        lambda x: (x.ravel()[1:], x.ravel()[:-1]),
        lambda x: (x[::-1], x),
        lambda x: (x.T, x),
        lambda x: (x[0], x),
        lambda x: (x[:, ::2], x[:, ::2]),
    ],
)
def test_out_that_overlaps_an_input_gives_numpys_result(pick, rng):
    ours = rng.random((200, 200))
    numpys = ours.copy()
    ops.square(*pick(ours))
    np.square(*pick(numpys))
    assert_array_equal(ours, numpys)


def test_threads_do_not_change_the_result(set_threads, rng):
    a = rng.random((1100, 1001), np.float32)
    set_threads(1)
    expected = ops.xe_ll(a, a[0]), ops.square(a)
    set_threads(5)
    np.testing.assert_equal((ops.xe_ll(a, a[0]), ops.square(a)), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: ops.xe_ll(np.ones(3), np.ones(4)), ValueError, r"a has shape \(3,\) and b"),
        (lambda out: ops.dropout(0.5, np.ones(4), out), ValueError, r"r has shape \(4,\)"),
        (lambda out: ops.dtanh(np.ones((2, 3)), out), ValueError, r"y has shape \(2, 3\)"),
        (lambda out: ops.exp(1, np.broadcast_to(out, 3)), ValueError, "out is read-only"),
        (lambda out: ops.exp(out, np.broadcast_to(out, 3)), ValueError, "out is read-only"),
        (lambda out: ops.exp(1, as_strided(out, (2, 2), (8, 8))), ValueError, "entries overlap"),
        (lambda out: ops.exp(1, [0.0]), TypeError, "out has type list"),
        (lambda out: ops.exp(1, out.view(np.int64)), TypeError, "out has dtype int64"),
        (lambda out: ops.exp(1j, out), TypeError, "a has dtype complex128"),
        (lambda out: ops.exp(np.ones(3, np.float16), out), TypeError, "a has dtype float16"),
        (lambda out: ops.exp(None, out), TypeError, "a has dtype object"),
        (lambda out: ops.exp(np.ma.ones(3), out), TypeError, "a is a masked array"),
        (lambda out: ops.clip(1, -2, out), ValueError, "limit is -2"),
        (lambda out: ops.clip(np.ones(3), -2.0, out), ValueError, "limit is -2"),
        (lambda out: ops.clip(1, [1, 1, -2], out), ValueError, "limit is -2"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(call, error, message):
    out = np.zeros(3)
    with pytest.raises(error, match=message):
        call(out)
    assert not out.any()
