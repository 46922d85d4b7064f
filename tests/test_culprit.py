"""A failed check_module names the op or the submodule that is wrong."""

import abc
import json

import pytest

torch = pytest.importorskip("torch")

from cases import language_model  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_layers import function, sine  # noqa: E402

from gradcheck_ext.torch import check_module  # noqa: E402

X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


class Apply(nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, x):
        return self.f(x)


def around(*layers):
    return nn.Sequential(nn.Linear(4, 4), nn.Sequential(*layers), nn.Linear(4, 2))


def loss(model):
    return model(X).sin().sum()


def culprit(model, loss=loss, **keywords):
    report = check_module(model, loss, **keywords)
    assert report.status == report.ops[0].report.status == "fail"
    assert all(one.grad is None for one in model.parameters())
    return report.ops[0].name, report.ops[0].module


@pytest.mark.parametrize("fault", language_model.FAULTS)
def test_each_fault_of_a_language_model(fault):
    precision = language_model.PRECISIONS[len(fault) % 3]
    model, loss = language_model.make(precision, fault, words=30, width=8, batch=(2, 8))
    name, module = culprit(model, loss)
    assert module == language_model.FAULTS[fault][1] and language_model.FAULTS[fault][0] in (
        name,
        None,
    )


def test_the_report_leads_with_the_culprit_and_keeps_its_victims():
    report = check_module(around(Apply(sine(lambda g: 2 * g))), loss)
    assert str(report).startswith("FAIL: Sine.backward, torch_layers.py:")
    assert ", in 1.0: " in str(report) and "The whole module: " in str(report)
    assert report.findings[0].path[0].startswith("0.")
    assert json.loads(report.to_json())["ops"][0]["module"] == "1.0"
    assert "Sine.backward" in report._repr_html_()
    assert not check_module(around(Apply(sine())), loss).ops


def test_no_call_is_left_out_for_being_like_another():
    square = function(
        lambda ctx, x: ctx.save_for_backward(x) or x * x,
        lambda ctx, u: 2 * u * ctx.saved_tensors[0].clamp(-9, 9),
    )
    model = around(Apply(square), Apply(lambda x: x + 20), Apply(square), Apply(lambda x: x / 400))
    assert culprit(model) == ("Custom", "1.2")


def test_a_hook_on_a_parameter_or_a_module():
    model = around(nn.Linear(4, 4), nn.Tanh())
    handle = model[1][0].weight.register_hook(lambda gradient: gradient / 2)
    assert culprit(model) == ("Linear", "1.0")
    handle.remove()
    model[1][1].register_full_backward_hook(lambda _, gradients, __: (gradients[0] / 2,))
    assert culprit(model) == ("Tanh", "1.1")


def test_an_input_that_is_detached_altogether():
    assert culprit(around(nn.Tanh(), Apply(torch.Tensor.detach), nn.Tanh())) == ("Apply", "1.1")


def test_a_fault_in_the_modules_own_forward_or_in_the_loss():
    class Model(nn.Sequential):
        def forward(self, x):
            return self[0](x) * self[1](x).detach()

    def spoilt(model):
        return model(X).sum() * model(X).detach().sum()

    assert culprit(Model(nn.Linear(4, 2), nn.Linear(4, 2))) == ("Model", "")
    assert culprit(around(nn.Tanh()), spoilt) == ("spoilt", None)


def test_a_surrogate_that_harms_no_checked_weight_is_not_blamed():
    surrogate = Apply(function(lambda ctx, x: x.sign(), lambda ctx, u: u))
    model = around(surrogate, nn.Linear(4, 4), Apply(sine(lambda g: 2 * g)))
    assert culprit(model, wrt=["1.1", "2"]) == ("Sine", "1.2")


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("f", [sine(lambda g: 2 * g), lambda x: x * x.detach()])
def test_inside_a_checkpoint(f, reentrant):
    def loss(model):
        return model[2](checkpoint(model[1], model[0](X), use_reentrant=reentrant)).sin().sum()

    assert culprit(around(nn.Linear(4, 4), Apply(f)), loss)[1] == "1.1"


def test_a_submodule_that_is_handed_a_cache():
    class Cache(abc.ABC):  # noqa: B024
        def __init__(self):
            self.keys = []

    class Attend(nn.Module):
        def __init__(self, share):
            super().__init__()
            self.share = share

        def forward(self, x, cache):
            cache.keys.append(self.share * x + (1 - self.share) * x.detach())
            return torch.stack(cache.keys).sin().sum(0)

    def loss(model):
        cache = Cache()
        return model[2](model[1](model[0](X), cache), cache).sum()

    assert culprit(nn.ModuleList([nn.Linear(4, 4), Attend(1), Attend(0.5)]), loss) == (
        "Attend",
        "2",
    )


def test_examples_rows_and_the_limit_on_evaluations():
    model, calls = nn.Sequential(nn.Embedding(50, 4), Apply(sine(lambda g: 2 * g))), []

    def loss(model, example):
        calls.append(1)
        return model(torch.tensor([example])).sum()

    keywords = {"examples": [3, 7], "rows": {"0.weight": [3]}}
    report = check_module(model, loss, **keywords)
    assert report.ops[0].module == "1" and report.evaluations == len(calls)
    for limit in (20, 41, 60):
        calls.clear()
        assert (
            check_module(model, loss, max_evals=limit, **keywords).evaluations
            == len(calls)
            <= limit
        )


def test_a_loss_that_a_module_hands_on_as_an_attribute():
    class Router(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            self.auxiliary = (y * y.detach()).mean()
            return y

    model = around(Router(4, 4))
    assert culprit(model, lambda model: loss(model) + model[1][0].auxiliary) == ("Router", "1.0")
