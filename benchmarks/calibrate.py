"""The engine's referee: false alarms and false passes on random programs.

For each seed it checks a right program, one with a planted fault, and the right one with an array's
gradient zeroed, negated, halved or doubled.
"""

import argparse

import torch
from cases.calibration import tally


def main():
    types = ["float64", "float32", "float16", "bfloat16"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=types)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 300), metavar=("FIRST", "END"))
    parser.add_argument("--narrow", action="store_true", help="pass widen=False")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the seeds")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.types:
        total = tally(
            getattr(torch, name), range(*args.seeds), **({"widen": False} if args.narrow else {})
        )
        print(name, total, flush=True)
        if args.verbose:
            print({key: seeds for key, seeds in list(vars(total).items())[1:-2] if seeds})


if __name__ == "__main__":
    main()
