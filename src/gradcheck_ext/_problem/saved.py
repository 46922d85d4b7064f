"""The values of arrays that the engine does not move, kept so that what f writes can be undone."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._arrays import framework_of
from .._core import Undo, enclosing_blocks

STATE_BYTES = 1 << 29  # that are saved of the arrays that are neither checked nor buffers

_SMALL = 1 << 19  # bytes that are always saved, and compared before every call
_SAMPLE = 256  # entries that are watched in an array that is too large to save
_STRIDE = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, and fall in step with no axis


class Overwritten(BaseException):
    """Stops the check. An Exception from a call of f would be taken for the edge of its domain."""


def is_writable(bits: object) -> bool:
    return bits.flags.writeable if isinstance(bits, np.ndarray) else bits is not None


def borrow(leaves: Sequence[object], undo: Undo) -> None:
    """Saves all but the values of leaves that f is handed as they are."""
    for framework in set(map(framework_of, leaves)):
        framework.borrow([leaf for leaf in leaves if framework_of(leaf) is framework], undo)


def overlapping(leaves: Sequence[object], others: Sequence[object]) -> list[bool]:
    """For each leaf, whether its memory lies among that of the others."""
    places = [framework_of(leaf).place(leaf) for leaf in (*leaves, *others)]
    blocks = enclosing_blocks(places)
    taken = {(begin, end) for begin, end in blocks[len(leaves) :] if begin < end}
    return [block in taken for block in blocks[: len(leaves)]]


class Saved:
    """The bits of one array: all of them, or a sample if they are more than `room`.

    An `original` holds the same bits and is never written, so that no copy is needed.
    """

    def __init__(self, name: str, bits: Any, room: float, original: Any = None) -> None:
        self.name, self._bits, self._sample = name, bits, None
        self.nbytes: int = bits.nbytes
        self.was_written = False
        self._calls = 0
        if original is not None:
            self._values = original
        elif self.nbytes <= max(room, _SMALL):
            self._values = framework_of(bits).copy(bits)
        else:
            positions = np.arange(_SAMPLE) * _STRIDE % 1 * math.prod(bits.shape)
            self._sample = np.unravel_index(positions.astype(np.int64), bits.shape)
            self._values = bits[self._sample]

    @classmethod
    def each(cls, leaves: Iterable[tuple[str, object]], room: float = math.inf) -> list["Saved"]:
        """Of the named leaves that can be written. The smallest have first call on the room."""
        named = [(name, framework_of(leaf).bits(leaf)) for name, leaf in leaves]
        writable = [(name, bits) for name, bits in named if is_writable(bits)]
        saved = []
        for name, bits in sorted(writable, key=lambda pair: pair[1].nbytes):
            saved.append(cls(name, bits, room))
            room -= bits.nbytes if bits.nbytes > _SMALL else 0
        return saved

    @property
    def is_whole(self) -> bool:
        return self._sample is None

    def has_changed(self) -> bool:
        now = self._bits if self._sample is None else self._bits[self._sample]
        return not framework_of(now).equal(now, self._values)

    def restore(self) -> bool:
        """True if there was something to put back. It writes only then."""
        if not self.has_changed():
            return False
        if not self.is_whole:
            raise Overwritten(
                f"f overwrote {self.name}, which is too large to be saved ({self.nbytes:,} bytes) "
                "and may stay changed; make f work on a copy of it"
            )
        framework_of(self._bits).upload(self._bits, self._values)
        self.was_written = True
        return True

    def refresh(self, is_suspect: bool = False) -> None:
        """Before a call of f. A large array that f has left alone is compared ever more rarely."""
        calls, self._calls = self._calls, self._calls + 1
        is_due = calls.bit_count() == 1 and calls.bit_length() % 2 == 1  # 1, 4, 16 ...
        if is_due or is_suspect or self.was_written or self.nbytes <= _SMALL or not self.is_whole:
            self.restore()

    def give_back(self) -> None:
        """The step for an Undo, to which an Overwritten would be an interruption."""
        try:
            self.restore()
        except Overwritten as error:
            raise RuntimeError(*error.args) from None
