"""The state that DDP and FSDP2 keep from one call to the next, outside the module."""

import sys
from collections.abc import Iterator
from typing import Any

from torch import nn

from ..._claims.torch.collectives import needs_group
from ..._core import Undo
from ..._problem.torch_state import Snapshot

_FSDP_SWITCHES = ("reduce_grads", "all_reduce_grads", "reshard_after_backward")


def _is_instance(value: object, module: str, name: str) -> bool:
    """Of a class in torch.distributed, which is not imported for that."""
    return isinstance(value, getattr(sys.modules.get(f"torch.distributed.{module}"), name, ()))


def is_dtensor(value: object) -> bool:
    return _is_instance(value, "tensor", "DTensor")


def ddp_layers(module: nn.Module) -> Iterator[Any]:
    return (one for one in module.modules() if isinstance(one, nn.parallel.DistributedDataParallel))


def _fsdp_layers(module: nn.Module) -> Iterator[Any]:
    return (one for one in module.modules() if _is_instance(one, "fsdp", "FSDPModule"))


def refuse_without_group(module: nn.Module) -> None:
    """Their gradients are synced by hooks that a plain check would not run."""
    if any(one.process_group.size() > 1 for one in ddp_layers(module)):
        raise needs_group("the module holds a DistributedDataParallel")
    if any(_is_instance(one, "fsdp", "FullyShardedDataParallel") for one in module.modules()):
        raise needs_group("the module holds a FullyShardedDataParallel")
    if any(map(is_dtensor, module.parameters())):
        raise needs_group("the module holds a DTensor")


def reshard(module: nn.Module) -> None:
    """FSDP keeps gathered weights after a forward pass, and would not see the next ones."""
    for layer in _fsdp_layers(module):
        layer.reshard()


def expect_no_backward(module: nn.Module) -> None:
    """Or else DDP would count the coming forward pass as the start of an iteration."""
    for layer in ddp_layers(module):
        layer.require_backward_grad_sync = False


def keep_fsdp_state(module: nn.Module, snapshot: Snapshot, undo: Undo) -> None:
    """Its switches, and the gradients that it accumulates before it reduces them."""
    for state in (one._get_fsdp_state() for one in _fsdp_layers(module)):
        for group in getattr(state, "_fsdp_param_groups", None) or filter(
            None, [state._fsdp_param_group]
        ):
            for key in _FSDP_SWITCHES:
                snapshot.keep(setattr, group, key, getattr(group, key))
            for one in group.fsdp_params:
                gradient = getattr(getattr(one, "_unsharded_param", None), "grad", None)
                undo.push(_set_unreduced, one, one.unsharded_accumulated_grad, gradient)
                snapshot.keep(_set_unreduced, one, None, None)


def _set_unreduced(parameter: Any, accumulated: object, gradient: object) -> None:
    parameter.unsharded_accumulated_grad = accumulated
    if hasattr(parameter, "_unsharded_param"):
        parameter._unsharded_param.grad = gradient


def abandon_iteration(module: nn.Module) -> None:
    """After an exception in the middle of one."""
    for layer in _fsdp_layers(module):
        if layer._get_fsdp_state()._is_root and hasattr(layer, "reset_iter_state"):
            layer.reset_iter_state()
    for layer in ddp_layers(module):
        layer._has_rebuilt_buckets = False
        layer.reducer._reset_state()
