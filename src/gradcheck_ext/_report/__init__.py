"""What a check found: the data, and its renderers as functions of it."""

from typing import TYPE_CHECKING

from .data import Finding, Op, Path, ReportData, Status

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report(ReportData):
    """True for a pass alone. Print it for a summary; docs/reports.md explains each field."""

    def __repr__(self) -> str:
        from .text import to_text

        return to_text(self)

    def _repr_html_(self) -> str:
        from .html import to_html

        return to_html(self)

    def to_json(self) -> str:
        """The report as JSON text, with a `format_version`."""
        from .json import to_json

        return to_json(self)

    def plot(self) -> "Figure":
        """Where the fault lies, and the residual against the step. Needs matplotlib."""
        from .plot import plot

        return plot(self)
