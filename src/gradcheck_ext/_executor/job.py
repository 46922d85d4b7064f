"""What a worker needs in order to evaluate f, and its own x to do that on."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Array, on_host
from .._claims import Claim, autodiff_of, problem_of
from .._claims.autodiff import Autodiff
from .._core import POINT_FORMAT
from .._core import Replica as Workspace
from .._problem import Call, Function, Recipe

Outcome = list[Array] | str  # the outputs of f, or what it raised


class Replica:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._workspace: Workspace | None = Workspace(problem_of(claim))

    def evaluate(self, point: bytes) -> Outcome:
        assert self._workspace
        self._workspace.go_to(point)
        try:
            with np.errstate(all="ignore"):
                outputs = self._claim.flatten(self._claim.evaluate())
            return [np.array(on_host(output)) for output in outputs]
        except Exception as error:
            return repr(error)

    def close(self) -> None:
        """Puts x back now, whoever still refers to this."""
        if self._workspace:
            self._workspace.go_to(b"")
        self._workspace = None


@dataclass(frozen=True)
class Job:
    inputs: Recipe
    call: Call
    by_autodiff: bool
    point_format: int

    @classmethod
    def of(cls, claim: Claim) -> "Job":
        """The claim itself stays behind."""
        by_autodiff = isinstance(claim, Autodiff)
        return cls(claim.inputs.recipe(), claim.function.call, by_autodiff, POINT_FORMAT)

    def replicate(self) -> Replica:
        if self.point_format != POINT_FORMAT:
            raise RuntimeError("a worker has another version of gradcheck_ext; install the same")
        function = Function(self.call, self.inputs.build(undo=None))
        if self.by_autodiff:
            return Replica(autodiff_of(function))
        return Replica(Claim(function, None, function.inputs.conjugate))
