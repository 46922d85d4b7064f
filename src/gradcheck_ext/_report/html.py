"""A report in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from .._core import place_of, summarize
from .data import ReportData, Status
from .text import OP_HEADS, lead, op_remarks, op_row

_COLOURS = {Status.PASS: "#1a7f37", Status.FAIL: "#cf222e", Status.INCONCLUSIVE: "#9a6700"}
_MOST_ROWS = 200


def to_html(report: ReportData) -> str:
    colour, summary = _COLOURS[report.status], summarize(report.result)
    headline = lead(report) if report.ops else summary.headline
    parts = [f'<p><b style="color:{colour}">{summary.verdict}</b>: {escape(headline)}</p>']
    if report.ops:
        if report.ops[0].report.status == report.status != Status.PASS:
            parts += _details(report.ops[0].report)
        parts.append(_table(OP_HEADS, list(map(op_row, report.ops))))
        parts += [f"<p>{escape(remark)}</p>" for remark in op_remarks(report)]
    if report.is_of_whole:
        parts += ["<p><b>The whole module</b></p>"] * bool(report.ops) + _details(report)
    return f'<div style="border-left:4px solid {colour};padding-left:1em">{"".join(parts)}</div>'


def _details(report: ReportData) -> list[str]:
    result, summary, parts = report.result, summarize(report.result), []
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
    return parts + [f"<p>{escape(remark)}</p>" for remark in summary.remarks]


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        body += line("td", [f"... and {len(rows) - _MOST_ROWS:,} more"])
    return f"<table>{line('th', heads)}{body}</table>"
