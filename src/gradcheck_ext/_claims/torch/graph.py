"""What an autograd graph says about the function that made it."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge

from ..._core import DType


def edges(outputs: Sequence[Tensor], since: int = 0) -> Iterator[tuple[Any, int]]:
    """Each node and output number that a gradient flows to; `since` is a sequence number."""
    waiting: list[Any] = [get_gradient_edge(y)[:2] for y in outputs if y.requires_grad]
    seen = set[Any]()
    while waiting:
        node, number = waiting.pop()
        yield node, number
        if node not in seen and not (since and node._sequence_nr() < since):
            seen.add(node)
            waiting += [edge for edge in node.next_functions if edge[0] is not None]


def _nodes(outputs: Sequence[Tensor], since: int = 0) -> list[Any]:
    return list(dict.fromkeys(node for node, _ in edges(outputs, since)))


def leaves_of(outputs: Sequence[Tensor], since: int = 0) -> list[Tensor]:
    """The tensors whose .grad a backward pass from `outputs` would fill."""
    return [node.variable for node in _nodes(outputs, since) if hasattr(node, "variable")]


def downstream_of(leaves: Set[Tensor], outputs: Sequence[Tensor]) -> set[Any]:
    """The nodes behind `outputs` through which a gradient flows to those leaves."""
    nodes = _nodes(outputs)
    found = {node for node in nodes if getattr(node, "variable", None) in leaves}
    for node in sorted(nodes, key=lambda node: node._sequence_nr()):
        if any(child in found for child, _ in node.next_functions):
            found.add(node)
    return found


def runs_python(outputs: Sequence[Tensor]) -> bool:
    """Whether a torch.autograd.Function is among the steps."""
    return any(isinstance(node, BackwardCFunction) for node in _nodes(outputs))


def inner_precision(outputs: Sequence[Tensor]) -> DType:
    """The half-precision type that the outputs were computed by way of, as under autocast."""
    return coarsest({value.dtype for node in _nodes(outputs) for value in node._input_metadata})


def coarsest(dtypes: Set[torch.dtype]) -> DType:
    if torch.bfloat16 in dtypes:
        return DType.BFLOAT16
    return DType.FLOAT16 if torch.float16 in dtypes else DType.FLOAT64
