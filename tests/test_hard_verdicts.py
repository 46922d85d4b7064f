"""By default the verdict must be the right one. With widen=False it may also be inconclusive."""

import subprocess
import sys

import numpy as np
import pytest

import gradcheck_ext as gx

scipy = pytest.importorskip("scipy")
torch = pytest.importorskip("torch")

from gradcheck_ext.torch import check_module, gradcheck  # noqa: E402

nn, F = torch.nn, torch.nn.functional
f4 = np.float32


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.fixture(params=["default", "narrow"])
def verdict(request):
    """`verdict(expected, check, *args)` runs the check and holds it to that."""

    def hold(expected, check, *args, **keywords):
        narrow = request.param == "narrow"
        report = check(*args, **keywords, **({"widen": False} if narrow else {}))
        assert report.status in (expected, "inconclusive" if narrow else expected), str(report)

    return hold


def scaled(x, factor):
    """x, with its gradient multiplied."""
    return x.detach() + factor * (x - x.detach())


# Right gradients that are easily failed


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_a_stock_relu_network(verdict, dtype):
    for seed in range(20):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 10)).to(dtype)
        x, y = torch.randn(8, 16).to(dtype), torch.randint(10, (8,))
        verdict("pass", check_module, model, lambda m: F.cross_entropy(m(x), y))


@pytest.mark.parametrize(
    ("f", "scale", "shape"),
    [
        (lambda x: (x.clamp(-0.02, 0.02) + 1).sum(), 0.02, (3,)),
        (lambda x: x.topk(2).values.softmax(-1), 1, (16, 64)),
        (lambda x: x.sort().values, 1, (4000,)),
        (lambda x: x.frac(), 100, (50,)),
    ],
    ids=["clamp", "router", "sort", "staircase"],
)
@pytest.mark.parametrize("keywords", [{}, {"widen": False}], ids=["default", "narrow"])
def test_features_narrower_than_a_step_never_fail(keywords, f, scale, shape):
    for seed in range(10):
        torch.manual_seed(seed)
        report = gx.check(f, (scale * torch.randn(shape)).bfloat16(), **keywords)
        assert report.status != "fail", str(report)


