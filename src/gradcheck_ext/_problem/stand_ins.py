"""Copies of x that stand in for it, in its own types or in a wider one."""

from typing import Any

import numpy as np

from .._arrays import DeviceArray, DType, plain, wider
from .._core import LAZY_BYTES, Variable
from .inputs import Inputs, Recipe

# An array that is copied whole is widened only while it is this small, or this much of it is checked.
_SMALL = 1 << 16
_CHECKED_SHARE = 1 / 16


class StandIns(Inputs):
    """`real` holds the leaves that are perturbed in place, which f may read by other ways."""

    largest_simple = 0

    def __init__(self, recipe: Recipe, wide: DType | None) -> None:
        self.wide = wide
        super().__init__(recipe.x, None, max_memory=recipe.max_memory)
        recipe.select(self)
        if wide is not None and not self.memory.has_room_for(_bytes(self.variables, wide)):
            for one in filter(_is_lazy, self.variables):
                one.has_room = False
        borrowed = self.variables if recipe.inplace else []
        self.real = {number: self.leaf_of(one) for one in borrowed for number in one.leaves}

    def _copy(self, variable: Variable) -> None:
        x, framework = variable.x, variable.framework
        if self.wide is None:
            return super()._copy(variable)
        dtype = wider(x.dtype, self.wide)
        if isinstance(x, DeviceArray):
            variable.work = x.wrap(framework.astype(x.native, dtype))
        else:
            variable.x = x if x.dtype.isnative else plain(x)
            variable.work = framework.scratch(
                x, self.memory.strides_for(x), dtype, self.leaf_of(variable)
            )
        return self._lend(variable)

    def lent(self, number: int) -> Any:
        """What f was last handed as this leaf."""
        return self._given[number]


def can_afford(inputs: Inputs, wide: DType) -> bool:
    """Whether wide copies fit in memory, and their cost follows the entries that are checked."""
    eager = [one for one in inputs.variables if not _is_lazy(one)]
    lazy = filter(_is_lazy, inputs.variables)
    needed = _bytes(eager, wide) + sum(
        int(one.checked * _share(one) * _bytes([one], wide)) for one in lazy
    )
    is_mostly_checked = (one.x.size <= _SMALL or _share(one) >= _CHECKED_SHARE for one in eager)
    return all(is_mostly_checked) and inputs.memory.has_room_for(needed)


def _bytes(variables: list[Variable], wide: DType) -> int:
    host = (one.x for one in variables if isinstance(one.x, np.ndarray))
    return sum(x.size * wider(x.dtype, wide).itemsize for x in host)


def _is_lazy(variable: Variable) -> bool:
    """Whether the engine fills only the pages of its copy that are touched."""
    x, is_partly_checked = variable.x, variable.rows is not None or not variable.checked
    is_large = isinstance(x, np.ndarray) and x.nbytes >= LAZY_BYTES and x.flags.c_contiguous
    return variable.may_be_lazy and is_partly_checked and is_large


def _share(variable: Variable) -> float:
    """Of its entries, that are checked."""
    shape, share = variable.x.shape, 1.0
    for indices, axis in ((variable.rows, 0), (variable.cols, -1)):
        if indices is not None and variable.x.size:
            share *= len(indices) / shape[axis]
    return share
