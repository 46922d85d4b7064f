"""check_ops on PyTorch: what is recorded, how it is replayed, and that neither changes anything."""

import json
import pickle
import subprocess
import sys
from dataclasses import dataclass

import pytest

torch = pytest.importorskip("torch")

import torch_layers  # noqa: E402
from cases import language_model  # noqa: E402
from torch import nn  # noqa: E402
from torch.autograd import Function, forward_ad  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_layers import function, normal  # noqa: E402

import gradcheck_ext as gx  # noqa: E402


class Sine(Function):
    @staticmethod
    def forward(ctx, x, factor=1):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.sin()

    @staticmethod
    def backward(ctx, upstream):
        return ctx.factor * upstream * ctx.saved_tensors[0].cos(), None


class Round(Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, upstream: upstream)


sine = Sine.apply  # bound before any recording


@torch.library.custom_op("tests::scaled_sines", mutates_args=())
def scaled_sines(xs: list[torch.Tensor], *, factor: float) -> torch.Tensor:
    return sum(x.sin() for x in xs)


def _keep(ctx, inputs, keyword_only_inputs, output):
    ctx.xs, ctx.factor = inputs[0], keyword_only_inputs["factor"]


scaled_sines.register_autograd(
    lambda ctx, u: [ctx.factor * u * x.cos() for x in ctx.xs], setup_context=_keep
)


class Layer(nn.Module):
    def __init__(self, factor=1):
        super().__init__()
        self.linear, self.factor = nn.Linear(6, 6), factor

    def forward(self, x):
        return sine(self.linear(x), self.factor)


X = torch.randn(5, 6, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()  # it compiles one function only so many times


def verdicts(report):
    return [(op.name, op.report.status) for op in report.ops]


@pytest.mark.parametrize("precision", language_model.PRECISIONS)
def test_every_fault_of_an_op_is_traced(precision):
    model, loss = language_model.make(precision)
    report = gx.check_ops(loss, model)
    assert report and len(report.ops) == 5 and report.calls_left_out == 16
    assert report.evaluations <= 60
    for fault, (op, module) in language_model.FAULTS.items():
        if op:
            model, loss = language_model.make(precision, fault)
            report = gx.check_ops(loss, model)
            first = report.ops[0]
            assert (report.status, first.name, first.module) == ("fail", op, module)
            assert all(one.report for one in report.ops[1:])


def test_the_report_leads_with_the_op_its_line_and_its_module():
    model = nn.Sequential(Layer(), Layer(1.01), Layer())
    report = gx.check_ops(model, X)
    line = Sine.backward.__code__.co_firstlineno
    assert report.ops[0].source == f"{__file__}:{line}"
    assert str(report).startswith(f"FAIL: Sine.backward, test_check_ops_torch.py:{line}, in 1: ")
    assert report.findings[0].path == ("x",) and report.cause.kind == "scaled"
    assert [op.calls for op in report.ops] == [1, 2] and "left out 1 more" in str(report)
    data = json.loads(report.to_json())
    assert (data["ops"][0]["module"], data["calls_left_out"]) == ("1", 1)
    assert [op["report"]["status"] for op in data["ops"]] == ["fail", "pass"]
    assert pickle.loads(pickle.dumps(report)) == report


def test_names_stay_text_in_a_notebook():
    model = nn.Sequential()
    model.add_module("<script>", Layer(2))
    html = gx.check_ops(model, X)._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html and "Sine.backward" in html


def test_without_an_op_it_does_not_pass():
    model = nn.Sequential(nn.Linear(6, 6), nn.ReLU())
    model.register_full_backward_hook(lambda *_: None)  # PyTorch's own Function
    report = gx.check_ops(model, normal(5, 6, dtype=torch.float32))
    assert report.status == "inconclusive" and "no hand-written" in report.reason
    with torch.no_grad():
        assert gx.check_ops(Layer(), X).status == "inconclusive"


def test_cost_follows_the_kinds_of_call_and_not_the_depth():
    shallow, deep = (gx.check_ops(nn.Sequential(*[Layer()] * depth), X) for depth in (2, 50))
    assert deep.evaluations == shallow.evaluations and deep.calls_left_out == 49


def test_every_call_finds_a_fault_that_depends_on_the_values():
    op = function(
        lambda ctx, x: ctx.save_for_backward(x) or x * x,
        lambda ctx, u: 2 * u * ctx.saved_tensors[0].clamp(-9, 9),
    )

    def f(x):
        return op(x) + op(100 * x)

    assert gx.check_ops(f, normal(9))
    assert gx.check_ops(f, normal(9), every_call=True).status == "fail"


@dataclass
class Settings:
    factor: float


class Holder:
    def __init__(self, factor):
        self.factor = factor


@pytest.mark.parametrize(
    ("wrap", "read"),
    [
        (lambda factor: lambda: factor, lambda one: one()),
        (Settings, lambda one: one.factor),
        (Holder, lambda one: one.factor),
        (lambda factor: {"a": [factor]}, lambda one: one["a"][0]),
    ],
)
def test_calls_with_other_arguments_are_not_alike(wrap, read):
    def forward(ctx, x, other):
        ctx.factor = read(other)
        return 2 * x

    op, right, wrong = (
        function(forward, lambda ctx, u: (ctx.factor * u, None)),
        wrap(2.0),
        wrap(3.0),
    )
    report = gx.check_ops(lambda x: op(op(op(x, right), right), wrong), normal(4))
    assert [(one.report.status, one.calls) for one in report.ops] == [("fail", 1), ("pass", 2)]


def test_real_strides_flags_and_autocast():
    seen = set()

    def forward(ctx, a, b):
        seen.add((a.stride(), b.requires_grad, a.dtype, torch.is_autocast_enabled("cpu")))
        ctx.save_for_backward(b)
        return a * b

    op = function(forward, lambda ctx, u: (u * ctx.saved_tensors[0], None))

    def f(x):
        with torch.autocast("cpu", torch.bfloat16):
            return op(x[:, ::2], X[:, :3])

    assert gx.check_ops(f, normal(5, 6, dtype=torch.float32), widen=False)
    assert seen == {((6, 2), False, torch.float32, True)}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("spoil", "loss"),
    [
        (lambda u: u.clamp(-50, 50), lambda y: (300 * y).sum()),
        (lambda u: u * (u.stride(0) != 0), lambda y: y.sum()),
    ],
)
def test_a_fault_that_only_the_real_upstream_gradient_shows(spoil, loss, dtype):
    wrong, x = function(lambda ctx, x: 2 * x, lambda ctx, u: 2 * spoil(u)), normal(30, dtype=dtype)
    assert gx.check_ops(lambda: loss(wrong(x)))
    report = gx.check_ops(lambda: loss(wrong(x)).backward())
    assert report.status == "fail" and "real upstream" in str(report)
    assert gx.check_ops(lambda: loss(sine(x)).backward())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scale", [1, 1e-7, 0, float("inf")])
