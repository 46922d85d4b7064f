"""Checks hand-written gradients at their real size and in their real precision."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ._arrays import exec_via_cpu
from ._claims import RowSparse
from ._entry import GradientError, assert_gradient, check, check_ops, checkgrad, numerical_gradient
from ._problem import Exhaustive, Largest, Sample, Sweep, native
from ._report import Finding, Op, Report, Status
from ._storage import load

if TYPE_CHECKING:
    from . import ops, testing

__all__ = [
    "Exhaustive",
    "Finding",
    "GradientError",
    "Largest",
    "Op",
    "Report",
    "RowSparse",
    "Sample",
    "Status",
    "Sweep",
    "assert_gradient",
    "check",
    "check_ops",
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
