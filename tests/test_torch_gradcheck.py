"""The replacements for torch.autograd.gradcheck and gradgradcheck."""

import inspect
import itertools

import pytest

torch = pytest.importorskip("torch")

from torch.autograd.gradcheck import GradcheckError  # noqa: E402
from torch_layers import function, normal, off_at, sine  # noqa: E402

from gradcheck_ext.torch import gradcheck, gradgradcheck  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:This gradient is accepted only")

EVERYTHING = {
    "check_forward_ad": True,
    "check_batched_grad": True,
    "check_batched_forward_grad": True,
    "check_grad_dtypes": True,
}


@pytest.mark.parametrize("ours", [gradcheck, gradgradcheck])
def test_the_parameters_are_the_originals(ours):
    theirs = getattr(torch.autograd, ours.__name__)
    assert list(inspect.signature(ours).parameters) == list(inspect.signature(theirs).parameters)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.complex128])
def test_right_functions_return_true(dtype):
    def f(a, scale, b):
        return (a * b).sin() * scale, a.sum(), a.real.argmax()

    inputs = normal(3, 2, dtype=dtype) / 2, 2, normal(2, dtype=dtype, seed=1)
    state = torch.get_rng_state()
    assert gradcheck(f, inputs, **EVERYTHING) is True
    assert gradgradcheck(f, inputs, check_fwd_over_rev=True, check_batched_grad=True) is True
    assert torch.equal(torch.get_rng_state(), state)


def test_a_wrong_backward_raises_torchs_error_and_names_the_entry():
    def f(scale, x):
        return scale * sine(off_at(2))(x)

    with pytest.raises(GradcheckError, match=r"(?s)Jacobian mismatch.*x\[1\]\[2\]") as caught:
        gradcheck(f, (2.0, normal(5)))
    assert caught.value.report.findings[0].path == (1,)
    assert gradcheck(f, (2.0, normal(5)), raise_exception=False) is False


def test_fast_mode_does_not_pass_a_zero_gradient_at_scale():
    zero = sine(torch.zeros_like)
    assert not gradcheck(
        lambda x: zero(x).mean(), normal(10**5), fast_mode=True, raise_exception=False
    )


def test_parameters_may_be_read_through_their_module():
    layer = torch.nn.Linear(3, 2).double()
    for sin, is_right in ((sine(), True), (sine(torch.neg), False)):
        f = lambda *_, sin=sin: sin(layer(normal(3)))  # noqa: E731
        assert gradcheck(f, tuple(layer.parameters()), raise_exception=False) is is_right


def test_what_the_original_refuses():
    x, ids = normal(6, 2), torch.tensor([1, 1, 4])
    assert gradcheck(lambda w: torch.nn.functional.embedding(ids, w, sparse=True), x)
    assert gradcheck(torch.sin, x[:1].expand(3, 2))
    assert gradcheck(torch.mul, (x[:4], x[2:]))
    assert gradcheck(lambda x: x.to_sparse(), x)
    assert gradcheck(torch.sin, normal(100_000).share_memory_())
    assert gradcheck(torch.cat, ([x, normal(1, 2)],))


def test_empty_and_constant_functions():
    assert gradcheck(torch.sin, normal(0, 2), **EVERYTHING)
    assert gradcheck(torch.argmax, normal(3))
    assert gradcheck(torch.zeros_like, normal(3), check_forward_ad=True)
    assert gradgradcheck(torch.sum, normal(3))
    assert not gradcheck(torch.detach, normal(3), raise_exception=False)


def doubling(backward, **more):
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return 2 * x

    return function(forward, backward, **more)


def jittery():
    noise = itertools.cycle([0, 1e-9])
    return sine(lambda gradient: gradient * (1 + next(noise)))


def through_numpy(values):
    return torch.from_numpy(2 * values.numpy()) if values is not None else None


