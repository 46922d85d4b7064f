"""x as the engine sees it: one variable for each distinct array, and memory for f to read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import (
    NUMPY,
    DeviceArray,
    Framework,
    Indices,
    Values,
    framework_of,
    plain,
    resident,
)
from .._core import GUARD_BYTES, Access, Undo, address, find_overlap
from .._core import Variable as EngineVariable
from .._report import Path
from .._storage import Memory
from .arguments import whole_number
from .indices import chosen_leaves, per_leaf
from .saved import Saved, is_writable
from .trees import PyTree, Tree, flatten, label
from .turns import take_turn

_NUMBERS = (float, complex, np.generic)  # equal ones may be one object, and are not tied


@dataclass(slots=True)
class Variable:
    path: Path
    name: str
    leaves: list[int]  # more than one if it is tied
    framework: Framework
    x: Values
    work: Values
    access: Access = Access.COPY
    checked: bool = False
    rows: Indices | None = None
    cols: Indices | None = None
    tangent: Values | None = None

    def for_engine(self) -> EngineVariable:
        restriction = self.checked, self.rows, self.cols
        return EngineVariable(self.name, self.x, self.work, self.access, *restriction, self.tangent)


class Selection(NamedTuple):
    checked: bool
    rows: Indices | None
    cols: Indices | None


@dataclass(frozen=True)
class Recipe:
    """What makes the same inputs again, over other memory or in another process."""

    x: PyTree
    selections: list[Selection]
    inplace: bool
    max_memory: int | None

    def build(self, undo: Undo | None) -> "Inputs":
        inputs = Inputs(self.x, undo, inplace=self.inplace, max_memory=self.max_memory)
        for variable, selection in zip(inputs.variables, self.selections, strict=True):
            variable.checked, variable.rows, variable.cols = selection
        return inputs


class Inputs:
    """`undo` gives back what is borrowed from x. It is None where x is nobody else's."""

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
    ) -> None:
        self.tree, self.guard_bytes = flatten(x, "x"), guard_bytes
        self.notes: list[str] = []
        self._given = list(self.tree.leaves)
        self._lenders: list[tuple[int, Callable[[], object]]] = []
        self._writers: list[Callable[[], object]] = []
        self._constants: list[Saved] = []
        if inplace and undo:
            take_turn(self.tree.leaves, undo)

        self.variables, self.undifferentiated = _find_variables(self.tree)
        if not self.variables:
            raise _nothing_to_differentiate(x)
        owners = {number: one for one in self.variables for number in one.leaves}
        checked = chosen_leaves(wrt, self.tree, sorted(owners))
        for number in checked:
            owners[number].checked = True
        if rows is not None:
            self._restrict("rows", per_leaf(rows, self.tree, checked, "rows"), owners)
        if cols is not None:
            self._restrict("cols", per_leaf(cols, self.tree, checked, "cols"), owners)
        frameworks = (owners[number].framework for number in (*checked, *owners))
        self.framework = next((one for one in frameworks if one is not NUMPY), NUMPY)
        self.conjugate = self.framework.conjugate

        limit = None if max_memory is None else whole_number("max_memory", max_memory)
        self.memory = Memory(limit, [one.x for one in self.variables])
        borrowed = []
        for one in self.variables:
            if inplace and one.framework.is_mutable(self.leaf_of(one)):
                borrowed.append(one)
            else:
                self._copy(one)
        if borrowed:
            self._borrow(borrowed, undo or Undo())
        if self.undifferentiated:
            self._pass_through(self.undifferentiated, inplace, undo or Undo())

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
            variable.work = framework.scratch(x, self.memory.strides_for(x))
        lend = framework.lender(variable.work, self.leaf_of(variable))
        for number in variable.leaves:
            self._given[number] = variable.work
            if lend:
                self._lenders.append((number, lend))

    def _borrow(self, variables: list[Variable], undo: Undo) -> None:
        places = [one.framework.on_device(self.leaf_of(one)) or one.x for one in variables]
        for one in variables:
            if isinstance(one.x, np.ndarray):
                self.memory.will_write(one.x, one.rows, one.name)
                one.x = one.work = plain(one.x)
            one.access = Access.IN_PLACE
            if write := one.framework.writer(one.x, self.leaf_of(one)):
                self._writers.append(write)
        _refuse_overlap(variables, places)
        leaves = [self.tree.leaves[number] for one in variables for number in one.leaves]
        _save_metadata(leaves, undo)
        undo.push(self.write_through)

    def _pass_through(self, numbers: list[int], inplace: bool, undo: Undo) -> None:
        """Integer arrays are not differentiated, but f may write to them as to any other."""
        arrays: dict[int, tuple[str, Any]] = {}
        for number in numbers:
            leaf, name = self.tree.leaves[number], label("x", self.tree.paths[number])
            if is_writable(framework_of(leaf).bits(leaf)):
                arrays.setdefault(id(leaf), (name, leaf))
            elif _hides_floats(leaf):
                self.notes.append(
                    f"{name} is a {type(leaf).__name__}, whose arrays were not checked; hold them "
                    "in a dict or a dataclass."
                )
        if inplace:
            _save_metadata([leaf for _, leaf in arrays.values()], undo)
            self._constants = Saved.each(arrays.values(), self.guard_bytes)
            for saved in self._constants:
                undo.push(saved.give_back)
            return
        copies = {}
        for key, (name, leaf) in arrays.items():
            framework = framework_of(leaf)
            mapped = self.memory.map_instead(leaf, name)
            copies[key] = mapped[1] if mapped else framework.copy(leaf)
            bits, original = framework.bits(copies[key]), framework.bits(leaf)
            self._constants.append(Saved(name, bits, 0, original))
        for number in numbers:
            self._given[number] = copies.get(id(self._given[number]), self._given[number])

    def _restrict(
        self,
        argument: Literal["rows", "cols"],
        chosen: list[Indices | None],
        owners: dict[int, Variable],
    ) -> None:
        for number, indices in enumerate(chosen):
            if indices is None:
                continue
            if number not in owners:
                raise ValueError(
                    f"{argument} is given for {label('x', self.tree.paths[number])}, which holds "
                    "no floats; leave it out"
                )
            before = getattr(owners[number], argument)
            if before is not None:  # a tied array, restricted under two names
                indices = np.concatenate([before, np.setdiff1d(indices, before)])
            setattr(owners[number], argument, indices)

    def recipe(self) -> Recipe:
        leaves = list(self.tree.leaves)
        for variable in self.variables:
            for number in variable.leaves:  # pickling ties only what is one object
                leaves[number] = self.leaf_of(variable)
        return Recipe(
            self.tree.rebuild(leaves),
            [Selection(one.checked, one.rows, one.cols) for one in self.variables],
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
        self.refresh_constants()
        for number, lend in self._lenders:
            self._given[number] = lend()
        return self._given

    def write_through(self) -> None:
        """Makes what the engine has written known to the caller's own arrays."""
        for write in self._writers:
            write()

    def refresh_constants(self) -> None:
        for saved in self._constants:
            saved.refresh()

    def shaped_like_x(self, arrays: Sequence[Values | None]) -> PyTree:
        """One array for each variable, in the structure and the types of x; None elsewhere."""
        leaves: list[object] = [None] * len(self._given)
        for variable, array in zip(self.variables, arrays, strict=True):
            if array is not None:
                for number in variable.leaves:
                    leaf = self.tree.leaves[number]
                    leaves[number] = framework_of(leaf).like(array, leaf)
        return self.tree.rebuild(leaves)


def _find_variables(tree: Tree) -> tuple[list[Variable], list[int]]:
    """Leaves that are the same view of the same memory are one variable.

    Also the leaves that hold no floats. A dataclass's settings are among neither.
    """
    variables: dict[object, Variable] = {}
    by_id: dict[int, Variable] = {}  # the same object is tied even if its view is a copy
    others, settings = [], tree.settings()
    for number, (path, leaf) in enumerate(zip(tree.paths, tree.leaves, strict=True)):
        if number in settings:
            continue
        variable = by_id.get(id(leaf))
        if variable is None:
            framework = framework_of(leaf)
            device = framework.on_device(leaf)
            x = (device and resident(leaf)) or framework.input_view(leaf)
            if x is None:
                others.append(number)
                continue
            place = device or x
            key = (address(place), place.dtype, place.shape, place.strides, device and device.space)
            new = Variable(path, label("x", path), [], framework, x, x)
            variable = variables.setdefault(key if x.size else number, new)
            if not isinstance(leaf, _NUMBERS):
                by_id[id(leaf)] = variable
        variable.leaves.append(number)
    return list(variables.values()), others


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


def _hides_floats(leaf: object) -> bool:
    attributes = getattr(leaf, "__dict__", {}).values()
    arrays = (one for one in attributes if hasattr(type(one), "__dlpack__"))
    return not hasattr(leaf, "shape") and any("float" in str(one.dtype) for one in arrays)


def _save_metadata(leaves: list[Any], undo: Undo) -> None:
    by_framework: dict[Framework, list[Any]] = {}
    for leaf in leaves:
        by_framework.setdefault(framework_of(leaf), []).append(leaf)
    for framework, own in by_framework.items():
        framework.borrow(own, undo)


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
