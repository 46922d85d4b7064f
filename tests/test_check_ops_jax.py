"""check_ops on JAX."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import gradcheck_ext as gx

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def gated(x, gain, factor):
    return jnp.sin(x) * gain


def gated_bwd(factor, saved, u):
    x, gain = saved
    return factor * u * gain * jnp.cos(x), (u * jnp.sin(x)).reshape(-1, len(gain)).sum(0)


gated.defvjp(lambda x, gain, factor: (gated(x, gain, factor), (x, gain)), gated_bwd)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def tangent_gated(x, gain, factor):
    return jnp.sin(x) * gain


@tangent_gated.defjvp
def _(factor, primals, tangents):
    (x, gain), (dx, dgain) = primals, tangents
    return tangent_gated(x, gain, factor), factor * dx * gain * jnp.cos(x) + dgain * jnp.sin(x)


X = jnp.asarray(np.random.default_rng(0).normal(size=(5, 6)), jnp.float32)
GAINS = jnp.asarray(np.random.default_rng(1).uniform(1, 2, size=(3, 6)), jnp.float32)


def scanned(layer):
    return lambda x, gains: jax.lax.scan(lambda x, gain: (layer(x, gain), None), x, gains)[0]


def unrolled(layer):
    return lambda x, gains: layer(layer(layer(x, gains[0]), gains[1]), gains[2])


WAYS = {
    "eager": unrolled,
    "jit": lambda layer: jax.jit(unrolled(layer)),
    "scan": scanned,
    "remat": lambda layer: unrolled(jax.checkpoint(layer)),
    "jit of scan of remat": lambda layer: jax.jit(scanned(jax.checkpoint(layer))),
    "vmap": lambda layer: jax.vmap(unrolled(layer), (0, None)),
    "cond": lambda layer: unrolled(lambda *a: jax.lax.cond(True, layer, lambda x, _: x, *a)),
}


@pytest.mark.parametrize("op", [gated, tangent_gated])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("backward", [False, True])
def test_an_op_inside_a_transformation(op, way, backward):
    for factor, status in ((1, "pass"), (1.02, "fail")):
        model = WAYS[way](lambda x, gain: op(x, gain, factor))
        f = jax.value_and_grad(lambda *a: model(*a).sum(), (0, 1)) if backward else model
        plain, recorded = f(X, GAINS), []  # which also fills the caches of jit
        report = gx.check_ops(lambda: recorded.append(f(X, GAINS)))
        assert [(one.name, one.report.status) for one in report.ops] == [(op.__name__, status)]
        assert report.ops[0].source.startswith(__file__)
        assert report.ops[0].calls == 3 or "remat" in way
        assert jax.tree.all(jax.tree.map(np.array_equal, plain, recorded[0]))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_types(dtype):
    with jax.enable_x64(dtype == "float64"):
        x, gain = X.astype(dtype) / 3, GAINS[0].astype(dtype)
        for factor, status in ((1, "pass"), (1.02, "fail")):
            f = jax.jit(jax.grad(lambda x: (gated(x, gain, factor) ** 2).sum()))
            assert gx.check_ops(f, x).status == status


def test_a_jitted_function_serves_a_second_recording_and_is_unchanged_outside_them():
    f, before = jax.jit(lambda x: gated(x, GAINS[0], 2)), jax.custom_vjp.__call__
    assert [gx.check_ops(f, X).status for _ in range(2)] == ["fail", "fail"]
    with pytest.raises(ZeroDivisionError):
        gx.check_ops(lambda: (f(X), 1 / 0))
    assert jax.custom_vjp.__call__ is before and "callback" not in str(jax.make_jaxpr(f)(X))


def test_jaxs_own_ops_do_not_count():
    assert "no hand-written" in gx.check_ops(jax.grad(lambda x: jax.nn.relu(x).sum()), X).reason


def custom(f, backward):
    op = jax.custom_vjp(f)
    op.defvjp(lambda *args: (f(*args), args), backward)
    return op


@pytest.mark.parametrize("compile", [jax.jit, lambda f: f])
def test_only_what_is_differentiated_needs_a_gradient(compile):
    masked = custom(lambda x, mask: x * mask, lambda saved, u: (u * saved[1], None))

    def loss(x, mask):
        return masked(x, mask).sum()

    assert gx.check_ops(compile(jax.grad(loss)), X, X + 1)
    assert gx.check_ops(compile(jax.grad(loss, (0, 1))), X, X + 1).status == "fail"
    assert "no gradient for mask" in gx.check_ops(compile(lambda *a: loss(*a)), X, X + 1).reason


def test_the_real_upstream_gradient():
    clipped = custom(lambda x: 2 * x, lambda _, u: (2 * jnp.clip(u, -50, 50),))
    assert gx.check_ops(clipped, X)
    report = gx.check_ops(jax.jit(jax.grad(lambda x: (300 * clipped(x)).sum())), X)
    assert report.status == "fail" and "real upstream" in str(report)


def test_trees_integers_keys_and_keywords():
    def dropout(params, ids, key, rate=0.5):
        return {"y": params["table"][ids] * jax.random.bernoulli(key, rate, (len(ids), 6))}

    def backward(saved, u):
        return (
            jax.vjp(lambda params: dropout(params, *saved[1:]), saved[0])[1](u)[0],
            None,
            None,
            None,
        )

    op = custom(dropout, backward)
    loss = jax.grad(
        lambda table, key: op({"table": table}, jnp.array([1, 1, 4]), key=key)["y"].sum()
    )
    report = gx.check_ops(jax.jit(loss), X, jax.random.key(0))
    assert report and report.arrays[0].path == ("params['table']",)


def test_skip_scopes_and_custom_gradient():
    @jax.custom_gradient
    def reverse(x):
        return x, lambda u: -u

    def f(x):
        with jax.named_scope("critic"):
            return gated(reverse(x), GAINS[0], 1).sum()

    first = gx.check_ops(jax.grad(f), X).ops[0]
    assert (first.name, first.module, first.report.status) == ("reverse", "critic", "fail")
    assert gx.check_ops(jax.grad(f), X, skip=["reverse"])


def test_an_op_that_calls_a_collective_is_inconclusive():
    total = custom(lambda x: jax.lax.psum(x, "rows") * x, lambda _, u: (u,))
    f = jax.vmap(lambda x: gated(total(x), GAINS[0], 1), axis_name="rows")
    assert [op.report.status for op in gx.check_ops(f, X).ops] == ["inconclusive", "pass"]


@pytest.mark.parametrize("backward", [False, True])
def test_a_failure_is_saved_with_a_script_that_shows_it(tmp_path, backward):
    pytest.importorskip("safetensors")

    def loss(x):
        return gated(x, GAINS[0].astype(x.dtype), 1.5).sum()

    (op,) = gx.check_ops(jax.grad(loss) if backward else loss, X.astype("bfloat16")).ops
    shown = subprocess.run([sys.executable, op.save(tmp_path)], capture_output=True, text=True)
    assert shown.returncode == 1 and str(op.report).splitlines()[1] in shown.stdout, shown.stderr


def test_the_second_derivative_is_checked_where_it_is_used():
    @jax.custom_jvp
    def sine(x):
        return jnp.sin(x)

    sine.defjvps(lambda tangent, _, x: tangent * jax.lax.stop_gradient(jnp.cos(x)))
    assert gx.check_ops(jax.jit(jax.grad(lambda x: sine(x).sum())), X[0])
    assert gx.check_ops(jax.hessian(lambda x: sine(x).sum()), X[0]).status == "fail"


def test_a_rule_that_returns_other_outputs():
    op = jax.custom_vjp(lambda x: jnp.sin(x))
    op.defvjp(lambda x: (1.2 * jnp.sin(x), x), lambda x, u: (u * jnp.cos(x),))
    assert "other outputs" in gx.check_ops(op, X).reason
