"""Copies of x that stand in for it, in its own types or in a wider one."""

from typing import Any

import numpy as np

from .._arrays import DeviceArray, DType, plain, wider
from .._core import Variable
from .inputs import Inputs, Recipe

# With rows= or cols=, an array is widened only while it is this small, or this much of it is checked.
_SMALL = 1 << 16
_CHECKED_SHARE = 1 / 16


class StandIns(Inputs):
    """`real` holds the leaves that are perturbed in place, which f may read by other ways."""

    largest_simple = 0

    def __init__(self, recipe: Recipe, wide: DType | None) -> None:
        self.wide = wide
        super().__init__(recipe.x, None, max_memory=recipe.max_memory)
        recipe.select(self)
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
            variable.x = plain(x)
            variable.work = framework.scratch(
                x, self.memory.strides_for(x), dtype, self.leaf_of(variable)
            )
        return self._lend(variable)

    def lent(self, number: int) -> Any:
        """What f was last handed as this leaf."""
        return self._given[number]


def can_afford(inputs: Inputs, wide: DType) -> bool:
    """Whether wide copies fit in memory, and their cost follows the entries that are checked."""
    host = [one for one in inputs.variables if isinstance(one.x, np.ndarray)]
    needed = sum(one.x.size * wider(one.x.dtype, wide).itemsize for one in host)
    return all(map(_is_mostly_checked, inputs.variables)) and inputs.memory.has_room_for(needed)


def _is_mostly_checked(variable: Variable) -> bool:
    shape, share = variable.x.shape, 1.0
    for indices, axis in ((variable.rows, 0), (variable.cols, -1)):
        if indices is not None and variable.x.size:
            share *= len(indices) / shape[axis]
    return variable.x.size <= _SMALL or share >= _CHECKED_SHARE
