"""x, the parts of it that are checked, the sampling policy, and calling f."""

from .._core import Variable, label
from .arguments import whole_number
from .function import Call, Function, Stateful, one_loss, upstream_for
from .indices import as_indices
from .inputs import Inputs, Recipe
from .native import Native, native
from .policies import Exhaustive, Largest, Policy, Sample, Sweep, engine_options
from .saved import Overwritten, Saved, overlapping
from .stand_ins import StandIns, can_afford
from .trees import PyTree, align, flatten
from .turns import take_turn
