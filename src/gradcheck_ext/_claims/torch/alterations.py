"""Options with which PyTorch's layers return something other than the gradient, on purpose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import getattr_static
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..._core import Undo

_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)

# By position and name. A bag leaves its padding out of the forward pass too, so its gradient there
# is the true one.
_TRUE_GRADIENT: dict[Any, list[tuple[int, str, object]]] = {
    functional.embedding: [(2, "padding_idx", None), (5, "scale_grad_by_freq", False)],
    functional.embedding_bag: [(5, "scale_grad_by_freq", False)],
}


class TrueLookups(TorchFunctionMode):
    """Switches off the options of an embedding lookup that change its backward pass alone."""

    has_switched = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        args, kwargs = list(args), dict(kwargs or {})
        for position, name, value in _TRUE_GRADIENT.get(func, ()):
            given = args[position] if position < len(args) else kwargs.get(name, value)
            if given is not value and not torch.compiler.is_compiling():
                self.has_switched = True
            if position < len(args):
                args[position] = value
            else:
                kwargs[name] = value
        return func(*args, **kwargs)


def unpadded_rows(module: nn.Module) -> dict[Tensor, Any]:
    """All rows but the padding, for tables whose lookup `TrueLookups` may not reach."""
    layers: Iterator[Any] = module.modules()
    return {
        one.weight: np.delete(np.arange(len(one.weight)), one.padding_idx)
        for one in layers
        if isinstance(getattr(one, "padding_idx", None), int)
        and getattr_static(one, "forward") not in (nn.Embedding.forward, nn.EmbeddingBag.forward)
        and isinstance(getattr(one, "weight", None), nn.Parameter)
        and len(one.weight) > 1
    }


def switch_off_alterations(module: nn.Module, undo: Undo) -> list[str]:
    """Switches off the options that are attributes, and returns a note on each kind that was on."""
    notes = set()

    def switch(owner: object, option: str, value: object) -> None:
        undo.push(setattr, owner, option, getattr(owner, option))
        setattr(owner, option, value)
        notes.add(f"{option} alters the gradient on purpose, and was off for this check.")

    for one in module.modules():
        if getattr(one, "scale_grad_by_freq", False) is True:
            switch(one, "scale_grad_by_freq", False)
        if isinstance(one, _EMBEDDINGS) and one.max_norm is not None:
            # Autograd does not see the rescaling, and gives the gradient at the rescaled table.
            table = one.weight.data
            undo.push(table.copy_, table.clone())
            table.copy_(torch.renorm(table, one.norm_type, 0, one.max_norm))
            switch(one, "max_norm", None)
        # Spectral normalisation treats the vectors that it has just updated as constants.
        for owner in (one, *one._forward_pre_hooks.values()):
            if getattr(owner, "n_power_iterations", 0):
                switch(owner, "n_power_iterations", 0)
    return sorted(notes)
