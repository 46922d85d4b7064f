from typing import Any

from numpy.typing import NDArray

COPY: int
IN_PLACE: int
MAPPED: int
GIVEN: int
GRAD: int
VJP: int
JVP: int
NO_REDUCTION: int
SUM: int
MEAN: int
SAMPLE: int
LARGEST: int
ALL: int
BFLOAT16: int
FLOAT16: int
FLOAT64: int
POINT_FORMAT: int

class Problem:
    def __init__(
        self,
        variables: list[tuple[Any, ...]],
        claim: int,
        reduce: int,
        reads_argument: bool,
        skip_non_finite_outputs: bool,
        count_outside: bool,
        inner_precision: int,
        /,
    ) -> None: ...
    def learn(self, reads_argument: bool, inner_precision: int, /) -> None: ...

class Replica:
    def __init__(self, problem: Problem, /) -> None: ...
    def go_to(self, point: bytes, /) -> None: ...

class Options:
    def __init__(
        self,
        one_by_one: tuple[int, int, float | None, float] | None,
        rtol: float | None,
        seed: int,
        max_evals: int | None,
        max_memory: int | None,
        workers: int,
        /,
    ) -> None: ...

class Spot:
    def __init__(
        self, mark: str, iteration: int, indexes: list[int] | None, by_row: bool, /
    ) -> None: ...
    def entry(self, shape: tuple[int, ...], /) -> list[int]: ...
    def line(self, entry: list[int], measured: float, claimed: float, /) -> str: ...
    @staticmethod
    def report_on_nothing() -> tuple[Any, ...]: ...

class NativeLoss:
    def __init__(self, function: int, data: int, is_float: bool, /) -> None: ...
    def __call__(self, x: NDArray[Any], /) -> float: ...

def check(problem: Problem, callbacks: object, options: Options, /) -> tuple[Any, ...]: ...
def numerical_gradient(
    problem: Problem, callbacks: object, out: list[NDArray[Any]], options: Options, /
) -> None: ...
def summary(report: object, /) -> str: ...
def address(array: NDArray[Any], /) -> int: ...
def map_privately(descriptor: int, offset: int, size: int, /) -> NDArray[Any]: ...
def num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def set_instruction_set(name: str, /) -> None: ...
def enclosing_blocks(
    layouts: list[tuple[int, int, tuple[int, ...], tuple[int, ...]]], /
) -> list[tuple[int, int]]: ...

# Submodules.
cuda: Any
ops: Any
testing: Any
