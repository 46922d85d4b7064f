"""A report as a picture."""

import math
import textwrap

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from .data import ReportData

_WRONG, _ERROR = "#cf222e", "#57606a"


def plot(report: ReportData) -> Figure:
    figure, (where, steps) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    figure.suptitle(_headline(report), fontweight="bold", parse_math=False)
    _draw_findings(where, report)
    _draw_residuals(steps, report)
    return figure


def _headline(report: ReportData) -> str:
    if report:
        return f"PASS, to a resolution of {report.resolution:.2g}"
    cause = f": {report.cause.kind} ({report.cause.extent})" if report.cause else ""
    return report.status.upper() + cause


def _draw_findings(axes: Axes, report: ReportData) -> None:
    """The worst array as rows by columns, with any axes after the first laid side by side."""
    if not report.findings:
        return _say(axes, textwrap.fill(report.reason or "No entry was found wrong", 50))
    worst = report.findings[0]
    array = next(one for one in report.arrays if one.path == worst.path)
    size = math.prod(array.shape)
    height = array.shape[0] if len(array.shape) > 1 else 1
    width = size // height
    wrong = [one.index for one in report.findings if one.path == worst.path]
    positions = np.array([np.ravel_multi_index(i, array.shape) if i else 0 for i in wrong])
    rows, cols = np.divmod(positions, width)

    axes.scatter(cols, rows, color=_WRONG, marker="s", s=28, clip_on=False, zorder=3)
    axes.annotate(
        f"{list(worst.index)}\nclaimed {worst.claimed:.4g}\nmeasured {worst.measured:.4g}",
        (cols[0], rows[0]),
        xytext=(-8 if 2 * cols[0] > width else 8, 8 if 2 * rows[0] > height else -8),
        textcoords="offset points",
        ha="right" if 2 * cols[0] > width else "left",
        va="bottom" if 2 * rows[0] > height else "top",
    )
    axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), facecolor="#f6f8fa")
    axes.set(xlabel="column" if len(array.shape) > 1 else "entry", ylabel="row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_visible(len(array.shape) > 1)
    axes.set_title(f"Entries proved wrong in {array.name} {array.shape}", parse_math=False)
    return None


def _draw_residuals(axes: Axes, report: ReportData) -> None:
    points = [one for one in report.residuals if one.error > 0]
    if not points:
        return _say(axes, "No range of steps was needed" if report else "No steps to show")
    steps = [one.step for one in points]
    residuals = [one.residual or math.nan for one in points]
    colour = _WRONG if report.findings else "#0969da"
    axes.loglog(
        steps, [one.error for one in points], ".--", color=_ERROR, label="error of the measurement"
    )
    axes.loglog(steps, residuals, "o-", color=colour, label="|measured - claimed|")
    axes.set(xlabel="step, relative to x", ylabel="in units of the gradient's rms")
    axes.set_title("The residual against the step")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False)
    return None


def _say(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", transform=axes.transAxes, parse_math=False)
    axes.set(xticks=[], yticks=[])
