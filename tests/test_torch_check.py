"""gx.check and gx.numerical_gradient on tensors."""

import subprocess
import sys

import pytest

import gradcheck_ext as gx

torch = pytest.importorskip("torch")

from torch_layers import function, normal, off_at, sine  # noqa: E402

DTYPES = ["float64", "float32", "float16", "bfloat16", "complex128", "complex64"]


@pytest.fixture(params=DTYPES)
def dtype(request):
    return getattr(torch, request.param)


def test_right_backward_passes(dtype):
    assert gx.check(sine(), normal(6, 5, dtype=dtype))


def test_wrong_entry_is_named(dtype):
    report = gx.check(sine(off_at((4, 2), -10)), normal(6, 5, dtype=dtype) / 4)
    assert report.status == "fail"
    assert report.findings[0].index == (4, 2)


def test_missing_conjugate_fails():
    forgetful = function(lambda ctx, z: 2j * z, lambda ctx, u: 2j * u)
    assert gx.check(forgetful, normal(4, dtype=torch.complex128)).status == "fail"


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.T,
        lambda x: x[::2, 1:],
        lambda x: x[:1].expand(7, 5),
        lambda x: x[0, 0],
        lambda x: torch.complex(x, x.flip(0)).conj(),
        lambda x: torch.complex(x, x.flip(0)).conj().imag,
        lambda x: torch.nn.Parameter(x.detach()),
    ],
)
def test_any_layout(layout):
    x = layout(normal(6, 5))
    before = x.detach().clone()
    assert gx.check(sine(), x)
    assert gx.check(sine(torch.neg), x).status == "fail"
    assert torch.equal(x, before)


def test_a_lazily_conjugated_tensor_is_perturbed_in_place_by_way_of_a_copy():
    z = normal(5, dtype=torch.complex128).detach().conj().requires_grad_()
    before = z.detach().clone()
    assert gx.check(lambda _: sine()(z), {"a": z, "tied": z}, inplace=True)
    assert gx.check(lambda _: sine(torch.neg)(z), z, inplace=True).status == "fail"
    assert torch.equal(z, before)


def test_in_place_uses_the_callers_memory_and_leaves_no_trace():
    x = normal(20)
    pending, seen = (x * x).sum(), set()

    def f(given):
        seen.add(given.data_ptr())
        return given.sin()

    assert gx.check(f, x, inplace=True)
    assert seen == {x.data_ptr()}
    assert x.grad is None
    pending.backward()
    assert torch.equal(x.grad, 2 * x)


def test_requires_grad_is_put_back_after_an_interrupt():
    x, calls = normal(5).detach(), iter(range(2))
    before = x.clone()

    def f(x):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return x.sin()

    with pytest.raises(KeyboardInterrupt):
        gx.check(f, x, inplace=True)
    assert not x.requires_grad
    assert torch.equal(x, before)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_cache_keyed_on_the_version_sees_every_write(inplace):
    cache = {}

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return cache.setdefault((x.data_ptr(), x._version), x.sin()).clone()

    cached = function(forward, lambda ctx, u: u * ctx.saved_tensors[0].cos())
    assert gx.check(cached, normal(8), inplace=inplace)


def test_evaluations_are_the_calls_of_f():
    calls = []
    report = gx.check(lambda x: calls.append(1) or x.tanh(), normal(100))
    assert report.evaluations == len(calls) <= 5


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(mode):
    with mode():
        x = torch.linspace(-1, 1, 9)
        assert gx.check(sine(), x)
        assert gx.check(sine(torch.neg), x).status == "fail"
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize("inplace", [False, True])
def test_f_may_overwrite_its_argument(inplace):
    x = normal(9)
    before = x.detach().clone()
    assert gx.check(torch.nn.SiLU(inplace=True), x, inplace=inplace)
    assert torch.equal(x, before)


def test_a_backward_that_works_once_for_each_forward():
    def forward(ctx, x):
        ctx.slope = x.cos()
        return x.sin()

    freeing = function(forward, lambda ctx, u: u * ctx.__dict__.pop("slope"))
    consuming = function(forward, lambda ctx, u: ctx.slope.mul_(u))
    assert gx.check(freeing, normal(9))
    assert gx.check(consuming, normal(9))


