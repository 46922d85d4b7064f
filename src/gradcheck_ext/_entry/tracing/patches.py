"""Changing a framework for a while."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from ..._core import Undo


def patch(owner: object, name: str, around: Callable[..., Any], undo: Undo) -> None:
    """`around` gets the original function, and then the arguments."""
    original = getattr(owner, name)

    def patched(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    undo.push(setattr, owner, name, original)
    setattr(owner, name, patched)


def when_imported(name: str, action: Callable[[], None], undo: Undo) -> None:
    """To import the module now would ignore the environment that a script sets up for it."""
    if name in sys.modules:
        return action()
    watcher = _Watcher(name, action)
    undo.push(watcher.stop)
    sys.meta_path.insert(0, watcher)


class _Watcher:
    """A finder that leaves the finding to the others, and stands before their loader."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action, self._is_finding = name, action, False
        self._loader: Any = None

    def stop(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self._is_finding = False
        if spec:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self in sys.meta_path:
            self.stop()
            self._action()