def test_an_upstream_gradient_that_cancels_underflows_or_overflows_is_no_fault(scale, dtype):
    softmax, x = language_model.Softmax.apply, normal(20, 30, dtype=dtype)
    assert gx.check_ops(lambda: (softmax(x, None).float().sum() * scale).backward())


@pytest.mark.parametrize("backward", [False, True])
def test_an_output_that_no_loss_uses_need_not_have_a_gradient(backward):
    op = function(lambda ctx, x: (2 * x, x.sin()), lambda ctx, u, _: 2 * u)

    def f(x, both):
        loss = op(x)[0].sum() + (op(x)[1].sum() if both else 0)
        return loss.backward() if backward else loss

    assert "left out: number 1" in str(report := gx.check_ops(f, normal(4), False)) and report
    assert gx.check_ops(f, normal(4), True).status == "fail"


def test_where_nothing_requires_grad_a_missing_gradient_may_be_meant():
    op = function(
        lambda ctx, x, mask: ctx.save_for_backward(mask) or x * mask,
        lambda ctx, u: (u * ctx.saved_tensors[0], None),
    )
    assert gx.check_ops(sine, X) and gx.check_ops(sine, X, 2).status == "fail"
    assert "no gradient for mask" in gx.check_ops(op, X, X.clone()).reason
    assert gx.check_ops(op, normal(5, 6), X)
    assert gx.check_ops(op, normal(5, 6), normal(5, 6, seed=1)).status == "fail"
    report = gx.check_ops(lambda x: sine(x) * Round.apply(X), normal(5, 6))
    assert report and "nothing differentiates them: Round" in str(report)


@pytest.mark.parametrize(
    "name", ["Round", "Round.backward", f"{__name__}.Round", Round, Round.apply]
)
def test_skip(name):
    def f(x):
        return sine(Round.apply(3 * x))

    assert gx.check_ops(f, normal(40)).status == "fail"
    assert verdicts(gx.check_ops(f, normal(40), skip=[name])) == [("Sine", "pass")]


