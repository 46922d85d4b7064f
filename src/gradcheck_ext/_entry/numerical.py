"""numerical_gradient."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from .._arrays import cast
from .._claims import Claim, run
from .._core import Undo
from .._core import numerical_gradient as measure
from .._problem import Call, Function, Inputs, Native, PyTree, engine_options


def numerical_gradient(
    f: Callable[..., Any],
    x: PyTree,
    *,
    args: object = (),
    kwargs: Mapping[str, object] | None = None,
    examples: Iterable[object] | None = None,
    reduce: Literal["mean", "sum"] | None = None,
    rows: PyTree = None,
    cols: PyTree = None,
    wrt: object = None,
    inplace: bool = False,
    conjugate: bool | None = None,
    max_evals: int | None = None,
    max_memory: int | None = None,
    workers: int | None = None,
) -> PyTree:
    """The gradient of a scalar `f` by finite differences, in the structure and the types of `x`.

    It takes two evaluations for each entry, and more beside a kink or the edge of a domain. Leaves
    that are not differentiated get None, entries outside `rows` and `cols` get zero, and entries
    whose slope cannot be measured get NaN. The keywords are those of `check`.
    """
    call = Call.of(f, args, kwargs, examples, reduce)
    with Undo() as undo:
        inputs = Inputs(
            x,
            undo,
            wrt=wrt,
            rows=rows,
            cols=cols,
            inplace=inplace,
            max_memory=max_memory,
            aligned=isinstance(f, Native),
        )
        conjugate = inputs.conjugate if conjugate is None else conjugate
        function = Function(call, inputs)
        slopes = [
            np.zeros(
                one.x.shape if one.checked else 0, complex if one.x.dtype.kind == "c" else float
            )
            for one in inputs.variables
        ]
        options = engine_options(
            max_evals=function.budget(max_evals),
            max_memory=inputs.memory.part_size,
            workers=function.threads(workers),
        )
        run(Claim(function, None, conjugate), partial(measure, out=slopes, options=options))
    return inputs.shaped_like_x(
        [
            cast(array if conjugate else np.asarray(array.conj()), one.x.dtype)
            if one.checked
            else None
            for one, array in zip(inputs.variables, slopes, strict=True)
        ]
    )
