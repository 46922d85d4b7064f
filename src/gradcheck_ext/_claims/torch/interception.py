"""Stepping into every call of a torch.autograd.Function, also where `apply` was bound long ago."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from torch.autograd.function import _SingleLevelFunction

from ..._core import Undo

# Gets the class, what goes on with the call, and its arguments.
Interceptor = Callable[..., Any]

_interceptors: list[Interceptor] = []
_lock = threading.Lock()


def intercept_functions(interceptor: Interceptor, undo: Undo) -> None:
    undo.push(_remove, interceptor)
    with _lock:
        _interceptors.append(interceptor)
        # `Function.apply` ends by calling that of its base class.
        _SingleLevelFunction.apply = classmethod(_apply)  # type: ignore[attr-defined]


def _remove(interceptor: Interceptor) -> None:
    with _lock:
        if interceptor in _interceptors:
            _interceptors.remove(interceptor)
        if not _interceptors and "apply" in vars(_SingleLevelFunction):
            del _SingleLevelFunction.apply  # type: ignore[attr-defined]


def _apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    proceed = super(_SingleLevelFunction, cls).apply
    for interceptor in tuple(_interceptors):
        proceed = partial(interceptor, cls, proceed)
    return proceed(*args, **kwargs)
