import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import gradcheck_ext as gx
from gradcheck_ext.testing import Suite


@pytest.fixture
def mixed():
    suite = Suite()
    suite.add(np.sum, np.ones(3), np.zeros(3), name="wrong")
    suite.add(np.sum, np.ones(3), np.ones(4), name="raises")
    suite.add(np.sum, np.ones(3), np.ones(3), max_evals=1, name="undecided")
    suite.add_unary(np.sin, np.cos)
    return suite


def test_one_failure_does_not_stop_the_rest(mixed):
    results = mixed.run()
    assert not results
    assert [bool(result) for result in results] == [False, False, False, True, True]
    assert [result.name for result in results.failures] == ["wrong", "raises", "undecided"]
    assert isinstance(results[1].error, ValueError)
    for text in ("2 of 5 cases passed", "wrong: FAIL", "raises: ERROR", "undecided: INCONCLUSIVE"):
        assert text in str(results)


@pytest.mark.parametrize(
    "start",
    [
        ThreadPoolExecutor,
        lambda count: ProcessPoolExecutor(count, multiprocessing.get_context("spawn")),
    ],
    ids=["threads", "processes"],
)
def test_an_executor_gives_the_same_results(mixed, start):
    with start(2) as executor:
        results = mixed.run(executor=executor)
    assert list(map(str, results)) == list(map(str, mixed.run()))


def test_a_case_is_a_test(mixed):
    wrong, *_, right = mixed
    assert right().status == "pass"
    with pytest.raises(gx.GradientError):
        wrong()


def test_a_binary_function_gets_four_pairings_in_its_domains():
    suite = Suite()
    suite.add_binary(np.divide, (lambda a, b: 1 / b, lambda a, b: -a / b**2), (-2, -1), (3, 4))
    assert [(np.ndim(case.x[0]), np.ndim(case.x[1])) for case in suite] == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
    ]
    assert list(suite)[1].name == "divide(scalar, vector)"
    assert all(np.all((case.x[0] < -1) & (case.x[1] > 3)) for case in suite)
    assert suite.run()


def test_an_argument_without_a_derivative_is_held_fixed():
    suite = Suite()
    for exponents in (range(1, 4), (1, 4)):
        suite.add_binary(np.power, (lambda a, b: b * a ** (b - 1), None), (0, 2), exponents)
    assert suite.run()


def test_a_case_has_the_options_of_its_suite_unless_it_gives_its_own():
    suite = Suite(rtol=0.2)
    suite.add(np.sin, 0.5, 1.01 * np.cos(0.5))
    suite.add(np.sin, 0.5, 1.01 * np.cos(0.5), rtol=1e-4)
    assert [result.report.status for result in suite.run()] == ["pass", "fail"]


def test_the_points_follow_from_the_seed():
    def point(**seed):
        suite = Suite(**seed)
        suite.add_unary(np.sin, np.cos)
        return next(iter(suite)).x

    assert point() == point() != point(rng=1)


def test_misuse_is_refused_and_adds_nothing():
    suite = Suite()
    for call, message in [
        (lambda: suite.add_unary(np.sin, np.cos, (1, 1)), "empty"),
        (lambda: suite.add_unary(np.sin, np.cos, range(3)), "holds integers"),
        (lambda: suite.add_unary(np.sin, 1.0), "give a function"),
        (lambda: suite.add_binary(np.add, (None, None)), "nothing to differentiate"),
        (lambda: suite.add_binary(np.add, np.cos), "pair of functions"),
        (suite.run, "suite is empty"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
