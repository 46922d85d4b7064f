"""Times checks of large tables: whole, by rows, from mapped files, and on two Dask workers.

The files are sparse, and are deleted. --full goes up to 10 million rows and a
costlier loss, and takes minutes. Memory is read from /proc, so this runs on Linux.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import lookup
from scipy.optimize import check_grad

import gradcheck_ext as gx

WIDTH, BATCH, MB = 64, 256, 10**6
rng = np.random.default_rng(0)


def memory(kind: str) -> int:
    return int(re.findall(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


class Lookup:
    """A loss over a batch of rows, the table's last among them."""

    def __init__(self, rows: int, cost: float = 0) -> None:
        self.ids = np.append(rng.choice(rows - 1, BATCH - 1, replace=False), rows - 1)
        self.shape, self.cost = (rows, WIDTH), cost

    def __call__(self, table: np.ndarray) -> float:
        until = time.thread_time() + self.cost
        while time.thread_time() < until:
            pass
        return np.sin(table[self.ids]).sum()

    def gradient(self, table: np.ndarray, wrong: bool = False) -> gx.RowSparse:
        values = np.cos(table[self.ids])
        values[-1, -1] += wrong
        return gx.RowSparse(self.ids, values)

    def in_memory(self, dtype: type = np.float64) -> np.ndarray:
        table = np.zeros(self.shape, dtype)
        table[self.ids] = rng.normal(size=(BATCH, WIDTH))
        return table

    def in_a_file(self, folder: str, dtype: type = np.float64) -> np.ndarray:
        path = Path(folder, f"{self.shape[0]}.npy")
        table = np.lib.format.open_memmap(path, "w+", dtype, self.shape)
        table[self.ids] = rng.normal(size=(BATCH, WIDTH))
        table.flush()
        return gx.load(path)


def timed(check: Callable[[], Any], rounds: int = 1) -> tuple[float, Any]:
    best = float("inf")
    for _ in range(rounds):
        start = time.perf_counter()
        report = check()
        best = min(best, time.perf_counter() - start)
    return best, report


