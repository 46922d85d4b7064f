"""Every benchmark in one command.

    python benchmarks/everything.py [sections] [--full]

Times are the best of several runs, in milliseconds. --full goes up to 100 million entries. It needs
about 12 GB of memory and takes far longer. Memory is read from /proc, so this runs on Linux.

inside   The time spent in f and in the claim.
floor    That, plus one copy of x and one pass over it for each perturbed evaluation, at the rate of
         np.copyto. A search moves only parts of x, so a wrong gradient has no floor.
memory   The peak beyond what was held before, in copies of x. It includes what f takes.
peers    check_grad with one random direction, check_vjp, and gradcheck with fast_mode, on right
         float64 gradients alone. "lead" is the fastest one's time over ours.
"""

import argparse
import ctypes
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import problems
from large_tables import memory
from peers import PEERS
from problems import Problem

import gradcheck_ext as gx

HERE = Path(__file__).resolve().parent
FLOATS = [np.dtype(one) for one in (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)]
DOUBLE = FLOATS[0]
CLAIMS = {"right": False, "wrong": True}


def best(call: Callable[[], Any], patience: float = 0.2) -> tuple[float, Any]:
    """The shortest time and that run's result. A run of more than a second is not repeated."""
    runs: list[tuple[float, Any]] = []
    spent = 0.0
    while spent < patience or (len(runs) < 3 and spent < len(runs)):
        start = time.perf_counter()
        result = call()
        runs.append((time.perf_counter() - start, result))
        spent += runs[-1][0]
    return min(runs, key=lambda run: run[0])


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:10,.{2 if seconds < 0.1 else 0}f}"


def check(problem: Problem) -> tuple[gx.Report, float]:
    """The report, and the seconds spent inside f and the claim."""
    inside = 0.0

    def clocked(function: Callable[..., Any], *arguments: Any) -> Any:
        nonlocal inside
        start = time.perf_counter()
        result = function(*arguments)
        inside += time.perf_counter() - start
        return result

    f, vjp = partial(clocked, problem.f), problem.vjp and partial(clocked, problem.vjp)
    return gx.check(f, problem.x, problem.grad, vjp=vjp, **problem.options), inside


def copy_seconds(size: int) -> float:
    source, target = np.ones((2, size), np.uint8)
    return best(partial(np.copyto, target, source), patience=0.02)[0]


def peer_columns(problem: Problem, ours: float) -> str:
    columns, times = "", []
    for name, peer in PEERS.items():
        call = peer(problem) if find_spec(name) else None
        try:
            times += [best(call)[0]] if call else []
            columns += ms(times[-1]) if call else f"{'-':>10}"
        except AssertionError:
            columns += f"{'rejects':>10}"
    return columns + (f"{min(times) / ours:7.1f}x" if times else "")


def time_problem(make: Callable[..., Problem], size: int, dtype: np.dtype, claim: str) -> None:
    problem = make(size, dtype, CLAIMS[claim])
    size = sum(one.size for one in problem.arrays)
    nbytes = size * dtype.itemsize
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = memory("VmRSS")
    seconds, (report, inside) = best(partial(check, problem))
    extra = f"{(memory('VmHWM') - before) / nbytes:7.2f}" if nbytes > 5e7 else f"{'':7}"
    line = (
        f"{make.__name__:14}{size:12,} {dtype.name:9}{claim:6}{report.status:13}"
        f"{report.evaluations:6}{ms(seconds)}{ms(inside)}"
    )
    if claim == "right":
        floor = inside + report.evaluations * copy_seconds(nbytes)
        line += f"{ms(floor)}{seconds / floor:7.2f}x{extra}"
        if dtype == DOUBLE and not isinstance(problem.grad, gx.RowSparse):
            line += peer_columns(problem, seconds)
    print(line, flush=True)


def time_problems(cases: Iterable[tuple[Callable[..., Problem], int, np.dtype]]) -> None:
    print(
        f"{'':14}{'entries':>12} {'':15}{'verdict':13}{'calls':>6}{'gx.check':>10}{'inside':>10}"
        f"{'floor':>10}{'over it':>8}{'memory':>7}{''.join(f'{name:>10}' for name in PEERS)}"
        f"{'lead':>8}"
    )
    for case in cases:
        for claim in CLAIMS:
            time_problem(*case, claim)


def sizes(full: bool) -> None:
    """gx.check on NumPy in float64, beside its peers and the floor"""
    small = [10, 1_000, 100_000, 1_000_000]
    large = [10_000_000, 100_000_000] if full else []
    tables = sorted({*small, 10_000_000, 64_000_000, *large})
    time_problems(
        [(problems.lookup, size, DOUBLE) for size in tables]
        + [
            (make, size, DOUBLE)
            for make in (problems.dense, problems.elementwise)
            for size in small + large
        ]
    )


def precisions(full: bool) -> None:
    """The narrower types"""
    time_problems(
        (make, size, dtype)
        for dtype in FLOATS[1:]
        for make in (problems.lookup, problems.dense, problems.elementwise)
        for size in ([10, 1_000, 100_000, 10_000_000] if full else [1_000, 100_000])
    )


def layouts(full: bool) -> None:
    """A strided input, a sparse gradient, and a tree of 10,000 small leaves"""
    scale = 10 if full else 1
    time_problems(
        (make, size, dtype)
        for make, size in (
            (problems.strided, 1_000_000 * scale),
            (problems.sparse_lookup, 10_000_000 * scale),
            (problems.tree, 100_000),
        )
        for dtype in FLOATS[: 2 if full else 1]
    )


