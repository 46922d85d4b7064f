from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from typing import Any, Protocol, Self, TypeAlias, TypeVar, TypeVarTuple

import numpy as np
from numpy.typing import NDArray

from ._arrays import Framework, Values

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")
_Array: TypeAlias = NDArray[Any]
_Indices: TypeAlias = NDArray[np.int64]

_Unary: TypeAlias = Callable[[object, object], _Array | None]
_Binary: TypeAlias = Callable[[object, object, object], _Array | None]

class _Memory(Protocol):
    """A NumPy array or a DeviceArray."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...

GUARD_BYTES: int
LAZY_BYTES: int
POINT_FORMAT: int

# What the engine is given: problem.hpp and options.hpp

class Access(IntEnum):
    COPY = ...
    IN_PLACE = ...
    MAPPED = ...

class ClaimKind(IntEnum):
    GIVEN = ...
    GRAD = ...
    VJP = ...
    JVP = ...

class Reference(IntEnum):
    NONE = ...
    FUNCTION = ...
    DERIVATIVE = ...

class Reduce(IntEnum):
    NONE = ...
    SUM = ...
    MEAN = ...

class Choice(IntEnum):
    SAMPLE = ...
    LARGEST = ...
    ALL = ...

class DType(IntEnum):
    BFLOAT16 = ...
    FLOAT16 = ...
    FLOAT32 = ...
    FLOAT64 = ...

class Variable:
    """One distinct array of x."""

    name: str
    path: tuple[Hashable, ...]
    leaves: list[int]  # more than one if it is tied
    framework: Framework
    x: Values
    work: Values
    access: Access
    checked: bool
    rows: _Indices | None
    cols: _Indices | None
    tangent: Values | None
    may_be_lazy: bool
    has_room: bool
    is_unread_elsewhere: bool

    def __init__(self, path: tuple[Hashable, ...], framework: Framework, x: Values) -> None: ...
    def share(self, is_here: bool, broadcast: Callable[[memoryview], None]) -> None:
        """Several processes check it together. `broadcast` comes from one that holds it."""

class Description:
    def __init__(self, framework: Framework, x: Values, place: Values) -> None: ...

class Discovery:
    variables: list[Variable]
    given: list[Any]  # the leaves as f gets them
    unfinished: list[Variable]  # those that have no `work` yet
    others: list[int]  # the leaves that hold no floats
    def __init__(
        self,
        paths: Sequence[tuple[Hashable, ...]],
        leaves: Sequence[object],
        numpy: Framework,
        describe: Callable[[int], Description | None],
        in_place: bool,
        small_bytes: int,
    ) -> None: ...

def gradients_for(
    variables: list[Variable], claims: list[Any], convert: Callable[[Variable], _T], most_bytes: int
) -> list[_T]: ...
def label(root: str, path: tuple[Hashable, ...], /) -> str: ...

class SparseGradient:
    def __init__(
        self, values: _Memory, starts: _Indices, run_length: int, repeated_rows: _Indices
    ) -> None: ...

class Problem:
    claim: ClaimKind
    reduce: Reduce
    reads_argument: bool
    skip_non_finite_outputs: bool
    claim_reads_record: bool
    may_widen: bool
    reference: Reference
    inner_precision: DType
    def __init__(self, variables: list[Variable]) -> None: ...

class Sweep: ...

class OneByOne:
    def __init__(self, choice: Choice, count: int, step: float | None, atol: float) -> None: ...

class Options:
    policy: Sweep | OneByOne
    rtol: float | None
    resolution: float | None
    seed: int
    max_evals: int | None
    max_memory: int | None
    workers: int

# What it returns: report.hpp

class _Record:
    """Immutable, and made from keywords."""

    def __init__(self, **fields: object) -> None: ...
    def replace(self, **fields: object) -> Self: ...
    def as_dict(self) -> dict[str, Any]: ...

class Finding(_Record):
    array: int
    index: list[int]
    imaginary: bool
    claimed: float
    measured: float
    error: float

class Coverage(_Record):
    examined: int
    total: int
    nonzero_outside: int

class Cause(_Record):
    kind: str
    extent: str
    advice: str

class ArrayReport(_Record):
    name: str
    shape: list[int]
    status: str
    resolution: float
    coverage: Coverage
    error_bound: float
    constant: bool
    rows_read: int

class StepResidual(_Record):
    step: float
    residual: float
    error: float

class Report(_Record):
    status: str
    findings: list[Finding]
    entries: list[Finding]
    resolution: float
    coverage: Coverage
    cause: Cause | None
    reason: str
    notes: list[str]
    arrays: list[ArrayReport]
    residuals: list[StepResidual]
    evaluations: int
    error_bound: float
    method: str

class Summary(_Record):
    verdict: str
    headline: str
    cause: str
    arrays: list[str]
    remarks: list[str]

def summarize(report: Report, /) -> Summary: ...
def place_of(report: Report, finding: Finding, /) -> str: ...
def to_string(report: Report, /) -> str: ...

# Running it. A `claim` is a gradcheck_ext._claims.Claim.

def check(problem: Problem, claim: object, options: Options) -> Report: ...
def numerical_gradient(
    problem: Problem, claim: object, out: list[_Array], options: Options
) -> None: ...

class Spot:
    def __init__(
        self, mark: str, iteration: int, indexes: list[int] | None, by_row: bool
    ) -> None: ...
    def entry(self, shape: tuple[int, ...], /) -> list[int]: ...
    def check(self, problem: Problem, claim: object, /) -> Report: ...
    @staticmethod
    def report_on_nothing() -> Report: ...

class Replica:
    def __init__(self, problem: Problem, /) -> None: ...
    def go_to(self, point: bytes, /) -> None: ...

class NativeLoss:
    def __init__(self, function: int, data: int, is_float: bool, /) -> None: ...
    def __call__(self, x: _Array, /) -> float: ...

class Undo:
    """Leaving the block runs the steps, the latest first, whatever signals come meanwhile.

    Push a step before making the change that it undoes. One that is interrupted is run again.
    """

    def push(self, step: Callable[[*_Arguments], object], /, *arguments: *_Arguments) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

# Memory

def address(array: _Memory, /) -> int: ...
def enclosing_blocks(arrays: Sequence[_Memory], /) -> list[tuple[int, int]]: ...
def find_overlap(arrays: Sequence[_Memory], /) -> tuple[int, int] | None: ...
def wrap_indices(indices: _Indices, extent: int, argument: str, subject: str, /) -> _Indices: ...
def map_privately(descriptor: int, offset: int, size: int, /) -> _Array: ...
def reserve(size: int, /) -> _Array: ...
def allow_userfaultfd(is_allowed: bool, /) -> None: ...
def num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def set_instruction_set(name: str, /) -> None: ...

# Submodules

class cuda:
    class Weights: ...

    is_built: Callable[[], bool]
    why_unavailable: Callable[[], str | None]
    elementwise: Callable[[str, _Memory, _Memory | float, _Memory | float], None]
    convert: Callable[[_Memory, _Memory | Weights, float, bool], None]
    sum_rows: Callable[[_Memory, _Memory, _Indices, _Indices], None]
    synchronize: Callable[[_Memory], None]

class ops:
    # An elementwise kernel takes its inputs and `out`, and returns None if they need converting.
    tanh: _Unary
    dtanh: _Unary
    sigmoid: _Unary
    dsigmoid: _Unary
    relu: _Unary
    drelu: _Unary
    exp: _Unary
    log: _Unary
    square: _Unary
    sqrt: _Unary
    clip: _Binary
    inv_sqrt: _Binary
    dropout: _Binary
    xe_ll: _Binary
    xe_dx: _Binary
    squarenorm: Callable[[Values], float]
    norm2one: Callable[[Values, _Indices | None], None]
    random: Callable[[Values, float, float, int], None]
    copy: Callable[[Values, Values], None]
    fill: Callable[[list[Values], float], None]
    select_elements: Callable[[Values, Values, _Indices], None]

class testing:
    # The last argument of whatever is random is a seed.
    uniform_random: Callable[[int, int], int]
    random_string: Callable[[int, int], str]
    sequence_starts: Callable[[int, int], list[int]]
    subsequence_starts: Callable[[list[int], int], list[int]]
    sequence_dims: Callable[[list[int], int], list[list[int]]]
    random_sparse_matrix: Callable[
        [int, int, bool, bool, int], tuple[_Indices, _Indices, _Array | None]
    ]
    approximately_equal: Callable[[float, float, float], bool]
    assert_vector_equal: Callable[[_Array, _Array], None]
    assert_matrix_equal: Callable[[object, object], None]
