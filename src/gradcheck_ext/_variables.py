"""x as the engine sees it: one variable for each distinct array, and memory for f to read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, plain, real_view
from ._frameworks import NUMPY, framework_of, resident
from ._gpu import GpuArray
from ._indices import Indices, chosen_leaves, per_leaf
from ._memory import Memory
from ._trees import Path, flatten, label

_NUMBERS = (float, complex, np.generic)  # equal ones may be one object, and are not tied


@dataclass(slots=True)
class Variable:
    path: Path
    name: str
    leaves: list[int]  # more than one if it is tied
    x: Array
    work: Array
    access: int
    checked: bool = False
    rows: Indices | None = None
    cols: Indices | None = None
    tangent: Array | None = None

    def for_engine(self) -> tuple[Any, ...]:
        tangent = None if self.tangent is None else real_view(self.tangent)
        return (
            self.name,
            real_view(self.x),
            real_view(self.work),
            self.access,
            self.x.dtype.kind == "c",
            self.checked,
            self.rows,
            self.cols,
            tangent,
        )


class Inputs:
    def __init__(
        self,
        x: Any,
        *,
        wrt: Any,
        rows: Any,
        cols: Any,
        inplace: bool,
        max_memory: int | None = None,
    ) -> None:
        self.tree = flatten(x, "x")
        self.variables: list[Variable] = []
        self._given = list(self.tree.leaves)
        self._lenders: list[tuple[int, Callable[[], Any]]] = []
        self._writers: list[Callable[[], Any]] = []

        # Once for each object, so that it is seen to be tied even if its view is a copy.
        keyed = [(_identity(leaf), leaf) for leaf in self.tree.leaves]
        known = {
            key: resident(leaf) or framework_of(leaf).input_view(leaf)
            for key, leaf in dict(keyed).items()
            if not isinstance(leaf, _NUMBERS)
        }
        views = [known[key] if key in known else NUMPY.view(leaf) for key, leaf in keyed]
        inexact = [number for number, view in enumerate(views) if view is not None]
        if not inexact and callable(x):
            raise TypeError(
                "x is a function; it must be the point to check at, as in check(f, x, grad). "
                "For a PyTorch module, use gradcheck_ext.torch.check_module"
            )
        if not inexact:
            raise ValueError(
                f"there is nothing to differentiate: x ({_kind(x)}) holds no float or complex "
                "values; integers pass through, so write 3.0 for 3, or use astype(float)"
            )
        checked = chosen_leaves(wrt, self.tree, inexact)
        frameworks = (framework_of(self.tree.leaves[number]) for number in (*checked, *inexact))
        self.framework = next((one for one in frameworks if one is not NUMPY), NUMPY)
        self.conjugate = self.framework.conjugate

        owners: dict[int, Variable] = {}
        groups = _group_tied(views, inexact)
        self.memory = Memory(max_memory, [views[numbers[0]] for numbers in groups])
        for numbers in groups:
            view = views[numbers[0]]
            assert view is not None
            self.variables.append(self._make_variable(numbers, view, inplace))
            owners.update(dict.fromkeys(numbers, self.variables[-1]))
        for number in checked:
            owners[number].checked = True
        for argument, indices in (("rows", rows), ("cols", cols)):
            if indices is not None:
                self._restrict(argument, per_leaf(indices, self.tree, checked, argument), owners)
        if inplace:
            written = [one for one in self.variables if one.access == _core.IN_PLACE]
            _refuse_overlap(written, [self._footprint(one) for one in written])
            for one in written:
                self.memory.will_save(one.x, one.rows)

    def _footprint(self, variable: Variable) -> Array:
        leaf = self.tree.leaves[variable.leaves[0]]
        array = framework_of(leaf).on_gpu(leaf)
        return array.footprint() if array else variable.x

    def _make_variable(self, numbers: list[int], view: Array, inplace: bool) -> Variable:
        path, leaf = self.tree.paths[numbers[0]], self.tree.leaves[numbers[0]]
        name, framework = label("x", path), framework_of(leaf)
        if inplace and framework.is_mutable(leaf):
            self.memory.mappings.refuse_shared(view, name)
            _refuse_unwritable(view, name)
            x = plain(view)
            if write := framework.writer(x, leaf):
                self._writers.append(write)
            return Variable(path, name, numbers, x, x, _core.IN_PLACE)

        if isinstance(view, GpuArray):
            x, work, access = view, view.zeros(), _core.COPY
        elif mapped := self.memory.map_instead(view, name):
            (x, work), access = mapped, _core.MAPPED
        else:
            x = plain(view)
            work, access = framework.scratch(x), _core.COPY
        lend = framework.lender(work, leaf)
        for number in numbers:
            self._given[number] = work
            if lend:
                self._lenders.append((number, lend))
        return Variable(path, name, numbers, x, work, access)

    def _restrict(
        self, argument: str, chosen: list[Indices | None], owners: dict[int, Variable]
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

    @property
    def has_writers(self) -> bool:
        return bool(self._writers)

    @property
    def is_one_array(self) -> bool:
        """Whether `current` returns the same object every time."""
        return self.tree.spec is None and not self._lenders and not self._writers

    def current(self) -> Any:
        """x as the engine has just perturbed it, in new containers in case f changes them."""
        return self.tree.rebuild(self.current_leaves())

    def current_leaves(self) -> list[Any]:
        self.write_through()
        for number, lend in self._lenders:
            self._given[number] = lend()
        return self._given

    def write_through(self) -> None:
        """Makes what the engine has written known to the caller's own arrays."""
        for write in self._writers:
            write()

    def shaped_like_x(self, arrays: list[Array | None]) -> Any:
        """One array for each variable, in the structure and the types of x; None elsewhere."""
        leaves: list[Any] = [None] * len(self._given)
        for variable, array in zip(self.variables, arrays, strict=True):
            for number in variable.leaves if array is not None else ():
                leaf = self.tree.leaves[number]
                leaves[number] = framework_of(leaf).like(array, leaf)  # type: ignore[arg-type]
        return self.tree.rebuild(leaves)


