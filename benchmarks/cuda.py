"""An embedding table on a GPU, checked against PyTorch's autograd. cuda.cpp times the kernels."""

import argparse
import time
from functools import partial

import gradcheck_ext as gx
from gradcheck_ext import _core

WIDTH, BATCH = 128, 4096


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    try:
        import torch
    except ImportError:
        return print("skipped: PyTorch is not installed")
    if options.device != "cpu" and not torch.cuda.is_available():
        return print("skipped: PyTorch has no GPU")
    if reason := _core.cuda.why_unavailable():
        print(f"through host copies, since {reason}")

    torch.manual_seed(0)
    table = torch.randn(options.rows, WIDTH, device=options.device, requires_grad=True)
    ids = torch.randperm(options.rows, device=options.device)[:BATCH]
    wrong_row = int(ids[len(ids) // 2])

    def losses(table: torch.Tensor, sparse: bool, forget: bool) -> torch.Tensor:
        rows = torch.nn.functional.embedding(ids, table, sparse=sparse)
        if forget:
            rows = torch.where((ids == wrong_row)[:, None], rows.detach(), rows)
        return rows.tanh().sum(1)

    print(f"{options.rows:,} x {WIDTH} float32, in place")
    print(f"{'gradient':10}{'claim':16}{'seconds':>8}{'target':>8}{'evaluations':>13}  verdict")
    for sparse in (False, True):
        for forget in (False, True):
            f = partial(losses, sparse=sparse, forget=forget)
            for _ in range(2):  # the first run loads the kernels
                start = time.perf_counter()
                report = gx.check(f, table, reduce="sum", inplace=True)
                seconds = time.perf_counter() - start
            named = [finding.index[0] for finding in report.findings[:1]]
            print(
                f"{'sparse' if sparse else 'dense':10}{'row forgotten' if forget else 'right':16}"
                f"{seconds:8.3f}{5 if forget else 1:8}{report.evaluations:13}  {report.status}"
            )
            if not (named == [wrong_row] if forget else report):
                raise SystemExit(f"the verdict is wrong:\n{report}")


if __name__ == "__main__":
    main()
