"""How each kind of array is reached. NumPy's way is here, and the others' override it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import Array, is_inexact
from ._trees import is_vector


class Framework:
    """NumPy arrays, Python numbers and lists of them."""

    conjugate = True

    def view(self, leaf: Any) -> Array | None:
        """The values of an input or output, uncopied if possible. None if not floats."""
        if isinstance(leaf, np.ndarray):
            return leaf if is_inexact(leaf.dtype) else None
        if isinstance(leaf, float | complex | np.generic) or is_vector(leaf):
            return self.view(np.array(leaf))
        return None

    def is_mutable(self, leaf: Any) -> bool:
        """Whether `view` is the leaf's own memory, so that it can be perturbed in place."""
        return isinstance(leaf, np.ndarray)

    def lender(self, work: Array, leaf: Any) -> Callable[[], Any] | None:
        """What turns `work` into something like `leaf` before each call; None if it is that."""
        if isinstance(leaf, np.ndarray):
            return None
        return (lambda: work[()]) if isinstance(leaf, np.generic) else work.tolist

    def like(self, values: Array, leaf: Any) -> Any:
        """New values, such as an upstream gradient, as the same kind of thing as `leaf`."""
        lend = self.lender(values, leaf)
        return lend() if lend else values


NUMPY = Framework()


def framework_of(leaf: Any) -> Framework:
    return NUMPY