SIDE_CHECKS = {
    "not reentrant": (jittery, {}, {"nondet_tol": 1e-6}),
    "not multiplied by grad_output": (lambda: sine(lambda g: g + 1e-12), {}, None),
    "handle undefined": (
        lambda: doubling(lambda ctx, u: 2 * u if u is not None else torch.ones(2) @ torch.ones(3)),
        {},
        {"check_undefined_grad": False},
    ),
    "undefined or zero": (
        lambda: doubling(lambda ctx, u: 2 * u if u is not None else normal(3)),
        {},
        {"check_undefined_grad": False},
    ),
    "While computing batched": (
        lambda: doubling(lambda ctx, u: through_numpy(u), jvp=lambda ctx, v: 2 * v),
        {"check_batched_grad": True},
        {},
    ),
    "While computing batched gradients": (
        lambda: doubling(
            lambda ctx, u: u if u is None else 2 * u, jvp=lambda ctx, v: through_numpy(v)
        ),
        {"check_forward_ad": True, "check_batched_forward_grad": True},
        {"check_forward_ad": True},
    ),
    "computed with forward mode": (lambda: sine(jvp_factor=1.1), {"check_forward_ad": True}, {}),
}


@pytest.mark.parametrize("message", SIDE_CHECKS)
@pytest.mark.parametrize("checker", [gradcheck, torch.autograd.gradcheck])
@pytest.mark.filterwarnings("ignore:Backwards compatibility")
def test_side_checks_agree_with_the_original(checker, message):
    make, strict, lenient = SIDE_CHECKS[message]
    with pytest.raises(GradcheckError, match=message):
        checker(make(), normal(3), **strict)
    assert lenient is None or checker(make(), normal(3), **lenient)


def test_an_undefined_tangent_must_count_as_zero():
    def forward(ctx, a, b):
        ctx.set_materialize_grads(False)
        return a + b

    def jvp(ctx, a, b):
        return 0 * normal(3).detach() if a is None or b is None else a + b

    add, inputs = function(forward, lambda ctx, u: (u, u), jvp=jvp), (normal(3), normal(3, seed=1))
    with pytest.raises(GradcheckError, match="undefined tangent"):
        gradcheck(add, inputs, check_forward_ad=True)


def test_forward_mode_alone():
    assert gradcheck(sine(torch.neg), normal(3), check_forward_ad=True, check_backward_ad=False)


def test_the_callers_tolerances_count():
    approximate = sine(lambda gradient: 1.01 * gradient)
    assert not gradcheck(approximate, normal(4), raise_exception=False)
    assert gradcheck(approximate, normal(4), rtol=0.05)
    with pytest.warns(RuntimeWarning, match="only by the original"):
        assert gradcheck(approximate, normal(4), atol=0.1)
    assert not gradcheck(approximate, normal(4), atol=1e-4, raise_exception=False)
    nearly = sine(lambda gradient: (1 + 1e-5) * gradient)
    assert not gradcheck(nearly, normal(4), rtol=1e-7, atol=1e-9, raise_exception=False)


def test_a_random_function_is_not_accepted():
    assert not gradcheck(lambda x: x + 100 * torch.randn_like(x), normal(4), raise_exception=False)


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_inputs(layout):
    matrix = normal(3, 3).detach().triu().to_sparse(layout=layout).requires_grad_()
    assert gradcheck(lambda a: a.to_dense(masked_grad=False).sin(), matrix)
    assert gradcheck(lambda a: a.to_dense(masked_grad=True).sin(), matrix, masked=True)
    assert not gradcheck(
        lambda a: a.to_dense(masked_grad=True).sin(), matrix, raise_exception=False
    )


def test_gradgradcheck_finds_a_wrong_second_derivative():
    def backward(ctx, u):
        return u * ctx.saved_tensors[0].detach().cos()

    f = function(lambda ctx, x: ctx.save_for_backward(x) or x.sin(), backward)
    assert gradcheck(f, normal(4))
    assert gradgradcheck(f, normal(4), raise_exception=False) is False
    assert gradgradcheck(sine(), normal(4), normal(4, seed=1))
    assert gradgradcheck(sine(), normal(4, 2), gen_non_contig_grad_outputs=True)


def test_misuse_raises_what_the_original_raises():
    with pytest.raises(ValueError, match="at least one input tensor to require gradient"):
        gradcheck(torch.sin, torch.ones(2))
    with pytest.raises(AssertionError, match="check_forward_ad"):
        gradcheck(torch.sin, normal(2), check_batched_forward_grad=True)
    with pytest.raises(AssertionError, match="check_rev_over_rev"):
        gradgradcheck(torch.sin, normal(2), check_rev_over_rev=False, check_fwd_over_rev=True)