def through_torch(problem: Problem) -> Callable[[], gx.Report]:
    import torch

    dtype = getattr(torch, problem.x.dtype.name)
    x, slopes = (
        torch.from_numpy(one.astype(float)).to(dtype) for one in (problem.x, problem.vjp(0, 1))
    )
    return partial(gx.check, lambda x: x.tanh() * x, x, vjp=lambda x, u: u * slopes)


def through_jax(problem: Problem) -> Callable[[], gx.Report]:
    import jax

    jax.config.update("jax_enable_x64", True)
    x, slopes = (jax.numpy.asarray(one) for one in (problem.x, problem.vjp(0, 1)))
    return partial(gx.check, lambda x: jax.numpy.tanh(x) * x, x, vjp=lambda x, u: u * slopes)


def run(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, **options)


def print_row(door: str, size: int, dtype: np.dtype, claim: str, timed: tuple[float, Any]) -> None:
    seconds, report = timed
    print(
        f"{door:14}{size:12,} {dtype.name:9}{claim:6}{report.status:13}{report.evaluations:6}"
        f"{ms(seconds)}",
        flush=True,
    )


def tensors(full: bool) -> None:
    """The elementwise function in PyTorch and JAX. For their own checkers, see `frameworks`"""
    size = 1_000_000 if full else 100_000
    for name, through in (("torch", through_torch), ("jax", through_jax)):
        for dtype in FLOATS if find_spec(name) else []:
            for claim, wrong in CLAIMS.items():
                call = through(problems.elementwise(size, dtype, wrong))
                print_row(name, size, dtype, claim, best(call))


def cpp(full: bool) -> None:
    """The dense loss in C++, checked from C++ and through gx.native"""
    # Without an installed package, CMAKE_PREFIX_PATH may say where the library is.
    package = run(sys.executable, "-m", "gradcheck_ext", "--cmake-dir").stdout.strip()
    counts = [10, 1_000, 100_000] + ([1_000_000, 10_000_000] if full else [])
    with tempfile.TemporaryDirectory() as build:
        run("cmake", "-S", HERE / "cpp", "-B", build, f"-Dgradcheck_DIR={package}", check=True)
        run("cmake", "--build", build, check=True)
        subprocess.run([Path(build, "time_check"), *map(str, counts)], check=True)
        library = ctypes.CDLL(str(Path(build, "libloss.so")))
    for dtype in FLOATS[:2]:
        f = gx.native(library[f"loss_{dtype.name}"], dtype=dtype)
        for size in counts:
            for claim, wrong in CLAIMS.items():
                problem = problems.dense(size, dtype, wrong)
                call = partial(gx.check, f, problem.x, problem.grad)
                print_row("gx.native", size, dtype, claim, best(call))


def command(full: bool) -> None:
    """The command line on a table in a file, from the interpreter's start to its exit"""
    shape = (1_000_000 if full else 100_000, problems.WIDTH)
    table, ids = problems.normal(shape, DOUBLE), np.arange(0, shape[0], 997)
    words = [
        "-m",
        "gradcheck_ext",
        "check",
        "model.py:loss",
        "--params",
        "table.npy",
        "--grad",
        "grad.npz",
    ]
    with tempfile.TemporaryDirectory() as folder:
        loss = "import numpy\nloss = lambda table: numpy.sin(table[::997]).sum()\n"
        Path(folder, "model.py").write_text(loss)
        np.save(Path(folder, "table.npy"), table)
        for claim, wrong in CLAIMS.items():
            values = problems.spoiled(np.cos(table[ids]), wrong)
            np.savez(Path(folder, "grad.npz"), ids=ids, values=values)
            seconds, result = best(partial(run, sys.executable, *words, cwd=folder))
            print(f"{math.prod(shape):12,} {claim:6}exit code {result.returncode}{ms(seconds)}")


def imports(full: bool) -> None:
    """What importing the package adds to NumPy's import (target: 50 ms at most)"""
    code = (
        "import time, numpy; start = time.perf_counter(); import gradcheck_ext; "
        "print(time.perf_counter() - start)"
    )
    # The first run writes bytecode, as pip does. Without it, the time is mostly the compiler's.
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [run(sys.executable, "-c", code, env=env, check=True) for _ in range(7)]
    print(ms(min(float(one.stdout) for one in runs)))


OWN = {one.__name__: one for one in (sizes, precisions, layouts, tensors, cpp, command, imports)}

# The other scripts, with their arguments for a quick run and for a full one.
SCRIPTS = {
    "calibrate": ("--seeds 0 30", "--seeds 1000 1300"),
    "models": ("", ""),
    "verdicts": ("", "--seeds 0 5"),
    "frameworks": ("", "--largest 10000000"),
    "native": ("", ""),
    "large_tables": ("", "--full"),
    "ops": ("--sizes 1000 1000000", ""),
    "torch_operators": ("--every 50", "--every 1"),
    "cuda": ("", ""),
}


def run_section(name: str, full: bool) -> None:
    if name in OWN:
        print(f"\n== {name}: {OWN[name].__doc__}", flush=True)
        OWN[name](full)
    else:
        print(f"\n== {name}", flush=True)
        arguments = SCRIPTS[name][full].split()
        subprocess.run([sys.executable, HERE / f"{name}.py", *arguments], check=True)


def main() -> None:
    names = [*OWN, *SCRIPTS]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(names):
        parser.error(f"there is no section {unknown.pop()!r}; choose from {', '.join(names)}")
    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}")
    failed = []
    for name in options.sections:
        try:
            run_section(name, options.full)
        except (subprocess.CalledProcessError, FileNotFoundError) as error:
            print(getattr(error, "stderr", None) or error)
            failed.append(name)
    if failed:
        sys.exit(f"\nThese sections did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
