"""A report in words. The engine words its own part; this adds the ops."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from .._core import summarize, to_string
from .data import Op, ReportData, Status

OP_HEADS = ("verdict", "op", "module", "source", "calls", "error bound")

_MOST_OPS = 20


def to_text(report: ReportData) -> str:
    if not report.ops:
        return to_string(report.result)
    lines = [f"{summarize(report.result).verdict}: {lead(report)}"]
    if (
        report.status != Status.PASS
        and report.ops[0].report.status == report.status
        and report.ops[0].report.arrays
    ):
        lines += to_string(report.ops[0].report.result).splitlines()[1:]
    if report.is_of_whole:
        lines.append("The whole module: " + to_string(report.result).partition(": ")[2])
    else:
        lines += ["", *op_table(report.ops), ""]
    return "\n".join([*lines, *(f"  {remark}" for remark in op_remarks(report))])


def lead(report: ReportData) -> str:
    """What comes after the verdict."""
    first = report.ops[0]
    if report.status == Status.PASS:
        bound = f"{100 * report.error_bound:.2g}%"
        return f"every op agrees with its forward pass, to within {bound} in norm."
    if first.report.status != report.status:
        return summarize(report.result).headline
    return f"{describe(first)}: {summarize(first.report.result).headline}"


def describe(op: Op) -> str:
    where = [f"in {op.module}"] if op.module else []
    return ", ".join([title(op), place(op), *where])


def title(op: Op) -> str:
    return f"{op.name}.{op.rule}" if op.rule else op.name


def place(op: Op) -> str:
    return os.path.basename(op.source)


def op_row(op: Op) -> tuple[str, ...]:
    bound = f"{100 * op.report.error_bound:.2g}%" if op.report else ""
    return op.report.status.value, title(op), op.module or "", place(op), str(op.calls), bound


def op_table(ops: Sequence[Op]) -> list[str]:
    lines = aligned([OP_HEADS, *map(op_row, ops[:_MOST_OPS])])
    if rest := Counter(one.report.status.value for one in ops[_MOST_OPS:]):
        counts = ", ".join(f"{count:,} {status}" for status, count in rest.items())
        lines.append(f"  ... and {rest.total():,} more: {counts}")
    return lines


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Without the columns that have only their head."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def op_remarks(report: ReportData) -> Iterator[str]:
    """What the ops' own reports say that matters to the whole, and then the totals."""
    others = report.ops[report.ops[0].report.status == report.status != Status.PASS :]
    remarks = (
        f"{title(op)}: {remark}"
        for op in others
        for remark in [op.report.reason, *op.report.notes]
        if remark
    )
    yield from dict.fromkeys(remarks)
    if not report.is_of_whole:
        yield from (f"Note: {note}" for note in report.notes)
        left_out = report.calls_left_out
        yield (
            f"Checked {_count(len(report.ops), 'call')} in {_count(report.evaluations, 'evaluation')}"
            + (f", and left out {left_out:,} more like them." if left_out else ".")
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