def test_a_backward_that_ignores_strides_fails():
    def backward(ctx, u):
        return 2 * u.as_strided(u.shape, (u.shape[1], 1))

    assert gx.check(function(lambda ctx, x: 2 * x, backward), normal(4, 3)).status == "fail"


@pytest.mark.parametrize("name", ["float64", "bfloat16"])
def test_sparse_gradients(name):
    table, ids = normal(500, 4, dtype=getattr(torch, name)), torch.tensor([3, 17, 17, 499])

    def lookup(table):
        return torch.nn.functional.embedding(ids, table, sparse=True)

    assert gx.check(lookup, table)
    report = gx.check(lambda table: sine(off_at(3, 0))(lookup(table)), table / 4)
    assert {finding.index[0] for finding in report.findings} == {499}


def test_a_sparse_tensor_is_an_explicit_claim_too():
    x = normal(5, 3).detach()
    gradient = torch.zeros_like(x).index_fill(0, torch.tensor([1]), 1)
    for claim in (gradient.to_sparse(), gradient.to_sparse(1), gradient.to_sparse_csr()):
        assert gx.check(lambda x: x[1].sum(), x, claim)
        assert gx.check(lambda x: x[2].sum(), x, claim).status == "fail"


def test_sparse_inputs_pass_through_unless_they_require_grad():
    matrix = torch.eye(3, dtype=torch.float64).to_sparse()
    assert gx.check(lambda x: x[0] @ x[1], (matrix, normal(3, 2)))
    with pytest.raises(TypeError, match="pass its values"):
        gx.check(lambda x: x[0] @ x[1], (matrix.requires_grad_(), normal(3, 2)))


def test_outputs_without_a_gradient_are_left_out():
    report = gx.check(
        lambda x: {"y": x.sin(), "n": x.argmax(), "log": x.detach(), "z": None}, normal(5)
    )
    assert report
    assert "left out" in report.notes[-1]
    assert gx.check(lambda x: x.detach().sin(), normal(5)).status == "fail"


def test_masked_outputs_are_skipped():
    assert gx.check(lambda x: x.masked_fill(torch.eye(3, dtype=bool), -torch.inf), normal(3, 3))


def test_a_function_that_reads_its_argument_may_be_constant():
    assert gx.check(lambda x: 0 * x, normal(4))
    assert gx.check(lambda x: x.norm(0), normal(4))


def test_empty_tensors_pass_with_a_note():
    report = gx.check(torch.sin, normal(0, 3))
    assert report
    assert report.coverage.total == 0


@pytest.mark.parametrize("requires_grad", [True, False])
def test_a_closure_is_inconclusive(requires_grad):
    w = normal(4).detach().requires_grad_(requires_grad)
    report = gx.check(lambda _: w.sin(), w)
    assert report.status == "inconclusive"
    assert "inplace=True" in report.reason


def test_one_leaf_read_through_a_closure_is_inconclusive():
    a, b = normal(4), normal(4, seed=1)
    assert "x['b']" in gx.check(lambda x: x["a"] * b, {"a": a, "b": b}).reason
    unused = gx.check(lambda x: x["a"].sin(), {"a": a, "b": b})
    assert unused
    assert unused.notes[-1] == "Autograd gave no gradient for x['b']."


def test_a_state_dict_stands_for_its_parameters():
    layer = torch.nn.Linear(3, 2)
    assert gx.check(lambda _: layer(torch.ones(3)).sin(), layer.state_dict(), inplace=True)


@pytest.mark.parametrize("inplace", [False, True])
def test_nested_tied_and_other_leaves(inplace):
    w = normal(3)
    x = {"w": w, "again": [w], "ids": torch.tensor([2, 0]), "scale": 1.5, "name": "text"}

    def f(x, sin):
        return x["scale"] * sin(x["w"]) * x["again"][0][x["ids"]].sum()

    report = gx.check(f, x, args=[sine()], inplace=inplace)
    assert report
    assert "x['scale'] was held fixed" in report.notes[-1]
    assert gx.check(f, x, args=[sine(torch.neg)], inplace=inplace).status == "fail"


