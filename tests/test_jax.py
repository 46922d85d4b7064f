"""gx.check on JAX arrays, and the replacements for jax.test_util's checkers."""

import dataclasses
import inspect
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import gradcheck_ext as gx

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax import test_util  # noqa: E402

from gradcheck_ext.jax import check_grads, check_jvp, check_vjp  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:This gradient is accepted only")


@pytest.fixture(params=["float64", "float32", "float16", "bfloat16", "complex128", "complex64"])
def dtype(request):
    with jax.enable_x64(request.param in ("float64", "complex128")):
        yield jnp.dtype(request.param)


def normal(*shape, dtype=np.float32, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape)) / 2
    return jnp.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def sine(spoil=lambda gradient: gradient, cos=jnp.cos):
    f = jax.custom_vjp(lambda x: jnp.sin(x))
    f.defvjp(lambda x: (jnp.sin(x), x), lambda x, u: (spoil(u * cos(x)),))
    return f


def forward_sine(factor):
    f = jax.custom_jvp(lambda x: jnp.sin(x))
    f.defjvp(lambda x, v: (jnp.sin(x[0]), factor * v[0] * jnp.cos(x[0])))
    return f


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: dict
    ids: jax.Array
    power: int = dataclasses.field(metadata={"static": True})


def test_right_passes_and_a_wrong_entry_is_named(dtype):
    x = normal(6, 5, dtype=dtype)
    assert gx.check(sine(), x)
    report = gx.check(sine(lambda g: g.at[4, 2].multiply(-10)), x)
    assert report.findings[0].index == (4, 2)


def test_the_complex_convention_is_jaxs():
    z = normal(6, 5, dtype=np.complex64)
    assert gx.check(sine(jnp.conj), z).status == "fail"

    def loss(z):
        return jnp.sin(z).real.sum()

    assert gx.check(loss, z, jax.grad(loss))
    np.testing.assert_allclose(gx.numerical_gradient(loss, z), jax.grad(loss)(z), atol=1e-2)


def test_registered_pytrees_name_their_leaves():
    def f(x, sin):
        layer, key = x
        y = sin(layer.weights["w"])[layer.ids] ** layer.power + jax.random.normal(key, (2,))
        return Layer({"y": y * layer.weights["scale"]}, layer.ids, 1)

    x = Layer({"w": normal(4), "scale": 2.0}, jnp.array([3, 1]), 3), jax.random.key(0)
    assert gx.check(f, x, args=[sine()])
    report = gx.check(f, x, args=[sine(jnp.negative)])
    assert {finding.path for finding in report.findings} == {(0, "weights", "w")}


def test_a_claim_in_the_structure_of_a_pytree():
    def loss(layer):
        return jnp.sin(layer.weights["w"][layer.ids]).sum()

    x = Layer({"w": normal(4)}, jnp.array([3, 1]), 1)
    assert gx.check(loss, x, jax.grad(loss, allow_int=True)(x))
    assert isinstance(gx.numerical_gradient(loss, x).weights["w"], jax.Array)


def test_a_jitted_function_and_the_count_of_calls():
    calls, x = [], normal(50_000)
    before = np.array(x)
    report = gx.check(lambda x: calls.append(1) or jax.jit(jnp.tanh)(x), x)
    assert report
    assert report.evaluations == len(calls)
    np.testing.assert_array_equal(x, before)


def test_a_function_that_donates_its_argument():
    x = normal(1000)
    assert gx.check(jax.jit(jnp.tanh, donate_argnums=0), x)
    assert not x.is_deleted()


def test_a_closure_is_not_frozen_between_checks():
    factor = [1.0]
    f = sine(lambda gradient: factor[0] * gradient)
    assert gx.check(f, normal(4))
    factor[0] = 2.0
    assert gx.check(f, normal(4)).status == "fail"


def test_constant_functions():
    x = normal(4)
    assert gx.check(lambda x: 0 * x, x)
    assert gx.check(lambda _: jnp.sin(x), x).status == "inconclusive"
    assert gx.check(jax.lax.stop_gradient, x).status == "fail"


def test_examples():
    def loss(x, example, sin):
        return sin(example * x).sum()

    assert gx.check(loss, normal(4), examples=[1.0, 2.0], args=[sine()])
    assert not gx.check(loss, normal(4), examples=[1.0, 2.0], args=[sine(jnp.negative)])


