"""Measuring in a wider type, on PyTorch."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gradcheck_ext as gx

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from gradcheck_ext.torch import check_module, gradcheck, gradgradcheck  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:This gradient is accepted only")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def x(request, seed):
    return torch.randn(6, 8).to(request.param)


class Scaled(torch.autograd.Function):
    """The identity, with a gradient that is `factor` times too large."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x, factor):
        return x.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]

    @staticmethod
    def backward(ctx, u):
        return u * ctx.factor, None

    @staticmethod
    def jvp(ctx, v, _):
        return v * ctx.factor


def is_widened(report):
    return "measured in float64" in report.method


def assert_sharp(check):
    """`check(factor)` passes soon, and finds in float64 a factor that is off by 2%."""
    right, wrong = check(1.0), check(1.02)
    assert right and right.evaluations <= 40, right
    assert wrong.status == "fail" and is_widened(wrong), wrong


class Product(torch.autograd.Function):
    """As a fused kernel is written: with buffers, casts and a type of its own."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        ctx.dtype = x.dtype
        return torch.mm(x.float(), w.float(), out=torch.empty(6, 8, dtype=torch.float32))

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, u):
        return (u @ ctx.saved_tensors[1].float().T).to(ctx.dtype), None


class Tagged(torch.Tensor):
    pass


def under_autocast(x, w):
    with torch.autocast("cpu", torch.bfloat16):
        return (x @ w).tanh()


def filling_a_buffer(x, w):
    out = torch.zeros(6, 8)
    out[:3] = (x @ w)[:3]
    out.narrow(0, 3, 3).add_(x[3:].sin())
    return out


def seeded(draw):
    def f(x, w):
        torch.manual_seed(1)
        return (x * draw(x)).sin()

    return f


FUNCTIONS = {
    "closure": lambda x, w: (x @ w).tanh(),
    "keywords": lambda x, w: torch.cat(tensors=[functional.linear(x, weight=w), w]).tanh(),
    "casts": lambda x, w: (x.float().softmax(-1, dtype=torch.float32).bfloat16() * 3).half(),
    "casts by example": lambda x, w: x.double().sin().type_as(w) @ w.to(x),
    "casts by name": lambda x, w: x.sin().type("torch.BFloat16Tensor") * 3,
    "casts by class": lambda x, w: x.sin().type(torch.BFloat16Tensor) * 3,
    "autocast": under_autocast,
    "function": Product.apply,
    "buffer": filling_a_buffer,
    "mask": lambda x, w: x.masked_fill(w[:6] > 1, torch.finfo(x.dtype).min).softmax(-1),
    "numpy": lambda x, w: x.sin() * torch.from_numpy(np.ones(8, np.float32)),
    "sparse": lambda x, w: torch.sparse.mm(w.float().to_sparse(), x.float().T).tanh(),
    "checkpoint": lambda x, w: checkpoint(under_autocast, x, w, use_reentrant=False),
    "reentrant checkpoint": lambda x, w: checkpoint(under_autocast, x, w, use_reentrant=True),
    "compiled": torch.compile(lambda x, w: (x @ w).tanh(), backend="aot_eager"),
    "vmap": lambda x, w: torch.vmap(lambda row: Scaled.apply(row @ w, 1).tanh())(x),
    "inner grad": lambda x, w: torch.func.grad(lambda x: (x @ w).sin().sum())(x),
    "subclass": lambda x, w: (x.as_subclass(Tagged) @ w.as_subclass(Tagged)).tanh(),
    "fft": lambda x, w: torch.fft.rfft(x.float()) * 2,
    "attention": lambda x, w: functional.scaled_dot_product_attention(x[None], w[None], w[None]),
    "dropout": seeded(lambda x: functional.dropout(x, 0.3)),
    "randn": seeded(lambda x: torch.randn(6, 8) + torch.rand_like(x)),
    "randn in a type": seeded(lambda x: torch.randn(6, 8, dtype=torch.float32)),
    "in-place draws": seeded(lambda x: torch.empty_like(x).uniform_() + torch.empty(8).normal_()),
    "bernoulli": seeded(lambda x: torch.bernoulli(torch.full_like(x, 0.5))),
    "gumbel": seeded(lambda x: functional.gumbel_softmax(x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_widening_reaches(x, name):
    w = (torch.randn(8, 8) / 2).to(x.dtype)
    assert_sharp(lambda factor: gx.check(lambda x: FUNCTIONS[name](Scaled.apply(x, factor), w), x))


@pytest.mark.parametrize(
    "options", [{"order": 2}, {"inplace": True}, {"rows": [1, 2]}, {"examples": [1, 2]}], ids=str
)
def test_options(x, options):
    def f(factor, x, example=1):
        return (Scaled.apply(x, factor) * example).sin().sum()

    assert_sharp(lambda factor: gx.check(partial(f, factor), x, **options))


def test_explicit_claims_and_complex_numbers(x):
    w, z = torch.randn(8, 8).to(x.dtype), torch.randn(5, dtype=torch.complex64)
    assert_sharp(lambda factor: gx.check(lambda x: x @ w, x, vjp=lambda _, u: factor * u @ w.T))
    assert_sharp(lambda factor: gx.check(lambda a: (Scaled.apply(a, factor) * z).sin(), z.flip(0)))
    assert gx.check(lambda x: x @ w, x, jvp=lambda _, v: v @ w)
    assert gx.check(lambda x: x @ w, x, jvp=lambda _, v: 1.5 * v @ w).status == "fail"


def test_a_claim_that_runs_autograd_on_a_closure(x):
    w = nn.Parameter(x.clone())

    def grad(factor, _):
        w.grad = None
        w.sin().sum().backward()
        return factor * w.grad

    assert_sharp(
        lambda factor: gx.check(lambda _: w.sin().sum(), w, partial(grad, factor), inplace=True)
    )


def test_numpy_arrays_in_a_function_of_tensors(rng):
    x, layer = rng.normal(size=(6, 8)).astype(np.float32), nn.Linear(8, 8)

    def f(factor, x):
        tensor = torch.from_numpy(x).requires_grad_()
        loss = layer(tensor).tanh().sum()
        loss.backward()
        return loss.item(), factor * tensor.grad.numpy()

    assert_sharp(lambda factor: gx.check(partial(f, factor), x, True))


def test_a_cache_never_keeps_a_wide_tensor(x):
    cache = {}

    def f(x):
        if x.shape not in cache or cache[x.shape].dtype != x.dtype:
            cache[x.shape] = torch.arange(8).to(x.dtype)
        return x.sin() * cache[x.shape]

    assert gx.check(f, x)
    assert f(x).dtype == x.dtype


def test_state_outside_x_keeps_its_type():
    x, layer = torch.randn(8).bfloat16(), nn.Module()
    layer.register_buffer("mean", torch.zeros_like(x))
    state = {"total": torch.zeros_like(x)}

    def f(x):
        layer.mean = 0.9 * layer.mean + 0.1 * x.detach()
        state["total"] += x.detach()
        return x.sin()

    assert is_widened(gx.check(f, x))
    assert layer.mean.dtype == state["total"].dtype == x.dtype


def test_an_output_buffer_in_a_closure(x):
    out = torch.empty_like(x)

    def f(x):
        torch.sin(x.detach(), out=out)
        return out

    assert_sharp(lambda factor: gx.check(f, x, vjp=lambda x, u: factor * u * x.cos()))


def network(dtype):
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 8)).to(dtype)


def tied(model):
    model[3].weight = model[0].weight


def stored_view(model):
    view = model[3].weight.T
    model[3].forward = lambda x: x @ view + model[3].bias


def hooked(model):
    model[0].register_forward_hook(lambda _, x, y: 2 * y)
    model[3].register_full_backward_hook(lambda _, gradients, u: gradients)


ALTERATIONS = {
    "none": lambda model: None,
    "tied": tied,
    "hooks": hooked,
    "frozen": lambda model: model[3].requires_grad_(False),
    "float32 norm": lambda model: model[1].float(),
    "weight norm": lambda model: nn.utils.parametrizations.weight_norm(model[3]),
    "spectral norm": lambda model: nn.utils.parametrizations.spectral_norm(model[3]),
    "dropout": lambda model: model.append(nn.Dropout()),
    "compiled": lambda model: model.compile(backend="aot_eager"),
}


@pytest.mark.parametrize("name", ALTERATIONS)
def test_modules(x, name):
    def check(factor):
        model = network(x.dtype)
        ALTERATIONS[name](model)
        model[0].weight.register_hook(lambda gradient: factor * gradient)
        before = {key: value.clone() for key, value in model.state_dict().items()}
        report = check_module(model, lambda model: model(x).sin().sum())
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        assert all(one.grad is None for one in model.parameters())
        return report

    assert_sharp(check)


def scripted(model):
    model[3] = torch.jit.script(model[3])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("alter", [stored_view, scripted])
def test_a_module_that_cannot_be_widened_keeps_its_verdicts(alter):
    model, x = network(torch.float32), torch.randn(6, 8)
    alter(model)
    assert check_module(model, lambda model: model(x).sin().sum())
    model[0].weight.register_hook(lambda gradient: 2 * gradient)
    assert check_module(model, lambda model: model(x).sin().sum()).status == "fail"


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, partial(nn.Conv1d, kernel_size=3)])
def test_layers_that_compare_types(x, layer):
    model = layer(6 if isinstance(layer, partial) else 8, 4).to(x.dtype)
    assert_sharp(lambda factor: gx.check(lambda x: model(Scaled.apply(x, factor))[0], x))
    assert all(one.grad is None and one.dtype == x.dtype for one in model.parameters())


def test_ddp_still_syncs_afterwards(x, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        model, synced = nn.parallel.DistributedDataParallel(network(x.dtype)), []

        def sync(_, bucket):
            synced.append(bucket)
            (done := torch.futures.Future()).set_result(bucket.buffer())
            return done

        model.register_comm_hook(None, sync)
        assert check_module(model, lambda model: model(x).sin().sum())
        synced.clear()
        model(x).sum().backward()
        assert synced
    finally:
        torch.distributed.destroy_process_group()


def test_workers_widen_too(x):
    def check(factor):
        def loss(model):
            return Scaled.apply(model(x), factor).sin().sum()

        with ThreadPoolExecutor(2) as executor:
            return check_module(nn.Linear(8, 8).to(x.dtype), loss, executor=executor)

    assert_sharp(check)


def test_tf32_is_off_in_wide_calls_alone():
    seen = set()

    def f(x):
        seen.add((x.dtype == torch.float64, torch.backends.cuda.matmul.fp32_precision))
        torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
        return x.sin()

    torch.set_float32_matmul_precision("high")
    try:
        assert is_widened(gx.check(f, torch.randn(5).bfloat16()))
        assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {(False, "tf32"), (True, "ieee")}


def test_an_interrupt_in_a_wide_call_leaves_nothing_behind():
    x = torch.randn(5).bfloat16()

    def f(a):
        if a.dtype == torch.float64:
            raise KeyboardInterrupt
        return a.sin()

    with pytest.raises(KeyboardInterrupt):
        gx.check(f, x)
    assert Scaled.apply(x, 1).float().dtype == torch.float32


def test_a_kernel_that_takes_float32_at_most():
    def f(factor, x):
        assert x.dtype != torch.float64
        return Scaled.apply(x, factor).sin()

    x = torch.randn(50).bfloat16()
    assert "measured in float32" in gx.check(partial(f, 1), x).method
    assert gx.check(partial(f, 1.05), x).status == "fail"


def test_raw_pointers_never_get_wide_tensors(x):
    buffer = torch.zeros(2, *x.shape, dtype=x.dtype)  # an overrun lands in the second half
    address = buffer.data_ptr()

    def f(x):
        ctypes.memmove(address, x.data_ptr(), min(x.nbytes, buffer.nbytes))
        return x.sin()

    assert gx.check(f, x, vjp=lambda x, u: 2 * u * x.cos()).status == "fail"
    assert not buffer[1].any()


def test_bits_that_are_read_as_integers(x):
    integer = {2: torch.int16, 4: torch.int32}[x.itemsize]
    assert gx.check(lambda a: a.sin() * a.detach().view(integer).view(x.dtype).sign(), x)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_the_drop_ins(x, check):
    layer = nn.Linear(8, 8).to(x.dtype)

    def f(factor, x, weight):
        return Scaled.apply(layer(x), factor).sin()

    inputs = (x.requires_grad_(), layer.weight)
    assert check(partial(f, 1), inputs)
    assert not check(partial(f, 1.02), inputs, raise_exception=False)
    assert gradcheck(partial(f, 1), (x, layer.weight.detach()), check_forward_ad=True)
