"""The claimed derivative, in each of its forms, and the engine's run on it."""

from .claim import Claim, Derived, Dispatcher, Progress, Undecidable
from .counterparts import Counterparts, Source
from .engine import examine, problem_of, run
from .forms import Forms, autodiff_of
from .gradients import RowSparse