def test_a_name_to_skip_that_matches_nothing_is_pointed_out():
    report = gx.check_ops(Round.apply, normal(40), skip="ound")
    assert report.status == "fail" and "skip names 'ound'" in str(report)


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (1.05, "fail")])
def test_a_custom_op(factor, status):
    report = gx.check_ops(
        lambda x: scaled_sines([x, 2 * x], factor=factor).sum().backward(), normal(7)
    )
    assert verdicts(report) == [("tests::scaled_sines", status)]
    assert report.ops[0].source.startswith(__file__)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward", [False, True])
def test_ops_inside_a_checkpoint(reentrant, backward):
    class Model(nn.ModuleList):
        def forward(self, x):
            for layer in self:
                x = checkpoint(layer, x, use_reentrant=reentrant)
            return x.sum().backward() if backward else x

    model = Model([Layer(), Layer(1.1), Layer()])
    report = gx.check_ops(model, normal(5, 6, dtype=torch.float32))
    assert [(op.module, op.report.status, op.calls) for op in report.ops[:1]] == [("1", "fail", 1)]
    assert len(report.ops) == 2 and report.calls_left_out == 1
    assert backward or all(one.grad is None for one in model.parameters())


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.1, "fail")])
def test_a_compiled_region_is_one_op(backend, factor, status):
    model = torch.compile(nn.Sequential(Layer(), Layer(factor)), backend=backend, fullgraph=True)
    report = gx.check_ops(lambda: sine(model(X)).sum().backward())
    assert sorted(verdicts(report)) == [("Sine", "pass"), ("torch.compile(Sequential)", status)]
    assert ("Inside it, Sine.backward" in str(report)) == (status == "fail")


def test_a_fault_of_the_compiler():
    from torch._dynamo.backends.common import aot_autograd

    def halving(graph, _):
        return lambda *args: [one / 2 for one in graph(*args)]

    backend = aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=halving)
    f = torch.compile(lambda x: x.sin() * x, backend=backend)
    assert gx.check_ops(f, normal(50, dtype=torch.bfloat16)).status == "fail"


def test_a_skipped_op_inside_a_compiled_region():
    f = torch.compile(lambda x: Round.apply(3 * x).sin(), backend="aot_eager")
    report = gx.check_ops(f, normal(50), skip=["Round"])
    assert report.status == "inconclusive" and "skipped" in report.reason


def test_a_compiled_training_step_is_no_op():
    step = torch.compile(lambda x: sine(x).sum().backward(), backend="eager")
    assert "backward pass of its own" in gx.check_ops(step, normal(5)).reason


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
def test_under_torch_func(factor, status):
    class Cube(Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x**3)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, u: factor * 3 * u * ctx.saved_tensors[0] ** 2)

    per_example = torch.func.vmap(torch.func.grad(lambda x: Cube.apply(x).sum()))
    assert verdicts(gx.check_ops(per_example, X)) == [("Cube", status)]


def test_an_op_that_cannot_be_replayed_does_not_stop_the_rest():
    tickets = iter([1])
    once = function(lambda ctx, x: x * [next(tickets)][0], lambda ctx, u: u)
    report = gx.check_ops(lambda x: sine(once(x)), normal(4))
    assert verdicts(report) == [("Custom", "inconclusive"), ("Sine", "pass")]
    assert "could not be replayed" in report.reason


