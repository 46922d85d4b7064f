"""check_module gives back all that a forward or a backward pass changes."""

import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from cases.interrupts import SUBJECTS, interrupt  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_layers import function  # noqa: E402

import gradcheck_ext as gx  # noqa: E402
from gradcheck_ext.torch import check_module, gradcheck  # noqa: E402

X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
IDS = torch.tensor([3, 17, 90_000])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def leaves_alone(model, loss, more=(), **keywords):
    """The report, once the model's tensors are seen to be the same objects with the same values."""

    def tensors():
        attributes = [v for m in model.modules() for v in vars(m).values() if torch.is_tensor(v)]
        return [*model.parameters(), *model.buffers(), *attributes, *more]

    before = [(one, one.data_ptr(), one._version, one.detach().clone()) for one in tensors()]
    report = check_module(model, loss, **keywords)
    for now, (one, address, version, values) in zip(tensors(), before, strict=True):
        assert now is one and (now.data_ptr(), now._version) == (address, version)
        assert torch.equal(now, values)
    return report


@pytest.mark.parametrize("width", [8, 100_000])
@pytest.mark.parametrize("frozen", [True, False])
def test_a_parameter_that_is_not_checked_and_that_forward_updates(width, frozen):
    model = nn.ModuleDict({"q": nn.Linear(8, 1), "k": nn.Linear(8, width)})
    model.k.requires_grad_(not frozen)

    def loss(m):
        y = (m.q(X) * m.k(X)[:, :1]).sum()
        m.k.weight.data.mul_(0.9)
        return y

    assert leaves_alone(model, loss, wrt="q")


