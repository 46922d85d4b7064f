"""Prints the reports that verdicts.cpp prints, to the letter."""

from functools import partial

import numpy as np

import gradcheck_ext as gx

check = partial(gx.check, widen=False)  # as C++ is checked


def times_slope(x, u):
    return 3 * x * x * u


def cubes(x):
    return x * x * x


def loss(x):
    return np.cumsum(cubes(x))[-1]  # adds in order, which np.sum does not


def print_reports(dtype, seed):
    matrix = np.empty((12, 5), dtype)
    gx.ops.random(matrix, -2, 2, seed)
    right = times_slope(matrix, 1)
    wrong = right.copy()
    wrong[7, 3] += 1

    print(check(loss, matrix, right, seed=seed))
    print(check(loss, matrix, wrong, seed=seed))
    print(check(loss, matrix, wrong, rows={2, 7}, seed=seed))
    print(check(loss, matrix, wrong, policy=gx.Sample(20), seed=seed))
    print(check(cubes, matrix.ravel(), vjp=times_slope, seed=seed))
    print(check(cubes, matrix.ravel(), right.ravel(), reduce="mean", seed=seed))
    print(gx.checkgrad(lambda _: loss(matrix), [0, 1], matrix, right, "W", seed, {9, 1, 4}))


for seed in range(3):
    print_reports(np.float64, seed)
    print_reports(np.float32, seed)
