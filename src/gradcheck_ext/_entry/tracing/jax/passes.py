"""The end of a backward pass in JAX, which may lie deep inside a compiled training step.

It is taken to be the next line of the code that called into JAX, once a backward pass has run.
"""

import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import jax
from jax._src.interpreters import ad

from ...._core import Undo
from ...._problem.references import package_of
from ..patches import patch
from ..recording import Recording


class BackwardPasses:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.has_met_ops = False
        self.has_run = False  # since the last one was reported
        self._tracing = Undo()

    def install(self, undo: Undo) -> None:
        if self._recording.after_backward:
            patch(ad, "backward_pass3", self._transpose, undo)

    def close(self) -> None:
        self._tracing.__exit__(None, None, None)

    def _transpose(self, proceed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        inside = [one for one in frames if package_of(one.f_globals.get("__name__")) == "jax"]
        self.has_run |= not self.has_met_ops  # then no callback will say so
        self._follow(inside[-1].f_back)
        if not sys.gettrace():  # a frame's own trace function is called only if there is one
            self._tracing.push(sys.settrace, None)
            sys.settrace(lambda *_: None)
        return proceed(*args, **kwargs)

    def _follow(self, frame: FrameType | None) -> None:
        if frame:
            frame.f_trace = self._on_event

    def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
        jax.effects_barrier()
        if self.has_run and event != "exception" and self._recording.after_backward:
            self.has_run = False
            self._recording.after_backward()
        if event == "return":
            self._follow(frame.f_back)
        return self._on_event
