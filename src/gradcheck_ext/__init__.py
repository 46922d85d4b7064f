"""Checks hand-written gradients at their real size and in their real precision."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ._check import GradientError, assert_gradient, check
from ._checkgrad import checkgrad
from ._files import load
from ._gradients import RowSparse
from ._native import native
from ._numerical import numerical_gradient
from ._policies import Exhaustive, Largest, Sample, Sweep
from ._report import Finding, Report, Status
from ._via_cpu import exec_via_cpu

if TYPE_CHECKING:
    from . import ops, testing

__all__ = [
    "Exhaustive",
    "Finding",
    "GradientError",
    "Largest",
    "Report",
    "RowSparse",
    "Sample",
    "Status",
    "Sweep",
    "assert_gradient",
    "check",
    "checkgrad",
    "exec_via_cpu",
    "load",
    "native",
    "numerical_gradient",
    "ops",
    "testing",
]


def __getattr__(name: str) -> ModuleType:
    # Loaded on first use, to keep the import quick.
    if name in ("ops", "testing", "torch", "jax"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
