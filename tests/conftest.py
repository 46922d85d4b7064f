import signal
import sys

import numpy as np
import pytest

from gradcheck_ext import _core


@pytest.fixture(autouse=True, scope="session")
def _answer_ctrl_c():
    # A process that was started in the background ignores SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    """Runs a test once on each instruction set that this CPU has."""
    before = _core.instruction_set()
    _core.set_instruction_set(request.param)
    yield request.param
    _core.set_instruction_set(before)


@pytest.fixture
def set_threads():
    before = _core.num_threads()
    yield _core.set_num_threads
    _core.set_num_threads(before)


@pytest.fixture(autouse=True)
def seeded_torch():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
