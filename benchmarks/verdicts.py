"""How often the verdict is right, on layers, kernels and reported trouble.

    python benchmarks/verdicts.py [sets] [--seeds 0 5] [--right-only]

Calls are those of f and of the backward pass together. A fault is located if the first finding is
an entry at which the claim really differs from the true gradient.
"""

import argparse
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from cases import field, kernels, layers
from cases.case import DTYPES, Case

import gradcheck_ext as gx

CAUSES = {
    "scaled": "scaled",
    "sign-flipped": "sign-flipped",
    "all-zero": "missing",
    "one-entry": "isolated",
    "one-nan": "non-finite",
    "row-dropped": "missing",
    "last-column-dropped": "missing",
    "rows-swapped": "misplaced",
    "upstream-ignored": "upstream-ignored",
}


def cases(name: str, seeds: range) -> Iterator[Case]:
    for seed in seeds:
        if name == "field":
            yield from (make(np.random.default_rng(seed)) for make in field.CASES)
        else:
            yield from kernels.cases(seed) if name == "kernels" else layers.cases(name, seed)


def check(case: Case) -> tuple[gx.Report, int]:
    pulls = 0

    def counted(*arguments: Any) -> Any:
        nonlocal pulls
        pulls += 1
        return case.vjp(*arguments)

    report = gx.check(case.f, case.x, vjp=counted)
    return report, report.evaluations + pulls


def is_located(case: Case, report: gx.Report) -> bool:
    if not report.findings:
        return False
    y = np.asarray(case.f(case.x))
    u = np.random.default_rng(0).normal(size=y.shape).astype(y.dtype)
    index = report.findings[0].index
    claim, truth = (float(g(case.x, u)[index]) for g in (case.vjp, case.truth))
    return not abs(claim - truth) <= 1e-9 * abs(truth)


def score(all_cases: Iterator[Case], wanted: Callable[[Case], bool]) -> str:
    tally: Counter[str] = Counter()
    calls, resolutions = [], []
    for case in filter(wanted, all_cases):
        report, spent = check(case)
        kind = "wrong" if case.wrong else "right"
        tally.update([kind, f"{kind} {report.status}"])
        if not case.wrong:
            calls.append(spent)
            resolutions.append(report.resolution)
            continue
        tally["located"] += is_located(case, report)
        if report.cause and (expected := CAUSES.get(case.name.partition("/")[2])):
            tally["cause" if report.cause.kind == expected else "other cause"] += 1
    return (
        f"{tally['right']:6} right: {tally['right pass']} pass, {tally['right fail']} fail, median "
        f"{statistics.median(calls):.0f} calls, resolution {statistics.median(resolutions):.2g}; "
        f"{tally['wrong']} wrong: {tally['wrong fail']} fail, {tally['wrong pass']} pass, "
        f"{tally['located']} located, {tally['cause']} with their cause, "
        f"{tally['other cause']} with another"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="*", default=[*DTYPES, "kernels", "field"])
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 1], metavar=("FIRST", "END"))
    parser.add_argument("--right-only", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.sets:
        line = score(
            cases(name, range(*options.seeds)), lambda case: not (options.right_only and case.wrong)
        )
        print(f"{name:9}{line}", flush=True)


if __name__ == "__main__":
    main()
