"""Ways to run a backward pass that leave nothing behind."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.autograd.graph import _engine_run_backward

from ..._core import Undo
from .graph import leaves_of

Tensors = tuple[Tensor, ...]
Gradients = Sequence[Tensor | None]

# From outputs, sources, upstream gradients and whether to keep the graph.
Way = Callable[[Tensors, Tensors, Tensors, bool], Gradients]


def run_backward(
    outputs: Tensors, sources: Tensors, upstream: Tensors, retain: bool, create_graph: bool = False
) -> Gradients:
    """Without sources, into .grad."""
    if any(type(one) not in (Tensor, torch.nn.Parameter) for one in outputs + sources):
        if not sources:
            torch.autograd.backward(outputs, upstream, retain)
            return ()
        options = {"retain_graph": retain, "create_graph": create_graph, "allow_unused": True}
        return torch.autograd.grad(outputs, sources, upstream, **options)
    # The public functions would lift a function mode, and their checks of the arguments take as
    # long as a small backward pass and import SymPy.
    flags = {"allow_unreachable": True, "accumulate_grad": not sources}
    return _engine_run_backward(outputs, upstream, retain, create_graph, sources, **flags)


def captured(outputs: Tensors, sources: Tensors, upstream: Tensors, retain: bool) -> Gradients:
    return run_backward(outputs, sources, upstream, retain)


def differentiable(
    outputs: Tensors, sources: Tensors, upstream: Tensors, retain: bool
) -> Gradients:
    return run_backward(outputs, sources, upstream, retain, create_graph=True)


def set_gradients_aside(leaves: Iterable[Tensor], undo: Undo, keeps_hooks: bool = False) -> None:
    """Lets a backward pass fill .grad without a trace, and without an optimizer's hook stepping."""
    for leaf in leaves:
        undo.push(setattr, leaf, "grad", leaf.grad)
        leaf.grad = None
        if (hooks := leaf._post_accumulate_grad_hooks) and not keeps_hooks:
            undo.push(hooks.update, dict(hooks))
            hooks.clear()


def accumulated(outputs: Tensors, sources: Tensors, upstream: Tensors, retain: bool) -> Gradients:
    """By way of .grad, where a backward pass inside this one leaves its results."""
    with Undo() as undo:
        set_gradients_aside({*sources, *leaves_of(outputs)}, undo)
        run_backward(outputs, (), upstream, retain)
        return [source.grad for source in sources]


def pull(
    way: Way,
    outputs: Sequence[Tensor],
    sources: list[list[Tensor]],
    upstream: Sequence[Tensor],
    retain: bool,
) -> Gradients:
    """The gradient for each list of `sources`, summed over that list."""
    pairs = [(y, u) for y, u in zip(outputs, upstream, strict=True) if y.requires_grad]
    if not pairs:
        return [None] * len(sources)
    ys, us = zip(*pairs, strict=True)
    flat = tuple([tensor for tensors in sources for tensor in tensors])
    gradients = way(ys, flat, us, retain)
    if len(flat) == len(sources):
        return gradients
    found = iter(gradients)
    return [reduce(_add, [next(found) for _ in tensors]) for tensors in sources]


def _add(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    if a is None or b is None:
        return b if a is None else a
    return b + a if a.is_sparse else a + b  # a dense tensor must come first
