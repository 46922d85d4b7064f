"""check_module on the step as it really runs: with lr= and backward=."""

import copy

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import gradcheck_ext as gx  # noqa: E402
from gradcheck_ext.torch import check_module  # noqa: E402

IDS = torch.arange(200) % 7


class FusedLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, handle, lr):
        ctx.table, ctx.lr = table, lr
        return table[IDS]

    @staticmethod
    def backward(ctx, upstream):
        ctx.table.data.index_add_(0, IDS, upstream, alpha=-ctx.lr)
        return None, None, None


class Fused(nn.Module):
    def __init__(self, lr, in_buffer=False, rows=30):
        super().__init__()
        torch.manual_seed(0)
        table = torch.randn(rows, 8)
        self.table = nn.Buffer(table) if in_buffer else nn.Parameter(table)
        self.head, self.norm, self.lr = nn.Linear(8, 3), nn.BatchNorm1d(8), lr

    def forward(self):
        return (
            self.head(self.norm(FusedLookup.apply(self.table, self.head.bias, self.lr)))
            .sin()
            .mean()
        )


def unchanged(model, loss, **options):
    before = copy.deepcopy(model.state_dict())
    report = check_module(model, loss, **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(one.grad is None for one in model.parameters())
    return report


@pytest.mark.parametrize("in_buffer", [False, True])
@pytest.mark.parametrize("lr", [0.1, 1e-5])
def test_a_table_that_steps_itself(lr, in_buffer):
    right = unchanged(Fused(lr, in_buffer), Fused.__call__, lr=lr)
    assert right and ("table",) in [one.path for one in right.arrays] and right.evaluations < 20
    assert unchanged(Fused(-lr, in_buffer), Fused.__call__, lr=lr).findings[0].path == ("table",)


def test_a_table_that_is_not_checked_is_put_back_after_each_step():
    assert unchanged(Fused(1.0, rows=200_000), Fused.__call__, lr=1.0, wrt="head")


def test_without_lr_the_reason_asks_for_it():
    assert "lr=" in unchanged(Fused(0.1), Fused.__call__).reason


def classifier(dropout=0.0):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Dropout(dropout), nn.Linear(9, 3))
    x, y = torch.randn(12, 5), torch.arange(12) % 3
    return model, lambda model, part=slice(None): nn.functional.cross_entropy(
        model(x[part]), y[part]
    )


OPTIMIZERS = {
    "pass": lambda weights: torch.optim.SGD(weights, 0.01),
    "fail": lambda weights: torch.optim.SGD(weights, 0.02),
    "adam": lambda weights: torch.optim.Adam(weights, 0.01),
    "adagrad": lambda weights: torch.optim.Adagrad(weights, 0.01),
    "decay": lambda weights: torch.optim.SGD(weights, 0.01, weight_decay=0.1),
    "momentum": lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9),
}


@pytest.mark.parametrize("way", ["hooks", "backward", "update"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name, way):
    model, loss = classifier()
    optimizers = {one: OPTIMIZERS[name]([one]) for one in model.parameters()}

    def step(weight):
        optimizers[weight].step()
        optimizers[weight].zero_grad()

    def train(_):
        loss(model).backward()
        for weight in model.parameters():
            step(weight)

    if name in ("momentum", "adagrad"):
        train(model)
    state = copy.deepcopy([one.state_dict()["state"] for one in optimizers.values()])
    for weight in model.parameters() if way == "hooks" else ():
        weight.register_post_accumulate_grad_hook(step)
    if way == "update":
        x = list(model.parameters())
        report = gx.check(lambda _: loss(model), x, update=train, lr=0.01, inplace=True)
    else:
        report = unchanged(model, loss, lr=0.01, backward=train if way == "backward" else None)
    assert report.status == name or (name not in ("pass", "fail") and "plain SGD" in report.reason)
    torch.testing.assert_close([one.state_dict()["state"] for one in optimizers.values()], state)


def in_micro_batches(loss, weigh):
    def backward(model):
        for part in (slice(0, 9), slice(9, 12)):
            (loss(model, part) * weigh(part.stop - part.start) * 1024).backward()
        for weight in model.parameters():
            weight.grad /= 1024

    return backward


@pytest.mark.parametrize("autocast", [False, True])
def test_micro_batches_of_unequal_size_must_be_weighted(autocast):
    model, loss = classifier()
    loss = torch.autocast("cpu", enabled=autocast)(loss)
    weighted = unchanged(model, loss, backward=in_micro_batches(loss, lambda size: size / 12))
    assert weighted and weighted.evaluations <= 10
    assert unchanged(model, loss, backward=in_micro_batches(loss, lambda _: 0.5)).status == "fail"


def test_micro_batches_that_draw_other_masks_are_inconclusive():
    model, loss = classifier(dropout=0.5)
    model.append(nn.Dropout(0.2))
    report = unchanged(model, loss, backward=in_micro_batches(loss, lambda size: size / 12))
    assert "random numbers" in report.reason
    assert unchanged(model, loss, backward=lambda model: loss(model).backward())
    assert (
        unchanged(model, loss, backward=lambda model: (2 * loss(model)).backward()).status == "fail"
    )


@pytest.mark.parametrize(
    "options", [{"backward": 1}, {"sharded": "a"}, {"group": 1}, {"lr": 1, "order": 2}]
)
def test_bad_arguments(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        check_module(*classifier(), **options)


def test_a_loss_scaler_is_put_back():
    model, loss = classifier()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")

    def train(model):
        scaler.scale(loss(model)).backward()
        scaler.step(optimizer)
        scaler.update()

    assert unchanged(model, loss, backward=train, lr=0.1)
    train(model)
    assert scaler.state_dict()["_growth_tracker"] == 1


def test_a_procedure_that_does_nothing_fails():
    assert unchanged(*classifier(), backward=lambda model: None).status == "fail"