@pytest.fixture
def process_group(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(not torch.distributed.is_available(), reason="PyTorch lacks distributed")
def test_an_op_that_calls_a_collective_is_not_replayed(process_group):
    done = []

    def reduced(x):
        torch.distributed.all_reduce(x := x.clone())
        return done.append(1) or x

    forward = function(lambda ctx, x: reduced(x), lambda ctx, u: u)
    backward = function(lambda ctx, x: x.clone(), lambda ctx, u: reduced(u))
    report = gx.check_ops(lambda x: sine(backward(forward(x))), normal(4))
    assert [op.report.status for op in report.ops] == ["inconclusive", "inconclusive", "pass"]
    assert "collective (allreduce)" in report.reason and done == [1]


RUNNING = torch.zeros(6)


def test_a_replay_changes_nothing():
    class Noisy(Function):
        calls = torch.zeros(())

        @staticmethod
        def forward(ctx, x, weight, mean):
            for state in (RUNNING, mean, Noisy.calls):
                state += 1
            ctx.mask, ctx.weight = torch.rand_like(x) > 0.5, weight
            return x * ctx.mask

        @staticmethod
        def backward(ctx, u):
            return u * ctx.mask, None, None

    mean = torch.zeros(6)
    RUNNING.zero_()
    torch.manual_seed(1)
    torch.rand_like(X)
    expected = torch.get_rng_state()
    torch.manual_seed(1)
    assert gx.check_ops(Noisy.apply, normal(5, 6, dtype=torch.float32), X, mean)
    assert RUNNING.eq(1).all() and mean.eq(1).all() and Noisy.calls == 1
    assert torch.equal(torch.get_rng_state(), expected)


def test_a_backward_pass_that_steps_its_weight_or_fills_main_grad():
    def forward(ctx, w):
        ctx.w = w
        return 2 * w

    def step(ctx, u):
        ctx.w.data -= 0.1 * u

    def fill(ctx, u):
        ctx.w.main_grad += 2 * u

    w = nn.Parameter(X.clone())
    w.main_grad = torch.zeros_like(X)
    for backward, words in ((step, "fused optimizer"), (fill, "main_grad")):
        assert words in gx.check_ops(function(forward, backward), w).reason
        assert torch.equal(w, X) and not w.main_grad.any()


def patches():
    dynamo = sys.modules["torch._dynamo.eval_frame"]
    return (
        "apply" in vars(torch.autograd.function._SingleLevelFunction),
        torch.autograd.function.custom_function_call,
        torch.autograd._engine_run_backward,
        nn.Module._call_impl,
        dynamo._maybe_set_eval_frame,
        list(sys.meta_path),
    )


@pytest.mark.parametrize("precision", language_model.PRECISIONS)
def test_a_recorded_step_is_bit_for_bit_an_unrecorded_one(precision):
    def trained(record):
        model, loss = language_model.make(precision)
        model.head = nn.Sequential(nn.Dropout(0.3), torch.compile(model.head, backend="aot_eager"))
        losses = []
        record(lambda: losses.append(loss(model)) or losses[0].backward())
        return [*losses, torch.get_rng_state(), *(one.grad for one in model.parameters())]

    plain, before = trained(lambda step: step()), patches()
    assert all(map(torch.equal, plain, trained(gx.check_ops)))
    assert patches() == before


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("compiled", [False, True])
def test_every_patch_is_gone_after_an_exception(error, compiled):
    def fail(x):
        sine(x)
        raise error

    f = torch.compile(fail, backend="eager")
    before = patches()
    with pytest.raises(error):
        gx.check_ops(f if compiled else fail, normal(3))
    assert patches() == before


def test_bad_arguments_raise_before_f_runs():
    for keywords in ({"rtol": 5}, {"seeed": 1}, {"order": 3}):
        with pytest.raises((TypeError, ValueError), match=next(iter(keywords))):
            gx.check_ops(pytest.fail, **keywords)
    with pytest.raises(TypeError, match="f is a Tensor"):
        gx.check_ops(X)


def test_progress_counts_the_calls():
    seen = []
    gx.check_ops(lambda x: sine(sine(x), 2), normal(4), progress=lambda *now: seen.append(now))
    assert sorted(set(seen)) == [(0, 2), (1, 2), (2, 2)]


def test_a_failure_is_saved_with_a_script_that_shows_it(tmp_path):
    pytest.importorskip("safetensors")
    x = normal(6, 8, dtype=torch.bfloat16)

    def f():
        sine(x[1:, ::2], 1.5).sum().backward()
        return scaled_sines([x[0].expand(3, 8), x[:3]], factor=2.0)

    report = gx.check_ops(f, seed=3)
    for op in report.ops:
        script = op.save(tmp_path)
        assert op.save(tmp_path) != script
        shown = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert shown.returncode == 1 and str(op.report).splitlines()[1] in shown.stdout, (
            shown.stderr
        )
    assert {one.suffix for one in tmp_path.iterdir()} == {".py", ".safetensors"}
    with pytest.raises(ValueError, match="not kept"):
        gx.check_ops(sine, x).ops[0].save(tmp_path)


def test_a_first_call_at_zeros_does_not_stand_for_the_later_ones():
    product = function(
        lambda ctx, x, state: ctx.save_for_backward(x, state) or x * state + x,
        lambda ctx, u: (u * (2 * ctx.saved_tensors[1] + 1), u * ctx.saved_tensors[0]),
    )

    def f(x, steps):
        state = torch.zeros_like(x).requires_grad_()
        for _ in range(steps):
            state = product(x, state)

    report = gx.check_ops(f, normal(9), 1)
    assert report and "All entries of state are equal" in str(report)
    assert [(op.report.status, op.calls) for op in gx.check_ops(f, normal(9), 4).ops] == [
        ("fail", 3),
        ("pass", 1),
    ]


@pytest.mark.parametrize("takes_weights", [False, True])
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
def test_an_op_answers_for_the_weights_of_a_module_that_it_is_handed(takes_weights, factor, status):
    def forward(ctx, layer, x, *weights):
        ctx.layer, ctx.x = layer, x
        return layer(x)

    def backward(ctx, u):
        with torch.enable_grad():
            y = ctx.layer(x := ctx.x.detach().requires_grad_())
        if takes_weights:
            dx, *rest = torch.autograd.grad(y, (x, *ctx.layer.parameters()), u)
            return None, dx, *(factor * one for one in rest)
        y.backward(factor * u)
        return None, x.grad / factor

    layer, x = nn.Linear(6, 3), normal(5, 6, dtype=torch.float32)
    weights = list(layer.parameters()) * takes_weights
    assert gx.check_ops(function(forward, backward), layer, x, *weights).status == status
    assert layer.weight.grad is None


def test_a_gradient_that_is_added_to_grad_directly():
    def forward(ctx, w):
        ctx.w = w
        return 2 * w

    def backward(ctx, u):
        ctx.w.grad = 2 * u + (0 if ctx.w.grad is None else ctx.w.grad)

    assert gx.check_ops(function(forward, backward), nn.Parameter(X.clone()))


def test_a_kernel_may_write_its_gradient_over_its_input():
    def forward(ctx, x):
        ctx.x = x
        return x.sin()

    op = function(forward, lambda ctx, u: ctx.x.data.cos_().mul_(u))
    assert gx.check_ops(lambda x: op(2 * x).square().sum().backward(), normal(9))


def test_the_second_derivative_is_checked_where_it_is_used():
    def forward(ctx, x):
        ctx.y = x.tanh()
        return ctx.y.clone()

    def step(op, x, w, penalty):
        (slope,) = torch.autograd.grad(op(x @ w).sum(), x, create_graph=True)
        (slope.square().sum() if penalty else w.sum()).backward()

    once, x, w = function(forward, lambda ctx, u: u * (1 - ctx.y**2)), normal(3, 4), normal(4, 4)
    assert gx.check_ops(step, once, x, w, False) and gx.check_ops(step, sine, x, w, True)
    assert "second derivative" in str(gx.check_ops(step, once, x, w, True))


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
def test_forward_mode(factor, status):
    def f(x):
        with forward_ad.dual_level():
            torch_layers.sine(jvp_factor=factor)(forward_ad.make_dual(x, x))

    assert [(op.rule, op.report.status) for op in gx.check_ops(f, X).ops] == [("jvp", status)]


def test_state_that_calls_share():
    def forward(ctx, x, workspace):
        ctx.slope = torch.cos(x, out=workspace)
        return x.sin()

    op, shared = function(forward, lambda ctx, u: (u * ctx.slope, None)), torch.randn(9).double()
    assert gx.check_ops(lambda x: op(op(x, shared), shared.clone()).sum().backward(), normal(9))
    report = gx.check_ops(lambda x: op(op(x, shared), shared).sum().backward(), normal(9))
    assert report.status == "fail" and "really returned" in str(report)


def test_layers_that_hand_their_activations_back_to_each_other():
    state = {}

    def forward(ctx, x, is_last):
        state.update({"y": x.sinh()} if is_last else {})
        return x.sinh()

    def backward(ctx, u):
        state["y"] = state["y"].asinh()
        return u * state["y"].cosh(), None

    op = function(forward, backward)
    report = gx.check_ops(lambda x: op(op(x / 3, False), True).sum().backward(), normal(9))
    assert report.status == "inconclusive" and "other calls" in report.reason


@pytest.mark.parametrize("padding", [None, 0])
def test_a_region_is_compiled_again_only_to_switch_off_padding(padding):
    graphs, table = [], nn.Embedding(9, 4, padding_idx=padding)

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def lookup(ids):
        return table(ids).sin()

    assert gx.check_ops(lookup, torch.tensor([0, 3, 3]))
    assert len(graphs) == (1 if padding is None else 2)
