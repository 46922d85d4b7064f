"""Checks PyTorch's own operator samples, as they are and with the backward pass scaled by 1.05.

    python benchmarks/torch_operators.py                       # every tenth operator
    python benchmarks/torch_operators.py --every 1 float32     # all of them, in one precision
    python benchmarks/torch_operators.py float64 --only 'linalg.svd[0]'   # prints its reports

PyTorch's operator database needs the `expecttest` package.
"""

import argparse
import warnings
from collections import Counter
from statistics import median

import torch
from cases import operators

import gradcheck_ext as gx


def score(dtype: str, options: argparse.Namespace) -> None:
    verdicts: dict[str, Counter[str]] = {"right": Counter(), "spoiled": Counter()}
    evaluations = []
    for case in operators.cases(getattr(torch, dtype), options.every, options.only):
        claims = [("right", case, "pass")]
        if operators.has_gradient(case):
            claims.append(("spoiled", operators.spoiled(case), "fail"))
        for kind, (name, f, x), expected in claims:
            report = gx.check(f, x, seed=options.seed)
            verdicts[kind][report.status] += 1
            if kind == "right":
                evaluations.append(report.evaluations)
            if options.only:
                print(f"{dtype} {name}, {kind}:\n{report}\n")
            elif options.verbose and report.status != expected:
                print(f"  {dtype} {name}, {kind}: {report.status} {report.reason[:70]}", flush=True)
    for kind, counts in verdicts.items():
        shares = (
            f"{counts[one]:4} {one} ({counts[one] / max(counts.total(), 1):6.1%})"
            for one in gx.Status
        )
        print(f"{dtype:9}{kind:8}{counts.total():4} samples: {', '.join(shares)}")
    print(
        f"{dtype:9}median of {median(evaluations):g} evaluations for a right gradient", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dtypes", nargs="*", default=["float64", "float32", "bfloat16"])
    parser.add_argument("--every", type=int, default=10, help="take every n-th operator")
    parser.add_argument("--only", nargs="+", default=[], help="operators or samples, by name")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-v", "--verbose", action="store_true", help="list unexpected verdicts")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of deprecated and experimental operators
    for dtype in options.dtypes:
        score(dtype, options)


if __name__ == "__main__":
    main()
