"""Trains a bag-of-words classifier with a hand-written backward pass, with spot checks on the way.

A sentence is positive if most of its words come from the first half of the vocabulary.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import gradcheck_ext as gx
from gradcheck_ext import ops

VOCABULARY, WIDTH, SENTENCE, BATCH = 200, 8, 5, 16

Floats = NDArray[np.float64]


class Example(NamedTuple):
    words: NDArray[np.int64]
    label: float


def draw_examples(count: int, rng: np.random.Generator) -> list[Example]:
    sentences = rng.integers(VOCABULARY, size=(count, SENTENCE))
    return [Example(words, float(np.median(words) < VOCABULARY / 2)) for words in sentences]


class Classifier:
    def __init__(self) -> None:
        self.table, self.output = np.empty((VOCABULARY, WIDTH)), np.empty((1, WIDTH))
        ops.random(self.table, -0.1, 0.1, seed=1)
        ops.random(self.output, -0.5, 0.5, seed=2)

    def forward(self, example: Example) -> tuple[Floats, Floats]:
        hidden = ops.tanh(self.table[example.words].sum(axis=0))
        return hidden, ops.sigmoid(self.output[0] @ hidden)

    def score(self, example: Example) -> Floats:
        return -ops.xe_ll(self.forward(example)[1], example.label)

    def backward(self, batch: Sequence[Example]) -> tuple[Floats, Floats]:
        """The gradients of the mean score, by the table and by the output weights."""
        d_table, d_output = np.zeros_like(self.table), np.zeros_like(self.output)
        for example in batch:
            hidden, probability = self.forward(example)
            d_logit = (probability - example.label) / len(batch)
            d_output += d_logit * hidden
            # A word may come twice, and d_table[words] += would count it once.
            np.add.at(d_table, example.words, d_logit * self.output[0] * ops.dtanh(hidden))
        return d_table, d_output

    def accuracy(self, examples: Sequence[Example]) -> float:
        return float(np.mean([(self.forward(one)[1] > 0.5) == one.label for one in examples]))


def train(model: Classifier, rng: np.random.Generator, iterations: int = 400) -> None:
    weights = (model.table, model.output)
    history = [np.zeros_like(one) for one in weights]
    for iteration in range(iterations):
        batch = draw_examples(BATCH, rng)
        d_table, d_output = model.backward(batch)
        if iteration % 50 == 0:
            touched = {word for example in batch for word in example.words}
            for report in (
                gx.checkgrad(model.score, batch, model.table, d_table, "table", iteration, touched),
                gx.checkgrad(model.score, batch, model.output, d_output, "output", iteration),
            ):
                if report.status == "fail":
                    raise gx.GradientError(report)
        for values, grad, squares in zip(weights, (d_table, d_output), history, strict=True):
            squares += ops.square(grad)
            values -= 0.1 * ops.inv_sqrt(ops.clip(grad), squares)  # AdaGrad


def main() -> None:
    model, rng = Classifier(), np.random.default_rng(0)
    train(model, rng)
    print(f"Accuracy on new sentences: {model.accuracy(draw_examples(500, rng)):.0%}")


if __name__ == "__main__":
    main()
