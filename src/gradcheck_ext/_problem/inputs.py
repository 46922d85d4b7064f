"""x as the engine sees it: one variable for each distinct array, and memory for f to read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._arrays import (
    NUMPY,
    DeviceArray,
    Indices,
    Values,
    framework_of,
    plain,
    resident,
)
from .._core import GUARD_BYTES, Access, Description, Discovery, Undo, Variable, find_overlap, label
from .._storage import SMALL_ARRAY, Memory
from .arguments import whole_number
from .constants import Constants
from .indices import chosen_leaves, per_leaf
from .saved import borrow
from .trees import PyTree, flatten
from .turns import take_turn


class Selection(NamedTuple):
    checked: bool
    rows: Indices | None
    cols: Indices | None
    is_unread_elsewhere: bool


@dataclass(frozen=True)
class Recipe:
    """What makes the same inputs again, over other memory or in another process."""

    x: PyTree
    selections: list[Selection]
    inplace: bool
    max_memory: int | None

    def build(self, undo: Undo | None) -> "Inputs":
        inputs = Inputs(self.x, undo, inplace=self.inplace, max_memory=self.max_memory)
        self.select(inputs)
        return inputs

    def select(self, inputs: "Inputs") -> None:
        for variable, selection in zip(inputs.variables, self.selections, strict=True):
            variable.checked, variable.rows, variable.cols, variable.is_unread_elsewhere = selection


class Inputs:
    """`undo` gives back what is borrowed from x. It is None where x is nobody else's."""

    largest_simple = SMALL_ARRAY  # bytes of a NumPy array that the core sets up by itself

    def __init__(
        self,
        x: PyTree,
        undo: Undo | None,
        *,
        wrt: object = None,
        rows: object = None,
        cols: object = None,
        inplace: bool = False,
        max_memory: int | None = None,
        guard_bytes: int = GUARD_BYTES,
        aligned: bool = False,
    ) -> None:
        self.tree, self.guard_bytes = flatten(x, "x"), guard_bytes
        self._lenders: list[tuple[int, Callable[[], object]]] = []
        self._restricted: list[int] = []
        self._writers: list[Callable[[], object]] = []
        if inplace and undo:
            take_turn(self.tree.leaves, undo)

        self._settings, self._views = self.tree.settings(), dict[int, Description | None]()
        self._refusals: dict[int, TypeError] = {}
        paths, leaves = self.tree.paths, self.tree.leaves
        found = Discovery(paths, leaves, NUMPY, self._describe, inplace, self.largest_simple)
        self.variables, self._given, unfinished = found.variables, found.given, found.unfinished
        self.undifferentiated = [k for k in found.others if k not in self._settings]
        if self._refusals:
            floats = {*self._refusals, *(k for one in self.variables for k in one.leaves)}
            for number in self._refusals.keys() & chosen_leaves(wrt, self.tree, sorted(floats)):
                raise self._refusals[number]
        if not self.variables:
            raise _nothing_to_differentiate(x)
        is_one_to_one = len(self.variables) == len(paths)
        self.paths = paths if is_one_to_one else [one.path for one in self.variables]
        if not (wrt is rows is cols is None):
            self._select(wrt, rows, cols)
        frameworks = (one.framework for one in sorted(unfinished, key=lambda one: not one.checked))
        self.framework = next((one for one in frameworks if one is not NUMPY), NUMPY)
        self.conjugate = self.framework.conjugate

        limit = None if max_memory is None else whole_number("max_memory", max_memory)
        self.memory = Memory(limit, [one.x for one in unfinished], aligned)
        borrowed = []
        for one in unfinished:
            one.may_be_lazy = one.framework.may_be_lazy(self.leaf_of(one))
            if inplace and one.framework.is_mutable(self.leaf_of(one)):
                borrowed.append(one)
            else:
                self._copy(one)
        if borrowed:
            self._borrow(borrowed, undo or Undo())
        self.constants = Constants(self.tree, self.undifferentiated)
        self.notes = self.constants.notes
        if inplace:
            self.constants.borrow(undo or Undo(), guard_bytes)
        else:
            self._given = self.constants.copy(self._given, self.memory)

    def _describe(self, number: int) -> Description | None:
        leaf = self.tree.leaves[number]
        if number in self._settings:
            return None
        # Once for each object, so that it is seen to be tied even if its view is a copy. Equal
        # numbers may be one object, and are not tied.
        if id(leaf) not in self._views or isinstance(leaf, float | complex | np.generic):
            framework = framework_of(leaf)
            device = framework.on_device(leaf)
            try:
                x = (device and resident(leaf)) or framework.input_view(leaf)
            except TypeError as refusal:  # such as of float8, which wrt may yet hold fixed
                self._refusals[number] = refusal
                return None
            self._views[id(leaf)] = None if x is None else Description(framework, x, device or x)
        return self._views[id(leaf)]

    def leaf_of(self, variable: Variable) -> Any:
        """The caller's own array."""
        return self.tree.leaves[variable.leaves[0]]

    def _copy(self, variable: Variable) -> None:
        x, framework = variable.x, variable.framework
        if isinstance(x, DeviceArray):
            variable.work = x.zeros()
        elif mapped := self.memory.map_instead(x, variable.name):
            (variable.x, variable.work), variable.access = mapped, Access.MAPPED
        else:
            variable.x = x = plain(x)
            variable.work = framework.scratch(
                x, self.memory.strides_for(x), x.dtype, self.leaf_of(variable)
            )
        self._lend(variable)

    def _lend(self, variable: Variable) -> None:
        lend = variable.framework.lender(variable.work, self.leaf_of(variable))
        for number in variable.leaves:
            self._given[number] = variable.work
            if lend:
                self._lenders.append((number, lend))

    def _borrow(self, variables: list[Variable], undo: Undo) -> None:
        for one in variables:
            one.access = Access.IN_PLACE
            if isinstance(one.x, np.ndarray):
                one.has_room = self.memory.will_write(one.x, one.rows, one.name)
        written = [one for one in self.variables if one.access == Access.IN_PLACE]
        _refuse_overlap(written, [v.framework.on_device(self.leaf_of(v)) or v.x for v in written])
        for one in variables:
            one.x = one.work = plain(one.x) if isinstance(one.x, np.ndarray) else one.x
            for number in one.leaves:
                self._given[number] = self.tree.leaves[number]
            if write := one.framework.writer(one.x, self.leaf_of(one)):
                self._writers.append(write)
        borrow([self.tree.leaves[number] for one in variables for number in one.leaves], undo)
        undo.push(self.write_through)

    def _select(self, wrt: object, rows: object, cols: object) -> None:
        owners = {number: one for one in self.variables for number in one.leaves}
        checked = chosen_leaves(wrt, self.tree, sorted(owners))
        for variable in self.variables:
            variable.checked = False
        for number in checked:
            owners[number].checked = True
        for argument, given in (("rows", rows), ("cols", cols)):
            for number, indices in per_leaf(given, self.tree, checked, argument).items():
                if number not in owners:
                    raise ValueError(
                        f"{argument} is given for {label('x', self.tree.paths[number])}, which "
                        "holds no floats; leave it out"
                    )
                before = getattr(owners[number], argument)
                if before is not None:  # a tied array, restricted under two names
                    indices = np.concatenate([before, np.setdiff1d(indices, before)])
                setattr(owners[number], argument, indices)

    def restrict(self, rows_read: Mapping[int, Indices]) -> None:
        """To the rows that f was found to read of some variables, in place of any found before."""
        for number in {*self._restricted, *rows_read}:
            variable = self.variables[number]
            variable.rows, variable.is_unread_elsewhere = rows_read.get(number), number in rows_read
        self._restricted = list(rows_read)

    def recipe(self) -> Recipe:
        leaves = list(self.tree.leaves)
        for variable in self.variables:
            for number in variable.leaves:  # pickling ties only what is one object
                leaves[number] = self.leaf_of(variable)
        return Recipe(
            self.tree.rebuild(leaves),
            [
                Selection(one.checked, one.rows, one.cols, one.is_unread_elsewhere)
                for one in self.variables
            ],
            any(one.access == Access.IN_PLACE for one in self.variables),
            self.memory.max_memory,
        )

    @property
    def is_one_array(self) -> bool:
        """Whether `current` returns the same object every time."""
        return self.tree.spec is None and not self._lenders and not self._writers

    def current(self) -> PyTree:
        """x as the engine has just perturbed it, in new containers in case f changes them."""
        return self.tree.rebuild(self.current_leaves())

    def current_leaves(self) -> list[Any]:
        self.write_through()
        self.constants.lend(self._given)
        for number, lend in self._lenders:
            self._given[number] = lend()
        return self._given

    def write_through(self) -> None:
        """Makes what the engine has written known to the caller's own arrays."""
        for write in self._writers:
            write()

    def make_tangents(self) -> None:
        for one in self.variables:
            work = one.work
            one.tangent = (
                work.zeros() if isinstance(work, DeviceArray) else np.zeros(work.shape, work.dtype)
            )

    def shaped_like_x(self, arrays: Sequence[Values | None]) -> PyTree:
        """One array for each variable, in the structure and the types of x; None elsewhere."""
        leaves: list[object] = [None] * len(self._given)
        for variable, array in zip(self.variables, arrays, strict=True):
            if array is not None:
                for number in variable.leaves:
                    leaf = self.tree.leaves[number]
                    leaves[number] = framework_of(leaf).like(array, leaf)
        return self.tree.rebuild(leaves)


def _nothing_to_differentiate(x: PyTree) -> Exception:
    if callable(x):
        return TypeError(
            "x is a function; it must be the point to check at, as in check(f, x, grad). "
            "For a PyTorch module, use gradcheck_ext.torch.check_module"
        )
    kind = f"an array of {x.dtype}" if hasattr(x, "dtype") else f"a {type(x).__name__}"
    return ValueError(
        f"there is nothing to differentiate: x ({kind}) holds no float or complex "
        "values; integers pass through, so write 3.0 for 3, or use astype(float)"
    )


def _refuse_overlap(variables: list[Variable], places: list[Values]) -> None:
    if (overlap := find_overlap(places)) is None:
        return
    first, second = overlap
    if first == second:
        raise ValueError(
            f"inplace=True, but entries of {variables[first].name} share memory (its strides are "
            f"{places[first].strides}); leave inplace off, or pass a contiguous copy"
        )
    raise ValueError(
        f"inplace=True, but {variables[first].name} and {variables[second].name} are different "
        "views of the same memory; pass the underlying array once, or leave inplace off"
    )
