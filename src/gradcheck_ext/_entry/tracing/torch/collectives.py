"""Stopping a replay at a collective, which no other rank would join."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..calls import Unreplayable


def may_communicate() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def no_collectives() -> AbstractContextManager[object]:
    return _NoCollectives() if may_communicate() else nullcontext()  # type: ignore[no-untyped-call]


class _NoCollectives(TorchDispatchMode):
    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if "c10d" in func.namespace or func.namespace in ("_dtensor", "symm_mem"):
            name = func.name().partition("::")[2].strip("_")
            raise Unreplayable(f"it calls a collective ({name}), and so was not replayed.")
        return func(*args, **(kwargs or {}))
