"""Checks all 64 million entries of an embedding table's gradient, and finds a planted bug.

It needs about 1.1 GB of memory. `--plot FILE` also draws the report, and needs matplotlib.
"""

import argparse

import numpy as np

import gradcheck_ext as gx

ROWS, WIDTH, BATCH = 1_000_000, 64, 512
REPEATED = 314_159  # the one id that occurs twice in the batch

rng = np.random.default_rng(0)
ids = rng.choice(ROWS, BATCH, replace=False)
ids[0] = ids[-1] = REPEATED
targets = rng.normal(size=(BATCH, WIDTH))


def loss(table: np.ndarray) -> float:
    return ((np.tanh(table[ids]) - targets) ** 2).sum() / BATCH


def row_gradients(table: np.ndarray) -> np.ndarray:
    hidden = np.tanh(table[ids])
    return 2 * (hidden - targets) * (1 - hidden**2) / BATCH


def backward(table: np.ndarray) -> np.ndarray:
    gradient = np.zeros(table.shape)
    np.add.at(gradient, ids, row_gradients(table))
    return gradient


def buggy_backward(table: np.ndarray) -> np.ndarray:
    gradient = np.zeros(table.shape)
    gradient[ids] += row_gradients(table)  # for a repeated id, NumPy adds only the last term
    return gradient


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    table = rng.standard_normal((ROWS, WIDTH))

    print(f"The right gradient of a {ROWS:,} x {WIDTH} table:")
    print(gx.assert_gradient(loss, table, backward))

    print(f"\nWith a bug in row {REPEATED}, of which the checker is told nothing:")
    unaided = gx.check(loss, table, buggy_backward)
    print(unaided)

    print("\nGiven the batch's ids, it checks just those rows, and sees which of them repeat:")
    report = gx.check(loss, table, buggy_backward, rows=ids)
    print(report)
    if options.plot:
        report.plot().savefig(options.plot)

    if {finding.index[0] for finding in unaided.findings} != {REPEATED}:
        raise SystemExit("the planted bug was not found")


if __name__ == "__main__":
    main()
