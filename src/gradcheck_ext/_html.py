"""A report in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from ._report import Report, Status

_COLOURS = {Status.PASS: "#1a7f37", Status.FAIL: "#cf222e", Status.INCONCLUSIVE: "#9a6700"}
_MOST_ROWS = 200


def to_html(report: Report) -> str:
    headline, *_, cost = str(report).split("\n  ")
    verdict, _, explanation = headline.partition(": ")
    colour = _COLOURS[report.status]
    parts = [f'<p><b style="color:{colour}">{escape(verdict)}</b>: {escape(explanation)}</p>']
    if report.findings:
        names = {array.path: array.name for array in report.arrays}
        rows = [
            (
                names[one.path]
                + (str(list(one.index)) if one.index else "")
                + ".imag" * one.imaginary,
                f"{one.claimed:.6g}",
                f"{one.measured:.6g}",
                f"{one.error:.2g}",
            )
            for one in report.findings
        ]
        parts.append(_table(("entry", "claimed", "measured", "error bar"), rows))
    if cause := report.cause:
        parts.append(
            f"<p>Likely cause: <b>{escape(cause.kind)}</b> ({escape(cause.extent)}). "
            f"{escape(cause.advice)}</p>"
        )
    if len(report.arrays) > 1:
        rows = [
            (one.name, str(one.shape), one.status, f"{one.resolution:.2g}")
            for one in sorted(report.arrays, key=lambda one: one.status == Status.PASS)
        ]
        parts.append(_table(("array", "shape", "verdict", "resolution"), rows))
    parts += [f"<p>Note: {escape(note)}</p>" for note in report.notes]
    parts.append(f"<p>{escape(cost)}</p>")
    return f'<div style="border-left:4px solid {colour};padding-left:1em">{"".join(parts)}</div>'


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        body += line("td", [f"... and {len(rows) - _MOST_ROWS:,} more"])
    return f"<table>{line('th', heads)}{body}</table>"
