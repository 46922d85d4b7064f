"""exp, log, tanh and sigmoid against a wider type, on every instruction set."""

import numpy as np
import pytest

from gradcheck_ext import _core, ops

EXACT = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
WIDER = {np.float32: np.float64, np.float64: np.longdouble}
INF, NAN = np.inf, np.nan

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def whole_range(dtype, rng, count=40_000):
    """Every exponent equally, then the stretches where the functions change method or range."""
    info = np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(count * info.dtype.itemsize), dtype)
    subnormal = info.smallest_normal * 2 ** rng.uniform(-info.nmant, 1, count)
    overflow, underflow = np.log(info.max), np.log(info.smallest_subnormal)
    spans = [(-2, 2), (-25, 25), (0.5, 1.5), (underflow - 2, overflow + 2)]
    spans += [(underflow - 2, underflow + 40), (overflow - 1, overflow + 1)]
    parts = [any_bits[np.isfinite(any_bits)], subnormal, -subnormal, [info.max, info.min]]
    return np.concatenate(parts + [rng.uniform(*span, count) for span in spans]).astype(dtype)


@pytest.mark.parametrize("name", EXACT)
def test_within_two_and_a_half_ulp(name, dtype, instruction_set, rng):
    if np.finfo(WIDER[dtype]).nmant <= np.finfo(dtype).nmant:
        pytest.skip("long double is no wider than double here")
    x = whole_range(dtype, rng)
    result = getattr(ops, name)(x)
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(WIDER[dtype]))
        rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])

    info = np.finfo(dtype)
    _, exponent = np.frexp(np.maximum(np.abs(exact[finite]), info.smallest_normal))
    ulp = np.ldexp(WIDER[dtype](1), exponent - 1 - info.nmant)
    assert np.max(np.abs(result[finite] - exact[finite]) / ulp) <= 2.5


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("exp", [INF, 0.0, NAN, 1.0, 1.0]),
        ("log", [INF, NAN, NAN, -INF, -INF]),
        ("tanh", [1.0, -1.0, NAN, 0.0, -0.0]),
        ("sigmoid", [1.0, 0.0, NAN, 0.5, 0.5]),
        ("sqrt", [INF, NAN, NAN, 0.0, -0.0]),
    ],
)
def test_special_values(name, expected, dtype, instruction_set):
    # 35 entries reach both the vector loop and its scalar tail.
    result = getattr(ops, name)(np.array([INF, -INF, NAN, 0.0, -0.0] * 7, dtype))
    assert [str(value) for value in result.tolist()] == [str(value) for value in expected * 7]


def test_tanh_of_a_subnormal_is_itself(dtype, instruction_set):
    x = np.finfo(dtype).smallest_subnormal * np.arange(-20, 20, dtype=dtype)
    np.testing.assert_array_equal(ops.tanh(x), x)


def test_every_instruction_set_gives_the_same_results(dtype, instruction_set, rng):
    x = whole_range(dtype, rng, 1001)

    def results():
        w = np.empty((37, 53), dtype)
        ops.random(w, -1, 1)
        total = ops.squarenorm(w)
        ops.norm2one(w)
        return [w, total, *(getattr(ops, name)(x) for name in EXACT)]

    here = results()
    _core.set_instruction_set("baseline")
    np.testing.assert_equal(here, results())
