"""The entry points that need no framework."""

from .check import GradientError, assert_gradient, check
from .checkgrad import checkgrad
from .numerical import numerical_gradient