def test_second_order():
    frozen = sine(cos=lambda x: jnp.cos(jax.lax.stop_gradient(x)))
    assert gx.check(sine(), normal(4), order=2)
    assert gx.check(frozen, normal(4))
    assert gx.check(frozen, normal(4), order=2).status == "fail"
    check_grads(frozen, (normal(4),), 1, ["rev"])
    with pytest.raises(AssertionError, match="VJP of VJP"):
        check_grads(frozen, (normal(4),), 2, ["rev"])


@pytest.mark.parametrize("ours", [check_grads, check_jvp, check_vjp])
def test_the_parameters_are_the_originals(ours):
    def defaults(checker):
        return [(one.name, one.default) for one in inspect.signature(checker).parameters.values()]

    assert defaults(ours) == defaults(getattr(test_util, ours.__name__))


def test_check_grads_in_every_precision(dtype):
    assert check_grads(jnp.sin, (normal(6, 5, dtype=dtype),), 1) is None
    with pytest.raises(gx.GradientError, match="JVP tangent"):
        check_grads(forward_sine(-1), (normal(6, 5, dtype=dtype),), 1)


def test_check_grads_on_numbers_numpy_and_integers():
    def f(scale, table, ids):
        return {"y": jnp.sin(scale * table["w"][ids]), "ids": ids}

    args = 1.5, {"w": np.linspace(0.1, 1, 4)}, np.array([2, 0])
    assert check_grads(f, args, 2, ("fwd", "rev", "lin")) is None


def test_an_array_that_is_given_twice_is_two_arguments():
    f = jax.custom_vjp(lambda a, b: a + 2 * b)
    f.defvjp(lambda a, b: (a + 2 * b, None), lambda _, u: (2 * u, u))
    x = normal(4)
    with pytest.raises(AssertionError):
        check_grads(f, (x, x), 1, ["rev"])


def test_check_vjp_and_check_jvp():
    args = (normal(4),)
    check_vjp(jnp.sin, partial(jax.vjp, sine()), args)
    check_jvp(jnp.sin, partial(jax.jvp, forward_sine(1)), args)
    with pytest.raises(AssertionError, match="mine cotangent") as caught:
        check_vjp(jnp.sin, partial(jax.vjp, sine(lambda g: g.at[1].set(0))), args, err_msg="mine")
    assert caught.value.report.findings[0].index == (1,)
    with pytest.raises(AssertionError, match="primal"):
        check_jvp(jnp.sin, partial(jax.jvp, lambda x: jnp.sin(x) + 1), args)


def test_the_callers_tolerances_count():
    check = partial(check_grads, forward_sine(1.03), (normal(4),), 1, ["fwd"])
    with pytest.raises(AssertionError):
        check(rtol={np.float16: 0.1})
    check(rtol={np.float32: 0.1})
    with pytest.warns(RuntimeWarning, match="only by the original"):
        check(atol=0.1, eps=1e-2)


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="modes is"):
        check_grads(jnp.sin, (1.0,), 1, ["reverse"])


def test_arrays_that_f_donates_are_not_the_callers():
    x, counts = jnp.linspace(0, 1, 8), jnp.arange(8)
    step = jax.jit(lambda p: (jnp.sin(p[0]) * p[1], p[1] + 1), donate_argnums=0)
    assert gx.check(step, (x, counts))
    check_grads(jax.jit(jnp.sin, donate_argnums=0), (x,), 1)
    assert not x.is_deleted() and not counts.is_deleted()


SHARDED = """
import jax, numpy as np, gradcheck_ext as gx
from gradcheck_ext.jax import check_grads
jax.config.update("jax_num_cpu_devices", 2)
for kind in (jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto):
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (kind,))):
        for dtype in ("float32", "bfloat16"):
            x = jax.device_put(np.linspace(0, 1, 64).reshape(8, 8).astype(dtype), jax.P("d"))
            def f(y):
                assert isinstance(y, jax.core.Tracer) or y.sharding == x.sharding
                return jax.numpy.sin(y)
            assert gx.check(f, x) and gx.check(f, x, order=2)
            assert gx.check(lambda y: f(y) + jax.lax.stop_gradient(y), x).status == "fail"
        check_grads(jax.numpy.sin, (x.astype("float32"),), 2)
"""


def test_sharded_arrays_keep_their_sharding():
    done = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
