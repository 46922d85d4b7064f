"""Records the ops of each test, and checks the kinds of call that no earlier test has made."""

from collections.abc import Generator, Hashable
from dataclasses import replace
from typing import Any

import pytest

from gradcheck_ext._core import Undo
from gradcheck_ext._entry.tracing import Recording, Session, summary
from gradcheck_ext._report import Op, Status
from gradcheck_ext._report.text import place, title

ROWS = "gradcheck_ops"  # an attribute of a test's report, which xdist carries to its controller

_OPS = pytest.StashKey[list[Op]]()


class Checking:
    def __init__(self, config: pytest.Config) -> None:
        self._skip = [*config.getoption("gradcheck_skip"), *config.getini("gradcheck_skip")]
        folder = config.getoption("gradcheck_save")
        self._folder = folder and config.invocation_params.dir / folder
        self._known: dict[Hashable, Op] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if item.get_closest_marker("no_gradcheck"):
            return (yield)
        session = Session(Recording(self._skip))
        try:
            with Undo() as undo:
                session.start(undo)
                result = yield
                session.finish()
        except Exception:  # a wrong op may be why the test has failed
            if failure := self._check(item, session):
                item.add_report_section("call", "gradcheck", failure)
            raise
        if failure := self._check(item, session):
            pytest.fail(failure, pytrace=False)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call":
            ops = item.stash.get(_OPS, [])
            setattr(
                report,
                ROWS,
                [[op.report.status.value, title(op), place(op), op.report.reason] for op in ops],
            )
        return report

    def _check(self, item: pytest.Item, session: Session) -> str | None:
        """The report, if an op is wrong."""
        calls = session.recording.to_check()
        kinds = {call: (kind, *call.use()) for kind, call in calls.items()}
        new = [call for call, kind in kinds.items() if kind not in self._known]
        saved = []
        for call, op in zip(new, session.check(new, {}, progress=False), strict=True):
            if self._folder and op.report.status == Status.FAIL:
                saved.append(f"  {op.save(self._folder)} shows the failure of {op.name}.")
            self._known[kinds[call]] = replace(op, _save=None)  # which would keep its inputs
        ops = [
            replace(self._known[k], module=one.module, calls=one.count) for one, k in kinds.items()
        ]
        item.stash[_OPS] = ops = [*ops, *session.recording.unrecorded.values()]
        report = summary(ops, [])
        return "\n".join([str(report), *saved]) if report.status == Status.FAIL else None
