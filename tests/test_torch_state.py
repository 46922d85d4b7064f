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
from gradcheck_ext.torch import check_module  # noqa: E402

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
    assert report.status == "inconclusive" and "changes module.weight itself" in report.reason


@pytest.mark.parametrize(
    "keywords", [{"max_memory": 1_000_000}, {"rows": {"weight": [3]}}], ids=str
)
def test_a_step_that_cannot_be_undone_is_an_error(keywords):
    model = nn.Embedding.from_pretrained(torch.ones(2**21 + 1, 8), freeze=False)
    lookup = stepping(model.weight, lambda u: model.weight.data.index_add_(0, IDS, -u / 20))
    assert leaves_alone(model, lambda m: lookup(m.weight).sum()).status == "inconclusive"
    with pytest.raises(RuntimeError, match=r"module\.weight is too large .* stay changed"):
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
    assert interrupt(name, signals=100) == (0, 0)