@pytest.mark.parametrize("limit", [0.2, 9])
def test_a_forward_that_rebinds_a_weight(limit):
    def loss(m):
        m.weight.data = m.weight.data.clamp(-limit, limit)
        return m(X).tanh().sum()

    assert bool(leaves_alone(nn.Linear(8, 8), loss)) == (limit > 1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_weight_that_is_derived_in_forward():
    assert leaves_alone(nn.utils.weight_norm(nn.Linear(8, 8)), lambda m: m(X).tanh().sum())


def test_state_in_attributes_containers_and_plain_objects():
    model = nn.Linear(8, 8)
    model.scale, model.steps, model.history = torch.ones(()), 0, {"means": [torch.ones(8)]}
    model.average = SimpleNamespace(value=torch.ones(8))
    model.counts = torch.zeros(2).numpy()
    more = [model.history["means"][0], model.average.value]

    def loss(m):
        m.steps += 1
        m.counts += 1
        m.history["means"].append(m.history["means"][0].mul_(2))
        m.average.value = m.average.value.add_(1) * 2
        m.last = m(X) * m.scale.add_(1) * m.steps * sum(m.history["means"]) * m.average.value
        return m.last.sum()

    assert leaves_alone(model, loss, more)
    assert (model.steps, len(model.history["means"]), hasattr(model, "last")) == (0, 1, False)
    assert model.average.value is more[1] and not model.counts.any()


def test_a_view_of_a_weight_moves_with_it():
    model = nn.Linear(8, 8, bias=False)
    model.register_buffer("transposed", model.weight.detach().T)
    product = function(lambda ctx, weight: X @ model.transposed, lambda ctx, u: u.T @ X)
    assert leaves_alone(model, lambda m: product(m.weight).sin().sum())


def test_a_cache_keyed_on_the_version_is_never_stale():
    class Cached(nn.Linear):
        key = None

        def forward(self, x):
            if self.key != self.weight._version:
                self.key, self.cache = self.weight._version, self.weight.tanh()
            return x @ self.cache

    model = Cached(8, 8, bias=False)
    assert check_module(model, lambda m: m(X).sin().sum())
    assert model.key is None and not hasattr(model, "cache")


def stepping(table, step):
    """A lookup whose backward pass updates the table, and returns no gradient."""

    def backward(ctx, u):
        step(u)

    return function(lambda ctx, _: table.detach()[IDS], backward)


@pytest.mark.parametrize(
    "keywords", [{}, {"max_memory": 1_000_000}, {"rows": {"weight": [5]}}], ids=str
)
def test_a_backward_that_takes_the_optimizer_step(keywords):
    model = nn.Embedding(100_000, 8)
    lookup = stepping(model.weight, lambda u: model.weight.data.index_add_(0, IDS, -u / 20))
    report = leaves_alone(model, lambda m: lookup(m.weight).sin().sum(), **keywords)
    assert report.status == "inconclusive" and "changes weight itself" in report.reason


@pytest.mark.parametrize(
    "keywords", [{"max_memory": 1_000_000}, {"rows": {"weight": [3]}}], ids=str
)
def test_a_step_that_cannot_be_undone_is_an_error(keywords):
    model = nn.Embedding.from_pretrained(torch.ones(2**21 + 1, 8), freeze=False)
    lookup = stepping(model.weight, lambda u: model.weight.data.index_add_(0, IDS, -u / 20))
    assert leaves_alone(model, lambda m: lookup(m.weight).sum()).status == "inconclusive"
    with pytest.raises(RuntimeError, match=r"weight is too large .* stay changed"):
        check_module(model, lambda m: lookup(m.weight).sum(), **keywords)


@pytest.mark.parametrize("dense", [nn.Identity, lambda: nn.Linear(8, 1)])
def test_a_backward_that_steps_weights_kept_in_a_buffer(dense):
    model = nn.Sequential(dense())
    model.placeholder = nn.Parameter(torch.empty(0))
    model.register_buffer("table", torch.randn(100_000, 8))
    model.register_buffer("momentum", torch.zeros(100_000))

    def step(u):
        model.table.index_add_(0, IDS, -u / 20)
        model.momentum.index_fill_(0, IDS, 1)

    lookup = stepping(model.table, step)
    report = leaves_alone(model, lambda m: m(lookup(m.placeholder)).sin().sum())
    assert report.status == "inconclusive" and "no gradient to judge" in report.reason


def test_a_backward_that_calls_an_optimizer():
    model = nn.Embedding(100_000, 8)
    optimizer = torch.optim.Adam(model.parameters())

    def step(u):
        model.weight.grad = torch.zeros_like(model.weight).index_add_(0, IDS, u)
        optimizer.step()

    lookup = stepping(model.weight, step)
    assert leaves_alone(model, lambda m: lookup(m.weight).sin().sum()).status == "inconclusive"
    assert not optimizer.state and model.weight.grad is None


def test_statistics_that_the_backward_pass_keeps_are_no_step():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
    model.register_buffer("largest", torch.zeros(()))

    def log(gradient):
        model.largest.copy_(gradient.max())

    model[0].weight.register_hook(log)
    assert leaves_alone(model, lambda m: checkpoint(m, X, use_reentrant=False).sin().sum())


def sine_loss(module):
    return module(X).sin().sum()


def test_a_worker_draws_the_same_random_numbers():
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout())
    model[0].weight.register_hook(torch.neg)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        report = check_module(model, sine_loss, executor=process)
    assert report.status == "fail" and "executor was not used" not in str(report)


def test_threads_that_check_one_module_take_turns():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    before, alone = (
        [one.clone() for one in model.state_dict().values()],
        check_module(model, sine_loss),
    )
    with ThreadPoolExecutor(4) as threads:
        reports = list(threads.map(lambda _: check_module(model, sine_loss), range(8)))
    assert alone and reports == [alone] * 8
    assert all(map(torch.equal, before, model.state_dict().values()))


def test_threads_that_check_other_arrays_do_not_wait():
    both = threading.Barrier(2, timeout=30)

    def check(x):
        met = []
        return gx.check(lambda x: met.append(met or both.wait()) or x.sin(), x, inplace=True)

    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(check, X.double().chunk(2)))


@pytest.mark.parametrize("name", SUBJECTS)
def test_real_signals_at_random_moments_change_nothing(name):
    is_jax = name in ("check_ops, JAX", "check_grads") and pytest.importorskip("jax")
    changed, lost = interrupt(name, signals=100)
    assert changed == 0 and (lost == 0 or is_jax)  # Python drops one in a callback of JAX's caches


