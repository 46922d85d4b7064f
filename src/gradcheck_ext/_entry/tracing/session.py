"""Recording the ops of whichever frameworks turn up, and checking what was recorded."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..._claims import Forms, Progress
from ..._core import Coverage, Undo
from ..._report import Op, Report, Status
from ..._report.text import describe
from ..check import check
from ..pausing import on_pause, pause_recordings
from ..progress import showing
from .calls import Options, RecordedCall, excused
from .patches import when_imported
from .recording import Recorder, Recording

T = TypeVar("T")

_PASSED_ON = ("policy", "order", "widen", "rtol", "resolution", "seed", "max_evals", "max_memory")

_NO_OP = (
    "no hand-written derivative was met: no torch.autograd.Function, custom op, compiled region, "
    "custom_vjp or custom_jvp that has a gradient. To check all of a function, use gx.check."
)


class Session:
    def __init__(self, recording: Recording, **recorders: Recorder) -> None:
        self.recording, self._recorders = recording, recorders
        self._patches, self._is_on = Undo(), False

    def record(self, f: Callable[[], T]) -> T:
        with Undo() as undo:
            self.start(undo)
            result = f()
            self.finish(result)
        return result

    def start(self, undo: Undo) -> None:
        pause_recordings(undo)
        undo.push(self.close)
        on_pause(self._pause, undo)
        self._resume()

    def finish(self, result: object = None) -> None:
        for recorder in list(self._recorders.values()):
            recorder.finish(result)

    def _resume(self) -> None:
        self._stop()
        self._is_on = True
        for framework in ("torch", "jax"):
            when_imported(framework, partial(self._install, framework), self._patches)

    def _stop(self) -> None:
        self._is_on = False
        self._patches.__exit__(None, None, None)

    def close(self) -> None:
        self._stop()
        for recorder in self._recorders.values():
            recorder.close()

    def _pause(self, undo: Undo) -> None:
        if self._is_on:
            undo.push(self._resume)
            self._stop()

    def check(
        self,
        calls: Sequence[RecordedCall],
        options: Options,
        progress: bool | Progress | None,
        until_failure: bool = False,
    ) -> list[Op]:
        ops: list[Op] = []
        with Undo() as undo, showing(progress, "calls") as show:
            pause_recordings(undo)

            def tick(*_: int) -> None:
                if show:
                    show(len(ops), len(calls))

            for call in calls:
                op = call.check({**options, "progress": bool(show) and tick})
                has_failed = op.report.status == Status.FAIL
                ops.append(
                    self._look_inside(call, op, options) if has_failed and call.is_region else op
                )
                tick()
                if until_failure and ops[-1].report.status == Status.FAIL:
                    break
        return ops

    def _look_inside(self, region: RecordedCall, op: Op, options: Options) -> Op:
        """Runs a compiled region that has failed uncompiled, to see which of its ops is wrong."""
        inner = Session(Recording(self.recording.skip))
        inner.record(partial(region.attempt, partial(region.without_gradient, region.chosen())))
        calls = list(inner.recording.to_check().values())
        for call in calls:
            call.upstream.clear()
        ops = inner.check(innermost_first(calls), options, progress=False, until_failure=True)
        if ops and ops[-1].report.status == Status.FAIL:
            note = f"Inside it, {describe(ops[-1])} is wrong alone."
            return replace(op, report=op.report.with_notes([note]))
        self.recording.merge_skips(inner.recording)
        return replace(op, report=excused(op.report)) if inner.recording.skipped else op

    def _install(self, framework: str) -> None:
        if framework not in self._recorders:
            if framework == "torch":
                from .torch.recorder import TorchRecorder

                self._recorders[framework] = TorchRecorder(self.recording)
            else:
                from .jax.recorder import JaxRecorder

                self._recorders[framework] = JaxRecorder(self.recording)
        self._recorders[framework].install(self._patches)


def validated(options: dict[str, Any]) -> Options:
    """Raises what would otherwise be taken for an op's fault."""
    if unknown := options.keys() - set(_PASSED_ON):
        raise TypeError(
            f"check_ops takes no keyword {unknown.pop()!r}; it has skip, every_call, progress and "
            f"{', '.join(_PASSED_ON)}. Give keywords of f with functools.partial"
        )
    Forms(order=options.get("order", 1))
    check(float, 1.0, 1.0, **{**options, "order": 1})
    return options


def report_on(session: Session, options: Options, progress: bool | Progress | None) -> Report:
    recording = session.recording
    ops = session.check(innermost_first(recording.to_check().values()), options, progress)
    return summary([*ops, *recording.unrecorded.values()], list(recording.notes()))


def innermost_first(calls: Iterable[RecordedCall]) -> list[RecordedCall]:
    return sorted(calls, key=lambda call: call.holds_ops)


def culprit_first(ops: Iterable[Op]) -> list[Op]:
    order = [Status.FAIL, Status.INCONCLUSIVE, Status.PASS]
    return sorted(ops, key=lambda op: order.index(op.report.status))


def summary(ops: Iterable[Op], notes: list[str]) -> Report:
    """The report of the first op, with the totals and the worst figures of them all."""
    if not (ordered := culprit_first(ops)):
        return Report.unmeasured(reason=_NO_OP, notes=notes)
    reports = [op.report for op in ordered]
    coverages = [one.coverage.as_dict() for one in reports]
    whole = reports[0].replace(
        notes=notes,
        evaluations=sum(one.evaluations for one in reports),
        error_bound=max(one.error_bound for one in reports),
        resolution=max(one.resolution for one in reports),
        coverage=Coverage(**{key: sum(one[key] for one in coverages) for key in coverages[0]}),
    )
    return Report(whole.result, whole.paths, ordered, is_of_whole=False)
