"""Checks that write to the same memory, on different threads, run one after the other."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress

from .._core import Undo
from .saved import overlapping


class _Turn:
    def __init__(self, leaves: Sequence[object], reseeds: bool) -> None:
        self.leaves, self.reseeds, self.thread = leaves, reseeds, threading.get_ident()
        self.running = threading.RLock()
        self.running.acquire()

    def excludes(self, other: "_Turn") -> bool:
        if self.thread == other.thread:
            return False
        return (self.reseeds and other.reseeds) or any(overlapping(self.leaves, other.leaves))

    def end(self) -> None:
        _turns.discard(self)
        with suppress(RuntimeError):  # an earlier attempt has released it
            self.running.release()


_turns: set[_Turn] = set()
_lock = threading.Lock()


def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()
    _turns.clear()


os.register_at_fork(after_in_child=_start_afresh)  # the child has none of the other threads


def take_turn(leaves: Sequence[object], undo: Undo, reseeds: bool = False) -> None:
    """Waits until no other check has these arrays or, with `reseeds`, the global generators."""
    turn = _Turn(leaves, reseeds)
    undo.push(turn.end)
    while True:
        with _lock:
            rival = next(filter(turn.excludes, list(_turns)), None)
            if rival is None:
                _turns.add(turn)
                return
        with rival.running:
            pass
