"""The training step as the claim: update=, lr= and backward=."""

import numpy as np
import pytest
from cases.lookup import Lookup

import gradcheck_ext as gx


def problem(dtype="float64"):
    rng = np.random.default_rng(0)
    table, ids = rng.normal(size=(50, 8)).astype(dtype), rng.integers(0, 5, 400)
    return table, ids, lambda x: np.sin(x[ids]).sum() / len(ids)


def sgd(ids, lr):
    return lambda x: np.subtract.at(x, ids, lr * np.cos(x[ids]) / len(ids))


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("lr", [0.1, 1e-6])
def test_a_step_is_judged_whatever_it_loses_to_rounding(lr, dtype, inplace):
    table, ids, loss = problem(dtype)
    before = table.copy()
    right = gx.check(loss, table, update=sgd(ids, lr), lr=lr, inplace=inplace)
    wrong = gx.check(loss, table, update=sgd(ids, 1.1 * lr), lr=lr, inplace=inplace)
    assert right and wrong.status == "fail" and np.array_equal(table, before)
    if lr < 1e-3 and dtype != "float64":
        assert right.error_bound > 0.5 and "to rounding" in right.notes[0]


@pytest.mark.parametrize("lr", [1e-3, 1e-4, 1e-5, 1e-8])
def test_a_narrow_step_that_is_lost_does_not_fail(lr):
    table, ids, loss = problem("float32")
    assert gx.check(loss, table, update=sgd(ids, lr), lr=lr, widen=False).status != "fail"


def test_a_step_that_overwrites_repeats_in_a_large_table():
    case = Lookup.make(100_000, 16, "float32", batch=64)

    def overwrite(table):
        table[case.ids] -= 0.1 * case.row_gradients()

    assert (
        gx.check(case.loss, case.table, update=overwrite, lr=0.1).findings[0].index[0]
        == case.ids[0]
    )


def test_a_step_may_rebind_and_reach_its_weights_by_a_closure():
    x = {"w": np.linspace(1, 2, 5, dtype="float32"), "b": 0.5}

    def rebind(p):
        p["w"], p["b"] = p["w"] - 0.1 * np.cos(p["w"]), p["b"] - 0.1 * 2 * p["b"]

    def by_closure(_):
        x["w"] -= 0.1 * np.cos(x["w"])

    def loss(p):
        return np.sin(p["w"]).sum() + p["b"] ** 2

    assert gx.check(loss, x, update=rebind, lr=0.1)
    assert gx.check(loss, x, update=by_closure, lr=0.1, inplace=True, wrt="w")
    assert np.array_equal(x["w"], np.linspace(1, 2, 5, dtype="float32"))


@pytest.mark.parametrize("optimizer", ["momentum", "sign", "decay"])
def test_another_optimizer_is_inconclusive_and_keeps_its_state(optimizer):
    x, state = np.linspace(-1, 1.3, 30), {"steps": 3, "moment": np.linspace(1, 2, 30)}

    def step(x):
        state["steps"] += 1
        state["moment"] *= 0.9
        state["moment"] += np.cos(x)
        moves = {
            "momentum": state["moment"],
            "sign": np.sign(np.cos(x)),
            "decay": np.cos(x) + x / 50,
        }
        x -= 0.01 * moves[optimizer]

    report = gx.check(lambda x: np.sin(x).sum(), x, update=step, lr=0.01)
    assert report.status == "inconclusive" and "plain SGD" in report.reason
    assert state["steps"] == 3 and np.array_equal(state["moment"], np.linspace(1, 2, 30))


@pytest.mark.parametrize("options", [{"update": abs}, {"lr": 0.1}, {"update": abs, "lr": 0}])
def test_bad_arguments(options):
    with pytest.raises((TypeError, ValueError), match="lr"):
        gx.check(np.sum, np.ones(3), **options)


def test_a_step_that_returns_new_weights_is_refused():
    with pytest.raises(TypeError, match="write them into x"):
        gx.check(np.sum, np.ones(3), update=lambda x: x - 0.1, lr=0.1)
