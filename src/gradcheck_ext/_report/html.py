"""A report in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from .._core import place_of, summarize
from .data import ReportData, Status

_COLOURS = {Status.PASS: "#1a7f37", Status.FAIL: "#cf222e", Status.INCONCLUSIVE: "#9a6700"}
_MOST_ROWS = 200


def to_html(report: ReportData) -> str:
    result, colour = report.result, _COLOURS[report.status]
    summary = summarize(result)
    parts = [f'<p><b style="color:{colour}">{summary.verdict}</b>: {escape(summary.headline)}</p>']
    if findings := [
        (place_of(result, one), f"{one.claimed:.6g}", f"{one.measured:.6g}", f"{one.error:.2g}")
        for one in result.findings
    ]:
        parts.append(_table(("entry", "claimed", "measured", "error bar"), findings))
    if summary.cause:
        parts.append(f"<p>{escape(summary.cause)}</p>")
    if len(report.arrays) > 1:
        arrays = [
            (
                one.name,
                str(one.shape),
                one.status,
                f"{one.error_bound:.2g}",
                f"{one.resolution:.2g}",
            )
            for one in sorted(report.arrays, key=lambda one: one.status == Status.PASS)
        ]
        parts.append(_table(("array", "shape", "verdict", "error bound", "resolution"), arrays))
    parts += [f"<p>{escape(remark)}</p>" for remark in summary.remarks]
    return f'<div style="border-left:4px solid {colour};padding-left:1em">{"".join(parts)}</div>'


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        body += line("td", [f"... and {len(rows) - _MOST_ROWS:,} more"])
    return f"<table>{line('th', heads)}{body}</table>"
