"""Counts false alarms and false passes together, on the random programs."""

from dataclasses import dataclass, field

import numpy as np
import torch

import gradcheck_ext as gx

from . import programs

GROSS = (0.0, -1.0, 0.5, 2.0)
SLACK = 1.5  # an array output's true error is itself a median over a few upstream gradients


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.factor, None


@dataclass
class Tally:
    """Each list holds seeds, but for the last two."""

    programs: int = 0
    false_alarms: list = field(default_factory=list)
    inconclusive: list = field(default_factory=list)  # of the right programs
    uncaught: list = field(default_factory=list)  # wrong programs that did not fail
    overclaimed: list = field(default_factory=list)  # passed, with an error past a stated bound
    gross_passes: list = field(default_factory=list)  # one whole array times a GROSS factor
    evaluations: list = field(default_factory=list)  # for each right program
    resolutions: list = field(default_factory=list)  # for each one that passed

    def __str__(self):
        names = ("false_alarms", "inconclusive", "uncaught", "overclaimed", "gross_passes")
        counts = ", ".join(f"{len(getattr(self, name))} {name}" for name in names)
        median, most = np.percentile(self.evaluations, [50, 95])
        cost = f"evaluations {median:.0f}/{most:.0f}; resolution {np.median(self.resolutions):.2g}"
        return f"of {self.programs}: {counts}; {cost}"


def overclaims(report, info):
    return any(
        true["largest_error"] > SLACK * array.resolution
        or true["relative_l2"] > SLACK * getattr(array, "error_bound", np.inf)
        for array, true in zip(report.arrays, info["arrays"], strict=True)
    )


def scaled(f, at, factor):
    return lambda xs: f(tuple(Scale.apply(x, factor) if k == at else x for k, x in enumerate(xs)))


def tally(dtype, seeds, **keywords):
    total = Tally(len(seeds))
    for seed in seeds:
        f, xs = programs.right(seed, dtype)
        report = gx.check(f, xs, progress=False, **keywords)
        total.evaluations.append(report.evaluations)
        total.resolutions += [report.resolution] * bool(report)
        total.false_alarms += [seed] * (report.status == "fail")
        total.inconclusive += [seed] * (report.status == "inconclusive")

        spoilt = scaled(f, seed // len(GROSS) % len(xs), GROSS[seed % len(GROSS)])
        total.gross_passes += [seed] * bool(gx.check(spoilt, xs, progress=False, **keywords))

        f, xs, info = programs.wrong(seed, dtype)
        report = gx.check(f, xs, progress=False, **keywords)
        total.uncaught += [seed] * (report.status != "fail")
        total.overclaimed += [seed] * (bool(report) and overclaims(report, info))
    return total
