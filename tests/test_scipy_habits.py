"""Calls that are written as SciPy's are get an error that shows the right one."""

import numpy as np
import pytest

import gradcheck_ext as gx


def test_jac_true_points_to_grad_true():
    with pytest.raises(TypeError, match="pass grad=True"):
        gx.check(lambda x: (x @ x, 2 * x), np.ones(3), jac=True)


def test_the_order_of_check_grad_points_to_ours():
    with pytest.raises(TypeError, match=r"x is a function.*check\(f, x, grad\)"):
        gx.check(np.sum, np.ones_like, np.ones(3))


def test_a_jacobian_given_as_grad_points_to_jac():
    with pytest.raises(ValueError, match="vjp or jac"):
        gx.check(np.sin, np.ones(3), lambda x: np.diag(np.cos(x)))
