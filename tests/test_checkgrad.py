import re
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradcheck_ext as gx

EXAMPLES = [1.0, 2.0, 6.0]  # their mean is 3


class Model:
    def __init__(self, weights):
        self.weights, self.grad, self.calls = weights, 3 * np.cos(weights), 0

    def score(self, example):
        self.calls += 1
        return example * np.sin(self.weights).sum()

    def check(self, iteration=0, *restriction, mark="W"):
        return gx.checkgrad(
            self.score, EXAMPLES, self.weights, self.grad, mark, iteration, *restriction
        )


@pytest.fixture
def model(rng):
    return Model(rng.normal(size=(6, 4)))


def test_it_prints_the_old_line(model, capsys):
    report = model.check(7, mark="W%s")
    (entry,) = report.entries
    assert report
    assert report.evaluations == model.calls
    assert entry.measured == pytest.approx(model.grad[entry.index])
    line = "Iteration %d, Checking gradient for %s[%d][%d]:\t"
    line += "mock grad = %.18f, computed grad = %.18f\n"
    numbers = (*entry.index, entry.measured, model.grad[entry.index])
    assert capsys.readouterr().out == line % (7, "W%s", *numbers)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wrong", [0, 9, np.nan])
def test_a_wrong_entry_fails_and_the_weights_are_intact(rng, dtype, wrong, capsys):
    model = Model(rng.uniform(0.5, 1, size=(4, 6)).astype(dtype).T)
    before = model.weights.copy()
    index = model.check().entries[0].index
    model.grad[index] = wrong
    report = model.check()
    assert [finding.index for finding in report.findings] == [index]
    assert f"W[{index[0]}, {index[1]}]" in str(report)
    assert capsys.readouterr().out.endswith(f"computed grad = {wrong:.18f}\n")
    assert_array_equal(model.weights, before)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [0, 1e-20, 1e-7, 1e-3, np.pi / 2, 100])
def test_a_right_entry_of_any_size_never_fails(rng, dtype, value):
    weights = rng.normal(size=(6, 4)).astype(dtype)
    weights[2] = value
    assert Model(weights).check(0, {2}).status != "fail"


def test_the_entry_follows_from_the_mark_and_the_iteration(model, rng):
    def entries(model, mark):
        return [model.check(k, mark=mark).entries[0].index for k in range(150)]

    chosen = entries(model, "W")
    assert len(set(chosen)) == model.weights.size
    assert entries(Model(rng.normal(size=(6, 4))), "W") == chosen
    assert entries(model, "V") != chosen


@pytest.mark.parametrize("by_row", [True, False])
def test_indexes_restrict_rows_or_columns_in_any_order(model, by_row):
    def entries(indexes):
        return [model.check(k, indexes, by_row).entries[0].index for k in range(20)]

    chosen = entries({1, 3})
    assert {index[0 if by_row else 1] for index in chosen} == {1, 3}
    assert entries(np.array([3, 1, 3])) == chosen


def test_an_empty_set_checks_and_prints_nothing(model, capsys):
    assert model.check(0, set()).status == "inconclusive"
    assert (model.calls, capsys.readouterr().out) == (0, "")


def test_a_huge_matrix_is_neither_copied_nor_scanned():
    weights = np.zeros((2_000_000, 64), np.float32)
    weights[5] = 1
    grad = np.broadcast_to(np.float32(2), weights.shape)
    tracemalloc.start()
    report = gx.checkgrad(lambda _: 2 * weights[5].sum(), [0], weights, grad, "W", 0, {5})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report
    assert peak < 1e6
    assert (report.coverage.examined, report.coverage.nonzero_outside) == (1, 0)


def test_sparse_gradients_and_tensors():
    torch = pytest.importorskip("torch")
    table = torch.nn.Embedding.from_pretrained(
        torch.arange(1.0, 13).reshape(4, 3), freeze=False, sparse=True
    )

    def score(word):
        return table(torch.tensor(word)).square().sum()

    score(2).backward()
    assert gx.checkgrad(score, [2], table.weight, table.weight.grad, "table", 0, {2})
    wrong = gx.RowSparse([2], np.ones((1, 3)))
    assert gx.checkgrad(score, [2], table.weight, wrong, "table", 0, {2}).status == "fail"


def test_the_weights_are_put_back_after_an_interrupt(model):
    before = model.weights.copy()

    def score(example):
        if not np.array_equal(model.weights, before):
            raise KeyboardInterrupt
        return model.score(example)

    with pytest.raises(KeyboardInterrupt):
        gx.checkgrad(score, EXAMPLES, model.weights, model.grad, "W", 0)
    assert_array_equal(model.weights, before)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"indexes": {1, 6}}, IndexError, "indexes holds 6"),
        ({"indexes": {4}, "by_row": False}, IndexError, "4 columns"),
        ({"indexes": {-1}}, IndexError, "indexes holds -1"),
        ({"indexes": [0.5]}, TypeError, "indexes holds float64"),
        ({"examples": []}, ValueError, "examples is empty"),
        ({"grad": np.ones((4, 6))}, ValueError, "grad has shape"),
        ({"weights": np.ones(3)}, ValueError, "must be a matrix"),
        ({"weights": np.ones((0, 3))}, ValueError, "no entry"),
        ({"weights": [[1.0]]}, TypeError, "weights is a list"),
        ({"weights": np.broadcast_to(1.0, (6, 4))}, ValueError, "read-only"),
        ({"mark": 3}, TypeError, "mark is 3"),
    ],
)
def test_misuse_is_refused(model, change, error, message, capsys):
    arguments = {"examples": EXAMPLES, "weights": model.weights, "grad": model.grad, "mark": "W"}
    with pytest.raises(error, match=message):
        gx.checkgrad(model.score, iteration=0, **arguments | change)
    assert capsys.readouterr().out == ""


@pytest.fixture
def example():
    return runpy.run_path(Path(__file__).parents[1] / "examples" / "embedding_classifier.py")


def test_the_embedding_classifier_learns(example, capsys):
    example["main"]()
    printed = capsys.readouterr().out
    assert printed.count("Checking gradient for table") == 8
    assert int(re.search(r"(\d+)%", printed)[1]) >= 90


def test_the_embedding_classifier_stops_on_a_wrong_backward_pass(example, rng):
    class Broken(example["Classifier"]):
        def backward(self, batch):
            d_table, d_output = super().backward(batch)
            return d_table * len(batch), d_output

    with pytest.raises(gx.GradientError, match="table"):
        example["train"](Broken(), rng)
