"""What a check does is no part of a recording that it runs inside, as in a recorded test."""

import threading
from collections.abc import Callable

from .._core import Undo

# For each thread, what pauses each of its recordings until an Undo is left, outermost first.
_pauses: dict[int, list[Callable[[Undo], None]]] = {}


def pause_recordings(undo: Undo) -> None:
    if pauses := _pauses.get(threading.get_ident()):
        pauses[-1](undo)


def on_pause(pause: Callable[[Undo], None], undo: Undo) -> None:
    pauses = _pauses.setdefault(threading.get_ident(), [])
    undo.push(pauses.__delitem__, slice(len(pauses), None))
    pauses.append(pause)