@pytest.mark.parametrize("inplace", [False, True])
def test_storage_can_still_be_resized(inplace):
    x, out = torch.randn(5, dtype=torch.float64), torch.empty(5, dtype=torch.float64)
    assert gx.check(lambda x: out.copy_(x.sin()), x, vjp=lambda x, u: u * x.cos(), inplace=inplace)
    assert x.untyped_storage().resizable() and out.untyped_storage().resizable()


def test_memory_that_the_engine_writes_to_cannot_be_freed_under_it():
    x = torch.randn(100_000, dtype=torch.float64)
    before = x.clone()
    with pytest.raises(RuntimeError, match="not resizable"):
        gx.check(lambda x: x.untyped_storage().resize_(0), x, inplace=True)
    assert torch.equal(x, before) and x.untyped_storage().resizable()


def test_a_buffer_that_forward_resizes():
    model = nn.Linear(8, 3)
    model.least = nn.Buffer(torch.empty(0))

    def loss(model):
        model.least.resize_(8).copy_(X.amin(0))
        return model(X).sin()

    assert leaves_alone(model, loss)
    assert model.least.shape == (0,)
    loss(model)


class Layers:
    def __init__(self):
        self.layers = [SimpleNamespace(keys=None)]


class Slotted:
    __slots__ = ("count", "total")

    def __init__(self):
        self.count, self.total = 1, torch.ones(())


def test_objects_that_start_empty_or_have_slots():
    model = nn.Linear(8, 3)
    model.cache, model.tally = Layers(), Slotted()

    def loss(model):
        layer = model.cache.layers[0]
        layer.keys = model(X) if layer.keys is None else torch.cat([layer.keys, model(X)])
        model.tally.count += 1
        return layer.keys.sin().sum() * model.tally.total.add_(1).item() * model.tally.count

    assert leaves_alone(model, loss, [model.tally.total])
    assert model.cache.layers[0].keys is None and model.tally.count == 1


def test_an_object_that_other_threads_use_is_not_set_back():
    model = nn.Linear(8, 3)
    model.log = SimpleNamespace(lock=threading.Lock(), lines=[])
    report = check_module(model, lambda model: model.log.lines.append(1) or model(X).sin())
    assert report and len(model.log.lines) == report.evaluations


def test_a_cache_that_joins_the_graph_a_sparse_buffer_and_a_new_hook():
    model = nn.Linear(8, 3)
    model.cache, model.mix = torch.zeros(4, 3), nn.Buffer(torch.eye(4).to_sparse())

    def loss(model):
        model.weight.register_hook(lambda gradient: gradient)
        model.cache[:] = model(X)
        return model.mix.mul_(0.5).to_dense() @ model.cache.sin()

    assert check_module(model, loss)
    assert model.cache.grad_fn is None and not model.cache.any()
    assert torch.equal(model.mix.to_dense(), torch.eye(4)) and not model.weight._backward_hooks


def test_a_backward_pass_inside_another_fills_no_grad_of_the_callers():
    layer = nn.Linear(8, 3)
    layer.bias.grad = before = torch.ones(3)
    assert gx.check(lambda x: checkpoint(layer, x, use_reentrant=True), X)
    assert layer.weight.grad is None and layer.bias.grad is before and before.eq(1).all()


def test_an_attribute_of_x_that_the_backward_pass_fills():
    class Sin(torch.autograd.Function):
        @staticmethod
        def forward(ctx, w):
            ctx.w = w
            return w.sin()

        @staticmethod
        def backward(ctx, u):
            ctx.w.main_grad.add_(u * ctx.w.cos())
            return u * ctx.w.cos()

    w = nn.Parameter(torch.randn(4, dtype=torch.float64))
    w.main_grad = torch.zeros(4)
    assert gx.check(Sin.apply, w) and not w.main_grad.any()


def test_the_drop_in_when_func_rebinds_its_input():
    w = nn.Parameter(torch.randn(3, 8, dtype=torch.float64))

    def f(w):
        w.data = w.data.clamp(-9, 9)
        return (X.double() @ w.T).tanh()

    assert gradcheck(f, (w,))
