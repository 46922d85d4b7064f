"""The checker checks the kernels: each derivative against its function."""

import numpy as np
import pytest

import gradcheck_ext as gx
from gradcheck_ext import ops

# A kernel, its derivative in terms of the kernels, and a domain.
PAIRS = {
    "tanh": (ops.tanh, lambda a: ops.dtanh(ops.tanh(a)), (-3, 3)),
    "sigmoid": (ops.sigmoid, lambda a: ops.dsigmoid(ops.sigmoid(a)), (-5, 5)),
    "relu": (ops.relu, ops.drelu, (-1, 1)),
    "exp": (ops.exp, ops.exp, (-3, 3)),
    "log": (ops.log, np.reciprocal, (0, 9)),
    "square": (ops.square, lambda a: 2 * a, (-3, 3)),
    "sqrt": (ops.sqrt, lambda a: 0.5 / ops.sqrt(a), (0, 9)),
    "clip": (ops.clip, lambda a: ops.drelu(10 - abs(a)), (-20, 20)),
    "inv_sqrt": (lambda a: ops.inv_sqrt(a, 2), lambda a: ops.inv_sqrt(1, 2 + 0 * a), (-3, 3)),
    "xe_ll, label 1": (lambda a: ops.xe_ll(a, 1), lambda a: ops.xe_dx(a, 1), (0.05, 0.95)),
    "xe_ll, label 0": (lambda a: ops.xe_ll(a, 0), lambda a: ops.xe_dx(a, 0), (0.05, 0.95)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PAIRS)
def test_each_derivative_is_that_of_its_function(name, dtype, instruction_set):
    f, derivative, domain = PAIRS[name]
    a = gx.testing.random_in(domain, 1000, rng=0).astype(dtype)
    gx.assert_gradient(f, a, vjp=lambda a, u: u * derivative(a))
    assert gx.check(f, a, vjp=lambda a, u: 1.1 * u * derivative(a)).status == "fail"


def test_drelu_is_a_subgradient_at_zero():
    gx.assert_gradient(ops.relu, np.array([-1.0, 0, 0, 2]), vjp=lambda a, u: u * ops.drelu(a))


def check_xe(a, labels):
    a, labels = np.array(a), np.array(labels)
    return gx.check(lambda a: ops.xe_ll(a, labels), a, ops.xe_dx(a, labels), reduce="sum")


def test_xe_dx_is_half_the_derivative_at_one_in_a_million():
    (finding,) = check_xe([0.3, 1e-6, 0.8], [1.0, 1.0, 0.0]).findings
    assert finding.index == (1,)
    assert finding.measured / finding.claimed == pytest.approx(2, rel=1e-2)


def test_xe_dx_is_wrong_for_soft_labels():
    (finding,) = check_xe([0.3, 0.5, 0.8], [1.0, 0.7, 0.0]).findings
    assert finding.index == (1,)
    assert (finding.claimed, finding.measured) == pytest.approx((0.8, 2), rel=1e-3)
