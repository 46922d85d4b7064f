"""What a worker needs in order to evaluate f, and its own x to do that on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core, _engine
from .._arrays import Array
from .._autodiff import Autodiff
from .._claims import Claim
from .._function import Function
from .._variables import Inputs

Outcome = list[Array] | str  # the outputs of f, or what it raised


class Replica:
    def __init__(self, claim: Claim) -> None:
        self._claim, self._workspace = claim, _core.Replica(_engine.problem_of(claim))

    def evaluate(self, point: bytes) -> Outcome:
        self._workspace.go_to(point)
        try:
            with np.errstate(all="ignore"):
                return [np.array(output) for output in self._claim.flatten(self._claim.evaluate())]
        except Exception as error:
            return repr(error)

    def close(self) -> None:
        """Puts x back now, whoever still refers to this."""
        self._workspace.go_to(b"")
        del self._workspace


@dataclass(frozen=True)
class Job:
    x: Any
    selections: list[tuple[Any, ...]]
    inplace: bool
    max_memory: int | None
    function: dict[str, Any]
    by_autodiff: bool
    point_format: int

    @classmethod
    def of(cls, claim: Claim) -> "Job":
        """The claim itself stays behind."""
        inputs, leaves = claim.inputs, list(claim.inputs.tree.leaves)
        for variable in inputs.variables:
            for number in variable.leaves:  # pickling ties only what is one object
                leaves[number] = leaves[variable.leaves[0]]
        return cls(
            inputs.tree.rebuild(leaves),
            [(one.checked, one.rows, one.cols) for one in inputs.variables],
            any(one.access == _core.IN_PLACE for one in inputs.variables),
            inputs.memory.max_memory,
            claim.function.arguments(),
            isinstance(claim, Autodiff),
            _core.POINT_FORMAT,
        )

    def replicate(self) -> Replica:
        if self.point_format != _core.POINT_FORMAT:
            raise RuntimeError("a worker has another version of gradcheck_ext; install the same")
        inputs = Inputs(
            self.x, wrt=None, rows=None, cols=None, inplace=self.inplace, max_memory=self.max_memory
        )
        for variable, selection in zip(inputs.variables, self.selections, strict=True):
            variable.checked, variable.rows, variable.cols = selection
        function = Function(inputs=inputs, **self.function)
        if self.by_autodiff:
            return Replica(inputs.framework.autodiff(function))
        return Replica(Claim(function, None, inputs.conjugate))
