"""numerical_gradient."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from . import _core, _engine
from ._arrays import cast, real_view
from ._claims import Claim
from ._function import Function
from ._policies import engine_options
from ._variables import Inputs


def numerical_gradient(
    f: Callable[..., Any],
    x: Any,
    *,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    examples: Iterable[Any] | None = None,
    reduce: Literal["mean", "sum"] | None = None,
    rows: Any = None,
    cols: Any = None,
    wrt: Any = None,
    inplace: bool = False,
    conjugate: bool | None = None,
    max_evals: int | None = None,
    max_memory: int | None = None,
    workers: int | None = None,
) -> Any:
    """The gradient of a scalar `f` by finite differences, in the structure and the types of `x`.

    It takes two evaluations for each entry, and more beside a kink or the edge of a domain. Leaves
    that are not differentiated get None, entries outside `rows` and `cols` get zero, and entries
    whose slope cannot be measured get NaN. The keywords are those of `check`.
    """
    inputs = Inputs(x, wrt=wrt, rows=rows, cols=cols, inplace=inplace, max_memory=max_memory)
    conjugate = inputs.conjugate if conjugate is None else conjugate
    function = Function(f, inputs, args=args, kwargs=kwargs, examples=examples, reduce=reduce)
    slopes = [
        np.zeros(one.x.shape if one.checked else 0, complex if one.x.dtype.kind == "c" else float)
        for one in inputs.variables
    ]
    budget, threads = function.budget(max_evals), function.threads(workers)
    options = engine_options(None, None, 0, budget, inputs.memory.part_size, threads)
    out = [real_view(array) for array in slopes]
    _engine.run(Claim(function, None, conjugate), _core.numerical_gradient, out, options)
    return inputs.shaped_like_x(
        [
            cast(array if conjugate else np.asarray(array.conj()), one.x.dtype)
            if one.checked
            else None
            for one, array in zip(inputs.variables, slopes, strict=True)
        ]
    )
