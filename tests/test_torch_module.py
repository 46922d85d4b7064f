"""check_module."""

import copy
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_layers import function  # noqa: E402

from gradcheck_ext.torch import check_module  # noqa: E402

IDS = torch.tensor([3, 0, 7, 3, 3, 11, 0, 5])
BATCH = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class LanguageModel(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.embedding = nn.Embedding(40, 8, **options)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
        self.head = nn.Linear(8, 40, bias=False)
        self.head.weight = self.embedding.weight

    def loss(self):
        return functional.cross_entropy(self.head(self.block(self.embedding(IDS))), IDS.roll(-1))


def network():
    layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.3), nn.Linear(6, 1)
    return nn.Sequential(*layers)


def mean_square(module):
    return module(BATCH).square().mean()


def test_a_transformer_with_dropout_passes_and_tied_weights_count_once():
    model = LanguageModel()
    report = check_module(model, LanguageModel.loss)
    assert report
    assert report.coverage.examined == sum(one.numel() for one in model.parameters())
    assert report.evaluations <= 100


def test_a_zeroed_row_is_named():
    model = LanguageModel()
    model.head.weight.register_hook(lambda g: g.index_fill(0, torch.tensor(7), 0))
    report = check_module(model, LanguageModel.loss)
    assert {(one.path, one.index[0]) for one in report.findings} == {(("embedding.weight",), 7)}


def snapshot(module):
    return {
        "values": {name: one.tolist() for name, one in module.state_dict().items()},
        "buffers": [id(one) for one in module.buffers()],
        "grads": [
            one.grad is None or (id(one.grad), one.grad.tolist()) for one in module.parameters()
        ],
        "modes": [one.training for one in module.modules()],
        "random": (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]),
    }


@pytest.mark.parametrize("way_out", [None, KeyboardInterrupt, MemoryError])
def test_everything_is_as_it_was(way_out):
    module, calls = network(), []
    module.register_buffer("steps", torch.zeros(()))
    module[0](BATCH).sum().backward()
    module[3].eval()

    def loss(module):
        module.train()
        module.steps = module.steps + 1
        value = mean_square(module) * (1 + random.random() + np.random.rand()) * module.steps
        calls.append(1)
        if way_out and len(calls) == 3:
            raise way_out
        return value

    before = snapshot(module)
    if way_out:
        with pytest.raises(way_out):
            check_module(module, loss)
    else:
        assert check_module(module, loss).evaluations == len(calls)
    assert snapshot(module) == before


@pytest.mark.parametrize(
    "options",
    [{"padding_idx": 0}, {"scale_grad_by_freq": True}, {"max_norm": 1.0}, {"sparse": True}],
)
def test_gradients_that_are_altered_on_purpose(options):
    model = LanguageModel(**options)
    before = snapshot(model), repr(model)
    assert check_module(model, LanguageModel.loss)
    assert (snapshot(model), repr(model)) == before
    model.head.weight.register_hook(lambda gradient: 2 * gradient)
    assert check_module(model, LanguageModel.loss).status == "fail"


def test_padding_in_a_functional_lookup():
    table = nn.Embedding(12, 3)
    assert check_module(table, lambda m: functional.embedding(IDS, m.weight, 3).sin().sum())


def test_the_padding_row_of_a_hand_written_lookup_is_left_out():
    def backward(ctx, u):
        return torch.zeros(12, 3).index_add(0, IDS, u).index_fill(0, torch.tensor(0), 0)

    class Table(nn.Embedding):
        def forward(self):
            return function(lambda ctx, weight: weight[IDS], backward)(self.weight)

    report = check_module(Table(12, 3, padding_idx=0), lambda m: m().sin().sum())
    assert report
    assert (report.coverage.examined, report.coverage.total) == (33, 36)


