"""How one job ended, in a form that can pass between processes."""

from typing import NamedTuple, Self

from .._report import Report

ERROR = "error"


class Outcome(NamedTuple):
    status: str  # that of a report, or ERROR
    text: str  # the report, or the error's message
    json: str = "null"  # the report
    name: str = ""
    seconds: float = 0

    @classmethod
    def of(cls, report: Report) -> Self:
        return cls(report.status.value, str(report), report.to_json())

    @property
    def headline(self) -> str:
        return self.text.partition("\n")[0]