def _identity(leaf: Any) -> object:
    array = framework_of(leaf).on_gpu(leaf)
    if array is None or array.size == 0:
        return id(leaf)
    return array.framework, array.address, array.dtype, array.shape, array.strides


def _kind(x: Any) -> str:
    return f"an array of {x.dtype}" if hasattr(x, "dtype") else f"a {type(x).__name__}"


def _group_tied(views: list[Array | None], inexact: list[int]) -> list[list[int]]:
    """Leaves that are the same view of the same memory are one variable."""
    if len(inexact) == 1:
        return [inexact]
    groups: dict[object, list[int]] = {}
    for number in inexact:
        view = views[number]
        assert view is not None
        key = (_core.address(view), view.shape, view.strides, view.dtype) if view.size else number
        groups.setdefault(key, []).append(number)
    return list(groups.values())


def _refuse_unwritable(view: Array, name: str) -> None:
    if not view.flags.writeable:
        raise ValueError(
            f"inplace=True, but {name} is read-only; leave inplace off, or pass a writable copy"
        )
    if view.flags.forc:
        return
    reach = view.itemsize
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if extent > 1 and stride < reach:
            raise ValueError(
                f"inplace=True, but entries of {name} share memory (its strides are "
                f"{view.strides}); leave inplace off, or pass a contiguous copy"
            )
        reach += stride * (extent - 1)


def _refuse_overlap(variables: list[Variable], arrays: list[Array]) -> None:
    if len(variables) < 2:
        return
    spans = sorted((np.lib.array_utils.byte_bounds(one), k) for k, one in enumerate(arrays))
    reaching: list[tuple[int, int]] = []
    for (begin, end), k in spans:
        reaching = [(until, other) for until, other in reaching if until > begin]
        for _, other in reaching:
            if np.shares_memory(arrays[other], arrays[k]):
                raise ValueError(
                    f"inplace=True, but {variables[other].name} and {variables[k].name} are "
                    "different views of the same memory; pass the underlying array once, or leave "
                    "inplace off"
                )
        reaching.append((end, k))
