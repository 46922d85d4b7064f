"""What user code is run inside when it is handed copies of x. NumPy promotes by itself."""

from collections.abc import Callable
from typing import Any

from ..._problem import StandIns
from .screening import screened

Function = Callable[..., Any]


class Widener:
    """`inputs` holds the copies. Without a wider type, they only stand in for the real arrays."""

    def __init__(self, inputs: StandIns) -> None:
        self.inputs = inputs
        self.is_half = any(one.x.dtype.itemsize == 2 for one in inputs.variables)

    def forward(self, f: Function) -> Function:
        """For f, whose calls each begin afresh."""
        return self.backward(f)

    def backward(self, claim: Function) -> Function:
        """For a claim that the user wrote."""
        if self.inputs.wide is None:
            return claim
        return screened(claim, self.inputs.framework.name in ("PyTorch", "JAX"), self.is_half)

    def autodiff(self, backward: Function) -> Function:
        """For the framework's own backward pass through `forward(f)`."""
        return self.backward(backward)

    def callback(self, callback: Function) -> Function:
        """For all that the engine calls, the making of arguments included."""
        return callback
