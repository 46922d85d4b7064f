"""Keeping x intact from one example to the next, which the engine sees as one evaluation."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import _core
from ._variables import Variable

# Larger arrays are not copied to be watched, so that a check in place does not depend on their size.
_SMALL = 1 << 16


class ExampleGuard:
    """Learns from the first call which arrays f overwrites, and pays for copies of those alone."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._watched = [
            one
            for one in variables
            if isinstance(one.work, np.ndarray)
            and (one.access == _core.COPY or one.work.size <= _SMALL)
        ]
        self._is_first = True

    def each(self, examples: Sequence[Any]) -> Iterator[Any]:
        learning, self._is_first = self._is_first, False
        saved = [
            (one, one.x if learning and _is_at_x(one) else one.work.copy()) for one in self._watched
        ]
        for example in examples:
            yield example
            if learning:
                # An array that holds NaN counts as overwritten, which costs only the copies.
                saved = [(one, was) for one, was in saved if not np.array_equal(one.work, was)]
                self._watched, learning = [one for one, _ in saved], False
            for one, was in saved:
                one.work[...] = was


def _is_at_x(variable: Variable) -> bool:
    """Whether x can stand in for a copy. An executor's worker starts at a perturbed point."""
    return variable.access == _core.COPY and bool(np.array_equal(variable.work, variable.x))