@pytest.mark.parametrize("wrap", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_normalisation(wrap):
    assert check_module(wrap(nn.Linear(4, 4)), mean_square)


def test_frozen_parameters_are_left_out():
    module = network()
    module[0].requires_grad_(False)
    report = check_module(module, mean_square)
    assert report
    assert [one.path[0] for one in report.arrays] == ["1.weight", "1.bias", "4.weight", "4.bias"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("outside", [False, True])
def test_autocast(dtype, outside):
    def loss(module):
        with torch.autocast("cpu", dtype):
            return module(BATCH).float().square().mean()

    module = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
    with torch.autocast("cpu", dtype, enabled=outside):
        before = loss(copy.deepcopy(module))
        assert check_module(module, loss)
        assert loss(module) == before
        module[0].weight.register_hook(torch.neg)
        assert check_module(module, loss).findings[0].path == ("0.weight",)


def test_lazy_modules():
    module = nn.Sequential(nn.LazyLinear(5), nn.LazyBatchNorm1d(), nn.Tanh(), nn.LazyLinear(1))
    state = torch.get_rng_state()
    assert check_module(module, mean_square)
    assert module[1].num_batches_tracked == 0
    assert not module[1].running_mean.any()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    def loss(module):
        return checkpoint(module[1:], module[0](BATCH), use_reentrant=reentrant).square().mean()

    module = network()
    module[4].bias.register_post_accumulate_grad_hook(lambda bias: pytest.fail("it took a step"))
    before = snapshot(module)
    assert check_module(module, loss)
    assert check_module(module, loss, wrt="4")
    assert snapshot(module) == before
    module[4].weight.register_hook(torch.neg)
    assert check_module(module, loss).findings[0].path == ("4.weight",)


def test_keywords_go_by_parameter_name():
    model = LanguageModel()
    report = check_module(
        model, LanguageModel.loss, wrt=["head", "block.norm1"], rows={"head.weight": [3, 7]}
    )
    assert report
    assert report.coverage.examined == 2 * 8 + 8 + 8


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module():
    module = torch.jit.script(nn.Sequential(nn.Embedding(12, 4, padding_idx=0), network()))
    assert check_module(module, lambda m: m(IDS).square().mean())


def test_other_processes_never_see_a_perturbation():
    module = nn.Linear(4, 20_000).share_memory()
    shared, before = module.weight.detach(), module.weight.detach().clone()

    def loss(module):
        assert torch.equal(shared, before)
        return module(BATCH)

    assert check_module(module, loss)
    assert module.weight.data_ptr() == shared.data_ptr()


def test_a_buffer_that_grows_as_a_cache():
    class Rotary(nn.Linear):
        cached = 0

        def forward(self, x):
            if len(x) > self.cached:
                self.cached = len(x)
                self.register_buffer("cosines", torch.arange(len(x)).cos()[:, None])
            return super().forward(x) * self.cosines

    module = Rotary(4, 2)
    assert check_module(module, mean_square)
    assert (module.cached, list(module.buffers())) == (0, [])


def test_examples():
    assert check_module(nn.LazyLinear(2), lambda m, row: m(row).sin().sum(), examples=iter(BATCH))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"module": torch.ones(2)}, "must be a torch.nn.Module"),
        ({"loss": torch.ones(())}, "must be a function"),
        ({"module": nn.Tanh()}, "no parameter that requires grad"),
        ({"wrt": "0.wieght"}, "wrt names '0.wieght'.*'0.weight'"),
        ({"wrt": []}, "wrt is empty"),
        ({"rows": [1]}, "dict of indices by parameter name"),
        ({"cols": {"nothing": [1]}}, "cols names 'nothing'"),
        ({"inplace": False}, "only be checked in place"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_module(**{"module": network(), "loss": mean_square, **arguments})


def test_a_model_that_is_compiled_whole():
    torch.compiler.reset()
    layers = nn.Sequential(nn.Embedding(20, 4, padding_idx=5), nn.Linear(4, 3))
    model = torch.compile(layers, backend="aot_eager", fullgraph=True)
    assert check_module(model, lambda model: model(IDS).tanh().sum())
