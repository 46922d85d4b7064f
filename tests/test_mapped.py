import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from tables import Lookup, indices, mapped, sparse_file

import gradcheck_ext as gx
from gradcheck_ext._storage import memory as _memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="mappings are found through /proc")

MB = 1 << 20


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "table.npy"
    for file in tmp_path.iterdir():  # pytest would keep them
        file.unlink()


@pytest.fixture
def table(rng):
    return rng.normal(size=(6000, 32))


def resident(kind="RssAnon"):
    return int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


class Watched(Lookup):
    """Notes how far the process has grown whenever it is called."""

    def __init__(self, ids, kind="RssAnon"):
        super().__init__(ids)
        self.kind, self.before, self.growth = kind, resident(kind), 0

    def __call__(self, table):
        self.growth = max(self.growth, resident(self.kind) - self.before)
        return super().__call__(table)


VIEWS = {
    "whole": lambda table: table,
    "sliced": lambda table: table[1001:],
    "reversed": lambda table: table[::-1],
    "strided": lambda table: table[1::2, 3:29],
    "reshaped": lambda table: table.reshape(-1, 16),
    "plain": lambda table: np.asarray(table)[7:],
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("max_memory", [None, 200_000])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_view_of_a_file_is_checked_at_its_own_values(path, table, view, max_memory, order):
    x = view(mapped(path, np.asarray(table, order=order)))
    loss = Lookup([0, 5, 1500, len(x) - 1])
    assert gx.check(loss, x, loss.gradient(x), max_memory=max_memory)
    report = gx.check(loss, x, loss.gradient(x, wrong_at=(3, 2)), max_memory=max_memory)
    assert indices(report) == [(len(x) - 1, 2)]


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_neither_the_file_nor_the_callers_mapping_is_written(path, table, mode):
    x, loss = mapped(path, table, mode), Lookup([1, 2])
    before = path.read_bytes()

    def f(given):
        assert np.array_equal(x, table)
        value = loss(given)
        given *= 2
        return value

    assert gx.check(f, x, loss.gradient(x), max_memory=400_000)
    assert path.read_bytes() == before


def test_a_killed_check_leaves_the_file_as_it_was(path, table):
    np.save(path, table)
    before = path.read_bytes()
    script = """
import os, sys, numpy as np, gradcheck_ext as gx
x = np.load(sys.argv[1], mmap_mode="r+")
total = x.sum()
gx.check(lambda t: total if t.sum() == total else os.kill(os.getpid(), 9), x, np.ones(x.shape))
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == before


@pytest.mark.parametrize(("mode", "reason"), [("r", "read-only mapping"), ("r+", "shared mapping")])
@pytest.mark.parametrize("view", [VIEWS["sliced"], VIEWS["plain"]])
def test_inplace_is_refused_where_it_would_write_the_file(path, table, mode, reason, view):
    x = view(mapped(path, table, mode))
    with pytest.raises(ValueError, match=f"{reason} of .*table.npy.*leave inplace off"):
        gx.check(np.sum, x, np.ones(x.shape), inplace=True)


def test_inplace_is_refused_for_a_tensor_over_a_shared_mapping(path, table):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(mapped(path, table, "r+")).requires_grad_()
    with pytest.raises(ValueError, match="shared mapping"):
        gx.check(torch.sum, x, inplace=True)
    assert gx.check(lambda t: t[[3, 5999]].sin().sum(), x, max_memory=400_000)


@pytest.mark.parametrize("options", [{}, {"inplace": True}, {"max_memory": 400_000}])
def test_changes_to_a_copy_on_write_mapping_are_seen_and_kept(path, table, options):
    x, loss = mapped(path, table, "c"), Lookup([4, 5000])
    x[5000] = 0.25
    assert gx.check(loss, x, loss.gradient(x), **options)
    assert (x[5000] == 0.25).all()
    assert np.array_equal(np.load(path), table)


def test_a_file_that_was_replaced_is_not_mistaken_for_its_successor(path, table):
    x, loss = mapped(path, table), Lookup([4, 5000])
    np.save(path.with_name("new.npy"), table + 1)
    os.replace(path.with_name("new.npy"), path)
    assert gx.check(loss, x, loss.gradient(table))


@pytest.mark.parametrize("max_memory", [None, 400_000])
def test_a_file_in_the_other_byte_order(path, table, max_memory):
    x, loss = mapped(path, table.astype(table.dtype.newbyteorder())), Lookup([4, 5000])
    assert gx.check(loss, x, loss.gradient(table), max_memory=max_memory)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "complex128"])
@pytest.mark.parametrize("in_a_file", [True, False])
def test_other_types_in_parts(path, table, dtype, in_a_file):
    if dtype == "bfloat16":
        dtype = pytest.importorskip("ml_dtypes").bfloat16
    x, ids = table.astype(dtype), [4, 5000]
    if in_a_file:
        x.tofile(path)
        x = np.memmap(path, dtype, "r", shape=x.shape)

    def f(x):
        return (np.abs(x[ids].astype(np.complex128)) ** 2).sum()

    assert gx.check(f, x, gx.RowSparse(ids, x[ids] + x[ids]), max_memory=150_000)
    assert gx.check(f, x, gx.RowSparse(ids, x[ids]), max_memory=150_000).status == "fail"


@pytest.mark.parametrize("dense", [False, True])
def test_a_wrong_entry_beyond_two_to_the_31_is_named(path, rng, dense):
    shape = (65_000_000, 64)
    ids = np.append(rng.choice(shape[0] - 1, 31, replace=False), shape[0] - 1)
    x = sparse_file(path, shape, ids, rng.normal(size=(32, 64)))
    loss, before = Watched(ids, "VmRSS"), path.stat()
    grad = loss.gradient(x, wrong_at=(31, 63))
    if dense:
        grad = sparse_file(path.with_name("grad.npy"), shape, ids, grad.values)
    report = gx.check(loss, x, grad, rows=ids[1:])
    assert indices(report) == [(64_999_999, 63)]
    assert report.coverage.nonzero_outside == 64
    assert loss.growth < 300 * MB
    assert (path.stat().st_mtime_ns, path.stat().st_blocks) == (
        before.st_mtime_ns,
        before.st_blocks,
    )


def test_rows_next_to_the_holes_of_a_gradient_file_are_all_read(path, rng):
    shape, ids = (300_000, 7, 5), [0, 14, 15, 100_000, 100_001, 299_999]
    x, loss = np.zeros(shape), Lookup(ids)
    grad = sparse_file(path, shape, ids, np.ones((6, 7, 5)))
    assert gx.check(loss, x, grad, rows=ids, inplace=True)
    assert gx.check(Lookup([0, 1, 99_986]), x[14:-200], grad[14:-200], rows=[0, 1, 99_986])


@pytest.mark.parametrize(
    "selection", [{}, {"cols": [3]}, {"rows": range(0, 200_000, 8)}], ids=["all", "cols", "rows"]
)
def test_max_memory_caps_the_private_pages_of_a_file(path, rng, selection):
    ids = [8, 100_000, 199_992]
    x = sparse_file(path, (200_000, 64), ids, rng.normal(size=(3, 64)))
    loss = Watched(ids)
    assert gx.check(loss, x, loss.gradient(x), max_memory=8 * MB, **selection)
    assert loss.growth < 14 * MB


@pytest.mark.parametrize("inplace", [False, True])
def test_max_memory_caps_the_copy_of_a_table_in_memory(inplace):
    x = np.full((150_000, 64), 0.5)
    loss = Watched([8, 149_999])
    report = gx.check(loss, x, loss.gradient(x, (1, 1)), max_memory=8 * MB, inplace=inplace)
    assert indices(report) == [(149_999, 1)]
    assert loss.growth < 20 * MB
    assert (x == 0.5).all()


def test_a_row_larger_than_max_memory_is_split(path, rng):
    x = mapped(path, rng.normal(size=(2, 40_000)))
    grad = np.cos(x)
    assert gx.check(Lookup([0, 1]), x, grad, max_memory=100_000).coverage.examined == x.size
    grad[1, -1] += 1
    assert indices(gx.check(Lookup([0, 1]), x, grad, max_memory=100_000)) == [(1, 39_999)]


def test_a_row_that_the_gradient_forgot_is_found_in_any_part(path, table):
    x = mapped(path, table)
    report = gx.check(Lookup([1, 5990]), x, Lookup([1]).gradient(x), max_memory=200_000)
    assert {row for row, _ in indices(report)} == {5990}
    assert report.cause.kind == "missing"


def test_an_array_output_in_parts(path, table):
    x = mapped(path, table)

    def vjp(x, u):
        return u * np.cos(x)

    assert gx.check(np.sin, x, vjp=vjp, max_memory=400_000)
    assert gx.check(np.sin, x, jvp=vjp, max_memory=400_000)


def test_numerical_gradient_of_a_file(path, table):
    x, loss = mapped(path, table), Lookup([4, 5000])
    slopes = gx.numerical_gradient(loss, x, rows=loss.ids, max_memory=5000)
    np.testing.assert_allclose(slopes[loss.ids], np.cos(table[loss.ids]), atol=1e-7)


def test_an_f_that_reads_the_callers_mapping_is_inconclusive(path, table):
    x, loss = mapped(path, table), Lookup([4, 5000])
    assert gx.check(lambda _: loss(x), x, loss.gradient(x)).status == "inconclusive"


def test_by_default_an_ordinary_table_is_one_part():
    x, loss = np.full((1_000_000, 64), 0.5), Lookup([3, 999_999])
    report = gx.check(loss, x, loss.gradient(x))
    assert report
    assert report.evaluations <= 10


def test_the_default_follows_the_memory_that_is_left(monkeypatch):
    monkeypatch.setattr(_memory, "available", lambda: 128 * MB)
    x = np.full((400_000, 64), 0.5)
    loss = Watched([8, 399_999])
    assert gx.check(loss, x, loss.gradient(x))
    assert loss.growth < 80 * MB


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_jobs_limit_counts(tmp_path, line, folder, limit, used):
    for name, text in {
        "proc/meminfo": "MemTotal: 99999 kB\nMemAvailable:   8000 kB\n",
        "proc/self/cgroup": f"5:cpu:/other\n{line}\n",
        f"sys/fs/cgroup/{folder}/step/{limit}": "max\n",
        f"sys/fs/cgroup/{folder}/{limit}": "5000\n",
        f"sys/fs/cgroup/{folder}/memory.stat": f"{used} 1000\nfile 3000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _memory.available(tmp_path) == 4000


def test_a_copy_that_fits_nowhere_is_refused(table, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "wb"))  # noqa: SIM115
    with pytest.raises(MemoryError, match=r"a copy of x .* inplace=True"):
        gx.check(np.sum, table, np.ones(table.shape), max_memory=1000)


@pytest.mark.parametrize("max_memory", [0, -1, "1GB", 0.5])
def test_a_bad_max_memory_is_refused(max_memory):
    with pytest.raises((TypeError, ValueError), match="max_memory"):
        gx.check(np.sum, np.ones(3), np.ones(3), max_memory=max_memory)


def test_the_default_caps_what_is_saved_in_place(monkeypatch):
    monkeypatch.setattr(_memory, "available", lambda: 128 * MB)
    x = np.full((400_000, 64), 0.5)
    loss = Watched([8, 399_999])
    assert gx.check(loss, x, loss.gradient(x), inplace=True)
    assert loss.growth < 80 * MB
