"""The calls of hand-written ops that some code makes, one for each kind."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from ..._core import Undo
from ..._report import Op, Report
from .calls import Origin, RecordedCall


class Recorder(Protocol):
    """A framework's part."""

    def install(self, undo: Undo) -> None: ...

    def finish(self, result: object) -> None:
        """Learns what it can from the result of the code."""

    def close(self) -> None:
        """Takes its hooks off whatever the code has left."""


class Recording:
    def __init__(self, skip: Iterable[object] = (), every_call: bool = False) -> None:
        self.skip = list(skip) if isinstance(skip, list | tuple | set | frozenset) else [skip]
        self.every_call = every_call
        self.calls: dict[Hashable, RecordedCall] = {}
        self.unrecorded: dict[str, Op] = {}  # by source
        self.skipped = Counter[str]()  # calls, by the name of their op
        self.after_backward: Callable[[], None] | None = None
        self._unmatched = list(self.skip)

    def skips(self, origin: Origin) -> bool:
        if not any(map(origin.is_named, self.skip)):
            return False
        self.skipped[origin.name] += 1
        self._unmatched = [one for one in self._unmatched if not origin.is_named(one)]
        return True

    def merge_skips(self, other: "Recording") -> None:
        self.skipped += other.skipped
        self._unmatched = [one for one in self._unmatched if one in other._unmatched]

    def add(
        self, kind: Hashable, arrays: Mapping[str, Any], record: Callable[[], RecordedCall]
    ) -> RecordedCall:
        """The call that stands for this one: a new record, unless there is one like it."""
        if self.every_call:
            kind = kind, len(self.calls)
        # A first state of zeros hides most terms of a gradient, so it cannot stand for the others.
        if kind in self.calls and not all(is_uniform(arrays[k]) for k in self.calls[kind].uniform):
            kind = kind, "varied"
        if kind in self.calls:
            self.calls[kind].count += 1
            return self.calls[kind]
        call = self.calls.setdefault(kind, record())
        call.uniform = [k for k in call.floats() if k in arrays and is_uniform(arrays[k])]
        return call

    def give_up(self, origin: Origin, reason: str) -> None:
        report = Report.unmeasured(reason=reason)
        self.unrecorded[origin.source] = Op(origin.name, None, origin.source, report, origin.rule)

    def to_check(self) -> dict[Hashable, RecordedCall]:
        """Those that were differentiated or, if there are none, all that could have been."""
        calls = {kind: one for kind, one in self.calls.items() if one.floats() and not one.is_own}
        if not any(one.differentiated for one in self.calls.values()):
            return calls
        return {kind: one for kind, one in calls.items() if one.chosen()}

    def notes(self) -> Iterator[str]:
        if self.skipped:
            yield f"Skipped, as asked: {', '.join(self.skipped)}."
        if self._unmatched:
            yield f"skip names {', '.join(map(repr, self._unmatched))}, and no such op was met."
        checked = set(self.to_check().values())
        idle = {
            one.origin.name for one in self.calls.values() if not (one in checked or one.is_own)
        }
        if idle := idle - {one.origin.name for one in checked}:
            yield f"Not checked, since nothing differentiates them: {', '.join(sorted(idle))}."


def is_uniform(array: Any) -> bool:
    """Whether it has several entries, all equal. Most arrays show that they are not at once."""
    if math.prod(array.shape) < 2 or "strided" not in str(getattr(array, "layout", "strided")):
        return False
    first = array[(0,) * array.ndim]
    return bool(first == array[(-1,) * array.ndim] and (array == first).all())
