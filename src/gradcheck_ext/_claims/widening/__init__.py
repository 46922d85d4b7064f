"""Running f and the claim on copies of x in a wider type."""

import sys

from ..._problem import StandIns
from .widener import Widener

__all__ = ["Widener", "widener_for"]


def widener_for(inputs: StandIns) -> Widener:
    if inputs.framework.name == "JAX":
        from .jax import JaxWidener

        return JaxWidener(inputs)
    if "torch" in sys.modules:  # a function of NumPy arrays may use tensors too
        from .torch import TorchWidener

        return TorchWidener(inputs)
    return Widener(inputs)
