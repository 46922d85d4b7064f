"""What user code is run inside when it is handed copies of x. NumPy promotes by itself."""

from collections.abc import Callable
from typing import Any

from ..._problem import StandIns
from .pointers import refusing_raw_pointers

Function = Callable[..., Any]


class Widener:
    """`inputs` holds the copies. Without a wider type, they only stand in for the real arrays."""

    def __init__(self, inputs: StandIns) -> None:
        self.inputs = inputs

    def forward(self, f: Function) -> Function:
        """For f, whose calls each begin afresh."""
        return self.backward(f)

    def backward(self, claim: Function) -> Function:
        """For a claim that the user wrote."""
        if self.inputs.wide is None:
            return claim
        return refusing_raw_pointers(claim, typed_arrays=self.inputs.framework.name == "PyTorch")

    def autodiff(self, backward: Function) -> Function:
        """For the framework's own backward pass through `forward(f)`."""
        return self.backward(backward)

    def callback(self, callback: Function) -> Function:
        """For all that the engine calls, the making of arguments included."""
        return callback