def with_peak(check: Callable[[], gx.Report]) -> tuple[float, gx.Report, int]:
    """Also the most bytes that were resident, beyond those at the start."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = memory("VmRSS")
    return *timed(check), memory("VmHWM") - before


def beside_scipy(dtype: str) -> None:
    print(f"All of 1,000,000 x {WIDTH} in {dtype}, beside SciPy (targets: 200x, 40x and 12x)")
    case = lookup.Lookup.make(1_000_000, WIDTH, dtype, seed=7)
    x, sparse = case.table, gx.RowSparse(case.ids, case.row_gradients())
    dense, forgotten = case.gradient()[0].copy(), case.gradient("row-forgotten")[0].copy()

    def loss(flat: np.ndarray) -> float:
        return case.loss(flat.reshape(x.shape))

    scipy, _ = timed(
        lambda: check_grad(loss, lambda _: dense.ravel(), x.ravel(), direction="random"), 3
    )
    print(f"{'SciPy':>20} {scipy * 1e3:8.1f} ms")
    for name, claim in {"sparse": sparse, "dense": dense, "a row forgotten": forgotten}.items():
        check = partial(gx.check, case.loss, x, claim)
        *_, peak = with_peak(check)
        seconds, report = timed(check, rounds=7)
        print(
            f"{name:>20} {seconds * 1e3:8.1f} ms {scipy / seconds:5.0f}x, {peak / x.nbytes:5.1%} "
            f"of the table, {report.evaluations} evaluations, {report.status}"
        )


def by_size() -> None:
    print(f"All of a table in memory, of which f reads {BATCH} rows (target: a ratio of 2 at most)")
    times = []
    for rows in (1_000_000, 10_000_000):
        loss = Lookup(rows)
        x = loss.in_memory()
        x += 0  # makes it resident
        seconds, report = timed(partial(gx.check, loss, x, loss.gradient(x)), rounds=20)
        times.append(seconds)
        print(
            f"{rows:>14,} rows {seconds * 1e3:8.2f} ms {seconds / times[0]:6.2f}x {report.status}"
        )


def by_rows() -> None:
    print(f"{BATCH} rows of a table in memory, in place (target: a ratio of 1.5 at most)")
    times = []
    for rows in (200_000, 10_000_000):
        loss = Lookup(rows)
        x = loss.in_memory()
        check = partial(gx.check, loss, x, loss.gradient(x), rows=loss.ids, inplace=True)
        seconds, report = timed(check, rounds=50)
        times.append(seconds)
        print(
            f"{rows:>14,} rows {seconds * 1e3:8.2f} ms {seconds / times[0]:6.2f}x {report.status}"
        )


def beyond_memory(folder: str) -> None:
    print("All of a 33 GB float32 file, with a row forgotten (target: 5 s and 500 MB at most)")
    loss = Lookup(130_000_000)
    x = loss.in_a_file(folder, np.float32)
    grad = gx.RowSparse(loss.ids[:-1], np.cos(x[loss.ids[:-1]]))
    seconds, report, peak = with_peak(partial(gx.check, loss, x, grad))
    print(f"{seconds:14.2f} s, {peak / MB:.0f} MB, names {report.findings[0].index}")


def whole_file(folder: str, rows: int) -> None:
    loss, before, sizes = Lookup(rows), memory("RssAnon"), []
    x = loss.in_a_file(folder)

    def watched(table: np.ndarray) -> float:
        sizes.append(memory("RssAnon"))
        return loss(table) + 0 * table[::8, 0].sum()  # reads every page

    seconds, report = timed(partial(gx.check, watched, x, loss.gradient(x), max_memory=256 * MB))
    print(
        f"{rows:>14,} rows {seconds:8.2f} s {seconds / rows * 1e6:6.2f} us a row, "
        f"{(max(sizes) - before) / MB:4.0f} MB private, {report.evaluations} evaluations, "
        f"{report.status}"
    )


def costly_checks(cost: float) -> dict[str, Callable[..., gx.Report]]:
    loss, free = Lookup(4000, cost), Lookup(4000)
    x, single = loss.in_memory(), loss.in_memory(np.float32)
    right, wrong = loss.gradient(x), loss.gradient(x, wrong=True)
    tables: Any = [x, *(free.in_memory() for _ in range(9))]
    claims = [right, *(free.gradient(table, k == 4) for k, table in enumerate(tables[1:]))]

    def of_all(tables: list[np.ndarray]) -> float:
        return loss(tables[0]) + sum(map(free, tables[1:]))

    return {
        "right": partial(gx.check, loss, x, right),
        "right, float32": partial(gx.check, loss, single, loss.gradient(single)),
        "wrong": partial(gx.check, loss, x, wrong),
        "10 tables, 1 wrong": partial(gx.check, of_all, tables, claims),
        "right, 16 parts": partial(gx.check, loss, x, right, max_memory=x.nbytes // 16),
        "Largest(20)": partial(gx.check, loss, x, right, policy=gx.Largest(20)),
    }


def on_dask(cost: float) -> None:
    from distributed import Client, LocalCluster

    print(f"A loss that takes {cost} s, alone and on two Dask workers (target: 1.6x)")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet
    )
    with cluster, Client(cluster) as client:
        costly_checks(0)["wrong"](executor=client)  # the workers import the package
        for name, check in costly_checks(cost).items():
            (alone, report), (helped, other) = timed(check), timed(partial(check, executor=client))
            print(
                f"{name:>20} {report.evaluations:4} evaluations {alone:6.2f} s {helped:6.2f} s "
                f"{alone / helped:5.2f}x, {'the same' if report == other else 'ANOTHER'} report"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    beside_scipy("float64")
    beside_scipy("float32")
    by_size()
    by_rows()
    with tempfile.TemporaryDirectory() as folder:
        beyond_memory(folder)
        print("A loss that reads all of a file, max_memory=256 MB (target: 456 MB private at most)")
        for rows in (100_000, 1_000_000, 8_000_000, 10_000_000) if full else (100_000, 1_000_000):
            whole_file(folder, rows)
    on_dask(0.5 if full else 0.1)


if __name__ == "__main__":
    main()