def ode_objective(seed):
    p, start = np.random.default_rng(seed).uniform(0.5, 1.5, 3), np.array([1.0, 0.5, -0.5])

    def matrix(p):
        return np.array([[-p[0], p[1], 0], [-p[1], -0.1 * p[2], p[2]], [p[0], 0, -p[2]]])

    def f(p):
        return np.square(
            scipy.integrate.solve_ivp(lambda t, y: matrix(p) @ y, (0, 4), start).y[:, -1]
        ).sum()

    end = scipy.linalg.expm(4 * matrix(p)) @ start
    return (
        f,
        p,
        np.array(
            [
                2 * end @ scipy.linalg.expm_frechet(4 * matrix(p), 4 * matrix(e))[1] @ start
                for e in np.eye(3)
            ]
        ),
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_solver_at_its_default_tolerance(seed):
    f, p, exact = ode_objective(seed)
    report = gx.check(f, p, exact)
    assert report or (report.status == "inconclusive" and "rtol" in report.reason), str(report)
    assert gx.check(f, p, exact, rtol=0.05)
    assert gx.check(f, p, exact * [1.5, 1.5, 1]).status == "fail"


# Wrong gradients that are easily passed


@pytest.mark.parametrize("factor", [1.01, 1.05, 1.2, 0])
def test_many_small_jumps_hide_nothing_in_float64(factor):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        h, v, w = (
            rng.normal(size=(1024, 16)),
            rng.normal(size=(1024, 8)),
            0.3 * rng.normal(size=(16, 8)),
        )

        def f(w):
            z = h @ w
            return (z * v)[np.arange(1024), z.argmax(1)].sum()

        right = h.T @ (v * np.eye(8)[(h @ w).argmax(1)])
        report = gx.check(f, w, factor * right)
        assert gx.check(f, w, right) and not report, str(report)
        assert report.status == "fail" or factor == 1.01  # a solver could be 1% off
        assert report.cause is None or report.cause.kind != "isolated"


def test_a_distant_jump_excuses_no_error():
    torch.manual_seed(0)
    x = torch.randn(16, 8, dtype=torch.float64, requires_grad=True)

    def f(x):
        return scaled(x, 1.005).sin() * (x >= x.topk(2).values[:, -1:])

    assert not gx.check(f, x)
    assert not gx.check(f, x, policy=gx.Exhaustive())
    assert gx.check(f, x, rtol=1e-6).status == "fail"
    assert not gradcheck(f, (x,), raise_exception=False)


def test_zeros_in_x_excuse_no_error(verdict):
    x = np.concatenate([normal(0, 4000), np.zeros(200)]).astype(f4)
    verdict("fail", gx.check, lambda x: f4(1e5) + np.sin(x).sum(), x, f4(1.05) * np.cos(x))


@pytest.mark.parametrize("slope", [-1, -0.3, 1.5, 2])
def test_an_invalid_subgradient(slope):
    x = np.concatenate([normal(0, 20), np.zeros(20)])
    assert gx.check(lambda x: np.maximum(x, 0).sum(), x, np.where(x == 0, 0.5, x > 0))
    assert (
        gx.check(lambda x: np.maximum(x, 0).sum(), x, np.where(x == 0, slope, x > 0)).status
        == "fail"
    )


def test_ties_and_jumps_do_not_pass_any_claim():
    assert gx.check(np.max, np.zeros(5), np.full(5, 0.2))
    assert not gx.check(np.max, np.zeros(5), np.zeros(5))
    assert not gx.check(np.linalg.norm, np.zeros(9), np.ones(9))
    assert not gx.check(
        lambda x: (np.sign(x) + x).sum(), np.array([0.0, 1.0]), np.array([1e6, 1.0])
    )


@pytest.mark.parametrize("factor", [0, -1, 2])
@pytest.mark.parametrize("weight", [1e-4, 1e-6])
def test_a_faint_array_beside_a_strong_one(verdict, weight, factor):
    x = {"a": normal(0, 10).astype(f4), "b": normal(1, 1000).astype(f4)}

    def f(x):
        return np.sin(x["a"]).sum() + f4(weight) * np.sin(x["b"]).sum()

    verdict(
        "fail", gx.check, f, x, {"a": np.cos(x["a"]), "b": f4(factor * weight) * np.cos(x["b"])}
    )


def test_a_zero_claim_under_a_large_constant(verdict):
    x = normal(0, 1000).astype(f4)
    verdict("fail", gx.check, lambda x: 1 + f4(1e-5) * np.sin(x).mean(), x, 0 * x)


def test_a_halved_gradient_in_bfloat16(verdict):
    for seed in range(10):
        torch.manual_seed(seed)
        x, y = (0.1 * torch.randn(23, 9)).bfloat16(), torch.randint(9, (23,))
        verdict("fail", gx.check, lambda x: F.cross_entropy(scaled(x, 0.5).softmax(1), y), x)


def test_a_negated_bias_in_a_bfloat16_transformer(verdict):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(layer, nn.Linear(32, 50)).bfloat16()
    x, y = torch.randn(2, 16, 32).bfloat16(), torch.randint(50, (32,))

    def loss(m):
        return F.cross_entropy(m(x).flatten(0, 1).float(), y)

    verdict("pass", check_module, model, loss)
    layer.linear1.bias.register_hook(torch.neg)
    verdict("fail", check_module, model, loss)


def test_a_norm_without_its_mean_term():
    """Under an upstream gradient with a mean, as training sends, this is 100% off."""
    torch.manual_seed(0)

    def vjp(x, u):
        wide = torch.promote_types(x.dtype, torch.float32)
        h, u = F.layer_norm(x.to(wide), (256,)), u.to(wide)
        return (
            (u - h * (u * h).mean(-1, True)) / x.to(wide).std(-1, correction=0, keepdim=True)
        ).to(x.dtype)

    x = torch.randn(8, 256).bfloat16()
    for keywords in ({}, {"widen": False}):
        assert gx.check(lambda x: F.layer_norm(x, (256,)), x, vjp=vjp, **keywords).status == "fail"


def test_a_few_large_entries_hide_no_error_in_all_the_others():
    """Label smoothing is missing: the median entry is 20% off, and 300 times smaller than the rms."""
    torch.manual_seed(0)
    x, labels = torch.randn(4, 32000), torch.arange(4)

    def f(x):
        return F.cross_entropy(x, labels, label_smoothing=0.1, reduction="sum")

    wrong = x.softmax(-1) - 0.9 * F.one_hot(labels, 32000)
    assert gx.check(f, x, wrong - 0.1 / 32000)
    assert gx.check(f, x, wrong).status == "fail"


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_is_refused(value):
    with pytest.raises(ValueError, match="finite"):
        gx.check(lambda x: scaled(x, -7).sum() + value, torch.ones(8, dtype=torch.float64))


def test_what_was_not_measured_does_not_pass():
    assert not gx.check(np.sum, 1e-170 * np.arange(1.0, 6), np.full(5, -7.0))
    x = {"a": normal(0, 5000), "b": normal(1, 3)}
    report = gx.check(
        lambda x: x["a"].sum() + x["b"].sum(),
        x,
        {"a": np.ones(5000), "b": -np.ones(3)},
        policy=gx.Sample(5),
    )
    assert report.arrays[1].status != "pass"


# A wider type must hide nothing that is wrong in the real one


def test_native_code_is_never_handed_more_than_it_can_take():
    script = """
import ctypes, numpy as np, gradcheck_ext as gx
def f(x):
    work = np.empty(x.size, np.float32)
    ctypes.memmove(work.ctypes.data, x.ctypes.data, x.nbytes)
    return 1e4 + np.sin(work).sum()
x = np.random.default_rng(0).normal(size=1_000_000).astype(np.float32)
assert gx.check(f, x, np.cos(x)).status != "fail"
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0


def test_an_array_that_is_read_through_a_closure_too():
    x = normal(0, 5000).astype(f4)
    assert gx.check(
        lambda a: np.sin(a).sum() + np.square(x).sum(), x, np.cos(x) + 2 * x, inplace=True
    )


def test_a_fixed_half_precision_claim_with_flipped_kinks():
    for seed in range(10):
        torch.manual_seed(seed)
        net = nn.Sequential(
            *(m for _ in range(4) for m in (nn.Linear(64, 64), nn.ReLU()))
        ).bfloat16()
        x = torch.randn(16, 64).bfloat16().requires_grad_()
        (claim,) = torch.autograd.grad(net(x).float().sum(), x)
        assert gx.check(lambda x: net(x).float().sum(), x, claim).status != "fail"


def scaling_kernel(fault, only=None):
    """x * gain. Its faults are in the bfloat16 path alone, and with `only` it takes no other type."""

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            if only and x.dtype != only:
                raise TypeError(f"this kernel takes {only}")
            ctx.save_for_backward(x, gain)
            return x * gain

        @staticmethod
        def backward(ctx, u):
            (x, gain), half = ctx.saved_tensors, u.dtype == torch.bfloat16
            dx, rows = u * gain, u.double() * x
            dgain = sum(rows.bfloat16()) if half and fault == "summed in half" else rows.sum(0)
            dx *= 1.03 if half and fault == "factor" else 1
            dx[-1, -1] *= -1 if half and fault == "one entry" else 1
            return dx, dgain.to(gain.dtype)

    return lambda p: Scale.apply(*p)


def scaling_inputs():
    torch.manual_seed(0)
    return (1 + torch.rand(4096, 64)).bfloat16(), torch.full((64,), 2.0).bfloat16()


@pytest.mark.parametrize("fault", [None, "factor", "one entry", "summed in half"])
def test_a_fault_in_the_half_precision_path_alone(fault):
    def loss(p):
        return scaling_kernel(fault)(p).double().sum()

    report = gx.check(loss, scaling_inputs())
    assert report.status == ("fail" if fault else "pass"), str(report)
    assert fault != "summed in half" or report.cause.kind == "imprecise"


@pytest.mark.parametrize("fault", [None, "factor", "one entry", "summed in half"])
def test_a_kernel_of_one_type_against_a_reference(fault):
    def loss(p):
        return scaling_kernel(fault, only=torch.bfloat16)(p).double().sum()

    report = gx.check(loss, scaling_inputs(), reference=lambda p: (p[0] * p[1]).double().sum())
    assert report.status == ("fail" if fault else "pass"), str(report)


def test_a_buffer_that_f_assigns_keeps_its_type():
    module = nn.Module()
    module.register_buffer("mean", torch.zeros(16, dtype=torch.bfloat16))

    def f(x):
        module.mean = 0.9 * module.mean + 0.1 * x.detach().mean(0)
        return x.sin()

    report = gx.check(f, torch.linspace(-2, 2, 128).bfloat16().reshape(8, 16))
    assert report and "float64" in report.method
    assert module.mean.dtype == torch.bfloat16


def test_a_function_of_its_types_epsilon_is_not_widened():
    def f(x):
        return x.softmax(-1).clamp_min(torch.finfo(x.dtype).eps).log().mean()

    for seed in range(4):
        report = gx.check(f, torch.from_numpy(normal(seed, 16, 32)).half())
        assert report.status != "fail" and "the real type" in report.method


@pytest.mark.parametrize("factor", [1, 0, 0.5, -1])
def test_a_reference_whose_own_kinks_flip_excuses_nothing(factor):
    def reference(x):
        return F.max_pool1d(x * 1.1 + 3, 4)

    def kernel(x):
        return reference(scaled(x.float(), factor)).to(x.dtype)

    x = torch.from_numpy(normal(0, 16, 64)).bfloat16()
    report = gx.check(kernel, x, reference=reference)
    assert report.status == ("pass" if factor == 1 else "fail"), report
