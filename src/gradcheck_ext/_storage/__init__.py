"""Mapped files, memory limits and loading."""

from .files import READERS, load
from .holes import LEAST_BYTES, nonzero_rows
from .mapped import Extent, Mappings
from .memory import SMALL_ARRAY, Memory, has_room
