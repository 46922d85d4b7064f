"""The entry points that serve every framework."""

from .check import GradientError, assert_gradient, check
from .checkgrad import checkgrad
from .numerical import numerical_gradient
from .tracing import check_ops
