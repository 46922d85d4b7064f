"""The table of ops at the end of the run."""

from collections import Counter, defaultdict

import pytest

from gradcheck_ext._report.text import aligned

from .checking import ROWS

_WORST_FIRST = ("fail", "inconclusive", "pass")


class Summary:
    def __init__(self) -> None:
        self._tests = defaultdict[tuple[str, str, str], list[str]](
            list
        )  # by verdict, op and source
        self._reasons: dict[str, None] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for verdict, op, source, reason in getattr(report, ROWS, ()):
            tests = self._tests[verdict, op, source]
            tests += [report.nodeid] * (report.nodeid not in tests[-1:])
            if verdict == "inconclusive":
                self._reasons[f"  {op}: {reason}"] = None

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("gradcheck")
        if not self._tests:
            return terminalreporter.line(
                "The tests called no hand-written op, so none was checked."
            )
        keys = sorted(self._tests, key=lambda key: (_WORST_FIRST.index(key[0]), key))
        rows = [(*key, str(len(self._tests[key])), min(self._tests[key])) for key in keys]
        counts = Counter(verdict for verdict, _, _ in keys)
        totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        table = aligned([("verdict", "op", "source", "tests", "such as"), *rows])
        for line in (*table, *self._reasons, f"Ops: {totals}."):
            terminalreporter.line(line)
