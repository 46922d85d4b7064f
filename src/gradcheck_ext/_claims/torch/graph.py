"""What an autograd graph says about the function that made it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ..._core import DType


def _nodes(outputs: Sequence[Tensor]) -> Iterator[Any]:
    waiting = [torch.autograd.graph.get_gradient_edge(y).node for y in outputs if y.requires_grad]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        yield node
        for child, _ in node.next_functions:
            if child is not None and child not in seen:
                seen.add(child)
                waiting.append(child)


def leaves_of(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The tensors whose .grad a backward pass from `outputs` would fill."""
    return [node.variable for node in _nodes(outputs) if hasattr(node, "variable")]


def runs_python(outputs: Sequence[Tensor]) -> bool:
    """Whether a torch.autograd.Function is among the steps."""
    return any(isinstance(node, BackwardCFunction) for node in _nodes(outputs))


def inner_precision(outputs: Sequence[Tensor]) -> DType:
    """The half-precision type that the outputs were computed by way of, as under autocast."""
    dtypes = {value.dtype for node in _nodes(outputs) for value in node._input_metadata}
    if torch.bfloat16 in dtypes:
        return DType.BFLOAT16
    return DType.FLOAT16 if torch.float16 in dtypes else DType.FLOAT64
