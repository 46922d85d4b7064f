"""Tensors reach f as they are, whatever a kernel then does to them."""

import pytest

torch = pytest.importorskip("torch")

from torch_layers import function, normal  # noqa: E402

import gradcheck_ext as gx  # noqa: E402
from gradcheck_ext.torch import gradcheck, gradgradcheck  # noqa: E402


def saving(ctx, x):
    ctx.save_for_backward(x)
    return x.sin()


def keeps_its_gradient_in_its_input(ctx, x):
    """As fused losses do. A kernel's write raises no version counter."""
    y = (x * x).sum()
    ctx.gradient = x.data.mul_(2)
    return y


def spoils_what_it_saved(ctx, x):
    ctx.save_for_backward(x)
    return x.data.sin_().clone()


@pytest.mark.parametrize(
    ("f", "is_right"),
    [
        (function(keeps_its_gradient_in_its_input, lambda ctx, u: ctx.gradient * u), True),
        (function(spoils_what_it_saved, lambda ctx, u: u * ctx.saved_tensors[0].cos()), False),
    ],
    ids=["keeps", "spoils"],
)
def test_a_forward_pass_that_writes_to_its_input(f, is_right):
    x = normal(8)
    assert bool(gx.check(f, x)) == is_right
    assert gradcheck(f, (x,), raise_exception=False) == is_right
    assert bool(gx.check(lambda x, k: k * f(x).sum(), x, examples=[1, 2])) == is_right
    assert torch.equal(x, normal(8))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("overwrites", [False, True])
@pytest.mark.parametrize(
    "misread",
    [lambda x: x.as_strided(x.shape, (8, 1)), lambda x: x.as_strided(x.shape, x.stride(), 0)],
    ids=["strides", "offset"],
)
def test_a_backward_pass_that_misreads_a_slice_fails(dtype, overwrites, misread):
    sine = function(saving, lambda ctx, u: u * misread(*ctx.saved_tensors).cos())

    def f(x):
        return sine(x.mul_(1) if overwrites else x)

    x = normal(4, 16).detach().to(dtype).chunk(2, -1)[1]
    assert gx.check(f, x.contiguous())
    assert gx.check(f, x).status == "fail"


@pytest.mark.parametrize("overwrites", [False, True])
def test_a_subclass_keeps_its_attributes(overwrites):
    class Scaled(torch.nn.Parameter):
        pass

    x = Scaled(normal(5).detach())
    x.scale = 3.0
    assert gx.check(lambda x: (x.mul_(2) if overwrites else x).sin() * x.scale, x)


@pytest.mark.parametrize("inplace", [False, True])
def test_an_integer_tensor_is_given_back(inplace):
    x = {"w": normal(5), "ids": torch.arange(3)}
    assert gx.check(lambda x: x["w"][x["ids"].add_(1)].sin(), x, inplace=inplace)
    assert x["ids"].tolist() == [0, 1, 2]


def test_a_later_example_overwrites_a_tensor():
    def f(x, example):
        return (x.mul_(2) if example == 1 else x).sum() ** 2

    assert gx.check(f, normal(5), examples=[0, 1, 2])


def test_a_backward_pass_that_overwrites_its_upstream_gradient_gets_a_note():
    f = function(saving, lambda ctx, u: u.mul_(ctx.saved_tensors[0].cos()))
    report = gx.check(f, normal(6))
    assert report and "overwrites its upstream gradient" in str(report)
    assert gradcheck(f, (normal(6),))


@pytest.mark.parametrize("checker", [gradcheck, gradgradcheck])
def test_the_drop_in_checkers_give_back_every_input(checker):
    def norm(x, mean, variance):
        return torch.nn.functional.batch_norm(x, mean, variance, training=True)

    mean, variance = torch.zeros(3).double(), torch.ones(3).double()
    assert checker(norm, (normal(5, 3), mean, variance))
    assert not mean.any() and (variance == 1).all()


def test_a_cache_outside_a_module_is_never_stale():
    x, cache = normal(4), {}

    def f(_):
        return cache.setdefault(x._version, x.detach().sin()).sum()

    assert gx.check(f, x, x.detach().cos(), inplace=True)
    for _ in range(30):
        with torch.no_grad():
            x += 0.1
        assert f(x) == x.sin().sum()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("view", "misread"),
    [
        (lambda a: a[:12].unfold(0, 4, 2), lambda x: x.as_strided(x.shape, (4, 1))),
        (lambda a: a[:4].expand(5, 4), lambda x: x.as_strided(x.shape, (4, 1))),
        (lambda a: a.view(-1, 256)[3:], lambda x: x.as_strided(x.shape, x.stride(), 0)),
    ],
)
def test_overlaps_and_the_offset_of_a_large_view_reach_the_backward_pass(view, misread, dtype):
    x = view(normal(303 * 256, dtype=dtype).detach())
    right = function(saving, lambda ctx, u: u * ctx.saved_tensors[0].cos())
    wrong = function(saving, lambda ctx, u: u * misread(ctx.saved_tensors[0]).cos())
    assert gx.check(right, x)
    assert gx.check(wrong, x).status == "fail"


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.1, "fail")])
def test_an_op_that_marks_its_input_dirty(factor, status, dtype, inplace):
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x

    x = normal(6, 5, dtype=dtype)
    before = x.detach().clone()
    op = function(forward, lambda ctx, u: factor * u * ctx.saved_tensors[0])
    assert gx.check(op, x, inplace=inplace).status == status
    assert torch.equal(x, before)