def test_containers_that_are_registered_with_torch():
    class Pair:
        def __init__(self, a, b):
            self.a, self.b = a, b

    pytree = torch.utils._pytree
    pytree.register_pytree_node(Pair, lambda p: ([p.a, p.b], None), lambda parts, _: Pair(*parts))
    report = gx.check(lambda p: Pair(p.a, sine(torch.neg)(p.b)), Pair(normal(2), normal(3)))
    assert {finding.path for finding in report.findings} == {(1,)}


@pytest.mark.parametrize("how", [{"examples": [1.0, 2.0, 3.0]}, {"args": [2.0], "reduce": "mean"}])
@pytest.mark.parametrize("order", [1, 2])
def test_examples_and_reductions(how, order):
    def loss(sin):
        return lambda x, k: sin(k * x).sum() if "examples" in how else sin(k * x)

    assert gx.check(loss(sine()), normal(4), order=order, **how)
    assert gx.check(loss(sine(torch.neg)), normal(4), order=order, **how).status == "fail"


def test_second_order(dtype):
    assert gx.check(sine(), normal(12, dtype=dtype), order=2)


@pytest.mark.parametrize(
    "backward",
    [
        lambda ctx, u: u * ctx.saved_tensors[0].detach().cos(),
        lambda ctx, u: u.detach() * ctx.saved_tensors[0].cos(),
        lambda ctx, u: (u * ctx.saved_tensors[0].cos()).detach(),
    ],
)
def test_second_order_finds_a_backward_that_cannot_be_differentiated(backward):
    f = function(lambda ctx, x: ctx.save_for_backward(x) or x.sin(), backward)
    assert gx.check(f, normal(6))
    report = gx.check(f, normal(6), order=2)
    assert report.status == "fail"
    assert "second derivative" in report.notes[-1]


def test_second_order_of_a_linear_function():
    assert gx.check(lambda x: 3 * x[0].sum(), (normal(4), normal(2)), order=2)


def test_explicit_claims(dtype):
    x = normal(7, dtype=dtype).detach()
    claims = {
        "vjp": lambda x, u: u * x.cos().conj(),
        "jvp": lambda x, v: v * x.cos(),
        "jac": lambda x: x.cos().diag(),
    }
    for form, claim in claims.items():
        assert gx.check(torch.sin, x, **{form: claim})
        assert gx.check(torch.cos, x, **{form: claim}).status == "fail"


def test_a_claim_may_call_backward():
    def grad(x):
        x.sin().sum().backward()
        return x.grad

    x = normal(5)
    assert gx.check(lambda x: x.sin().sum(), x, grad)
    assert x.grad is None


def test_tied_bfloat16_claims_add():
    x = normal(6, dtype=torch.bfloat16).detach()
    assert gx.check(lambda p: (p[0] * p[1]).sum(), (x, x), (x, x))


def test_numerical_gradient(dtype):
    x = normal(3, dtype=dtype)
    gradient = gx.numerical_gradient(lambda x: (x * x.conj()).real.sum(), x)
    tolerance = 2 * torch.finfo(dtype).eps ** 0.5
    torch.testing.assert_close(gradient, 2 * x.detach(), rtol=tolerance, atol=tolerance)


def test_returned_gradients_may_be_part_of_a_graph():
    assert gx.check(lambda x, k: (k * x.sin().sum(), k * x.cos()), normal(3), True, examples=[1, 2])


def test_what_autograd_cannot_follow_is_refused():
    with pytest.raises(TypeError, match=r"leave out \.item"):
        gx.check(lambda x: x.sum().item(), normal(2))
    with torch.inference_mode(), pytest.raises(ValueError, match="made in inference mode"):
        gx.check(torch.sin, torch.ones(2), inplace=True)
    with pytest.raises(TypeError, match="float8_e5m2 cannot be checked"):
        gx.check(torch.sin, torch.ones(2).to(torch.float8_e5m2))


def test_bfloat16_needs_no_ml_dtypes_and_nothing_is_imported_early():
    script = """
import sys
sys.modules["ml_dtypes"] = None
import gradcheck_ext as gx
assert not {"torch", "jax"} & sys.modules.keys()
import torch
assert gx.check(torch.tanh, torch.linspace(-1, 1, 9).bfloat16())
assert "jax" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
