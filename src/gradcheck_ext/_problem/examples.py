"""Keeping x intact from one example to the next, which the engine sees as one evaluation."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from .._arrays import NUMPY, DeviceArray
from .._core import Access, Variable
from .inputs import Inputs
from .saved import Saved

T = TypeVar("T")

_MOST_COMPARED = 1 << 28  # bytes, in all, while it is learnt what f overwrites


class ExampleGuard:
    """Learns in the first evaluation which arrays f overwrites, and then copies those alone."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._has_learnt = inputs, False
        self.overwritten: list[Variable] = []
        self.extra_calls = 0

    def map(self, f: Callable[[object], T], examples: Sequence[object], recorded: bool) -> list[T]:
        """With `recorded`, a graph keeps what f was given, which is spoilt by putting it back."""
        if self._has_learnt:
            return self._map(f, examples, self._save(self.overwritten), every=1)
        inputs = self._inputs
        mutable = [one for one in inputs.variables if one.framework.is_mutable(inputs.leaf_of(one))]
        saved = self._save(mutable)
        cost = len(examples) * sum(one.nbytes for one in saved if one.is_whole)
        every = 1 + cost // _MOST_COMPARED
        results = self._map(f, examples, saved, every)
        names = {one.name for one in saved if one.was_written}
        self.overwritten = [one for one in mutable if one.name in names]
        self._has_learnt = True
        if not names or (every == 1 and not recorded):
            return results
        self.extra_calls += len(examples)
        return self.map(f, examples, recorded)

    def _map(
        self, f: Callable[[object], T], examples: Sequence[object], saved: list[Saved], every: int
    ) -> list[T]:
        results = []
        for number, example in enumerate(examples):
            results.append(f(example))
            if number % every == 0 or number == len(examples) - 1:
                for one in saved:
                    one.restore()
        return results

    def _save(self, variables: Sequence[Variable]) -> list[Saved]:
        # A check that holds all of an array anyway can afford to hold it once more.
        in_one_part = self._inputs.memory.part_size is None
        saved = []
        held: list[tuple[str, object]] = []
        others: list[tuple[str, object]] = []
        for one in variables:
            if at_x := _saved_by_x(one):
                saved.append(at_x)
                continue
            is_whole = one.checked and one.rows is None and one.cols is None
            is_held = one.access == Access.COPY or (is_whole and in_one_part)
            work = one.work.native if isinstance(one.work, DeviceArray) else one.work
            (held if is_held else others).append((one.name, work))
        return saved + Saved.each(held) + Saved.each(others, self._inputs.guard_bytes)


def _saved_by_x(variable: Variable) -> Saved | None:
    """Where x can stand in for a copy. An executor's worker starts at a perturbed point."""
    work, x = NUMPY.bits(variable.work), NUMPY.bits(variable.x)
    if variable.access != Access.COPY or work is None or variable.work.dtype != variable.x.dtype:
        return None
    saved = Saved(variable.name, work, 0, original=x)
    return None if saved.has_changed() else saved
