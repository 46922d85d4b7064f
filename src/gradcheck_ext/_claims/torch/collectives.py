"""Stepping in before each collective of torch.distributed, be it called from Python or from C++."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import distributed

from ..._core import Undo

Interceptor = Callable[[str, Any, Any], None]  # gets its name, process group and first tensors

POINT_TO_POINT = ("send", "recv", "recv_any_source")

_KEY = torch._C.DispatchKey.BackendSelect  # which every call passes, whatever its tensors
_interceptors: list[tuple[int, Interceptor]] = []
_libraries: list[torch.library.Library] = []
_lock = threading.Lock()


def may_communicate() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def intercept_collectives(interceptor: Interceptor, undo: Undo) -> None:
    """Those of this thread, and of backward passes, which may run on others."""
    if not may_communicate():
        return
    entry = threading.get_ident(), interceptor
    undo.push(_remove, entry)
    with _lock:
        _interceptors.append(entry)
        if not _libraries:
            _libraries.append(torch.library.Library("c10d", "IMPL"))
            for name in torch._C._dispatch_get_all_op_names():
                if name.startswith("c10d::"):
                    _register(name.removeprefix("c10d::"))


def refuse_collectives(undo: Undo) -> None:
    def refuse(name: str, group: Any, _: object) -> None:
        if group.size() > 1:
            raise needs_group(f"f calls a collective ({name})")

    intercept_collectives(refuse, undo)


def needs_group(cause: str) -> ValueError:
    return ValueError(
        f"{cause}, so the ranks must be checked together; call check_module on each of them, with "
        "group=torch.distributed.group.WORLD or the group that they form"
    )


def _remove(entry: tuple[int, Interceptor]) -> None:
    with _lock:
        if entry in _interceptors:
            _interceptors.remove(entry)
        while _libraries and not _interceptors:
            _libraries.pop()._destroy()


def _register(name: str) -> None:
    op = getattr(torch.ops.c10d, name).default
    types = [str(one.type) for one in op._schema.arguments]
    for position in (k for k, kind in enumerate(types) if kind.endswith("ProcessGroup")):
        kernel = partial(_kernel, op, name.strip("_"), position)
        _libraries[0].impl(name, kernel, _KEY.name, with_keyset=True)


def _kernel(op: Any, name: str, position: int, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_in_backward = torch._C._current_graph_task_id() != -1
    for thread, interceptor in _interceptors[::-1]:
        if thread == threading.get_ident() or is_in_backward:
            interceptor(name, distributed.ProcessGroup.unbox(args[position]), args[0])
            break
    return op.redispatch(keys & torch._C._dispatch_keyset_full_after(_KEY), *args, **kwargs)
