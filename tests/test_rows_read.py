"""All of a large table is checked for the cost of the rows that f reads, with the same verdicts."""

import json
import multiprocessing
import os
import signal
import struct
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from cases.lookup import FAULTS, Lookup

import gradcheck_ext as gx
from gradcheck_ext import _core

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads are seen on Linux alone")

ROWS, IDS = 80_000, np.array([5, 12_345, 40_000, 79_999])


@pytest.fixture(autouse=True, params=["userfaultfd", "mprotect"])
def way(request):
    _core.allow_userfaultfd(request.param == "userfaultfd")
    yield request.param
    _core.allow_userfaultfd(True)


@pytest.fixture(scope="module")
def values():
    return np.random.default_rng(0).normal(size=(ROWS, 16))


@pytest.fixture
def table(values):
    table = values.copy()
    yield table
    assert np.array_equal(table, values)


def waves(table):
    return np.sin(table[IDS]).sum()


def judge(f, table, ids=IDS, **options):
    """The report on the right claim, once one that forgets a row has been seen to fail there."""
    wrong = gx.check(
        f, table, gx.RowSparse(np.delete(ids, 2), np.cos(table[np.delete(ids, 2)])), **options
    )
    assert wrong.status == "fail" and wrong.findings[0].index[0] == ids[2]
    report = gx.check(f, table, gx.RowSparse(ids, np.cos(table[ids])), **options)
    assert report and report.coverage.examined == table.size
    return report


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("inplace", [False, True])
def test_each_fault_of_a_lookup(dtype, inplace):
    lookup = Lookup.make(200_000, 16, dtype, batch=64)
    before = lookup.table.copy()
    for fault in (None, *FAULTS):
        claim, row = lookup.gradient(fault, size=0.1)
        report = gx.check(lookup.loss, lookup.table, claim, inplace=inplace)
        assert [one.index[0] for one in report.findings[:1]] == ([row] if fault else [])
        assert 63 <= report.arrays[0].rows_read < 5000
        assert fault or (report and report.evaluations <= (3 if dtype == "float64" else 10))
    assert np.array_equal(lookup.table, before)


def test_the_report_says_how_many_rows_were_read(table):
    report = judge(waves, table)
    assert "f read at most 128 of the 80,000 rows of x" in str(report)
    assert json.loads(report.to_json())["arrays"][0]["rows_read"] == 128


def test_f_sees_only_true_values(table):
    seen = []
    judge(lambda x: seen.append(x[777].copy()) or waves(x), table)
    assert np.array_equal(seen[0], table[777]) and all(one.all() for one in seen)


@pytest.mark.parametrize("inplace", [False, True])
def test_reads_that_depend_on_values(table, inplace):
    def chain(x):
        ids = [5]
        for _ in range(3):
            ids.append(int(abs(x[ids[-1], 0]) * 10) * 1999 % ROWS + len(ids))
        return np.array(ids)

    assert (
        judge(lambda x: np.sin(x[chain(x)]).sum(), table, chain(table), inplace=inplace)
        .arrays[0]
        .rows_read
    )


@pytest.mark.parametrize("inplace", [False, True])
def test_threads_that_read_the_same_pages(table, inplace):
    ids = np.arange(0, ROWS, 211)
    with ThreadPoolExecutor(4) as threads:

        def f(x):
            return np.mean(list(threads.map(lambda _: np.sin(x.take(ids, 0)).sum(), range(8))))

        assert judge(f, table, ids, inplace=inplace) == judge(f, table, ids, inplace=inplace)


def in_a_child(x):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, struct.pack("d", waves(x)))
        os._exit(0)
    os.waitpid(child, 0)
    (value,) = struct.unpack("d", os.read(reader, 8))
    os.close(reader), os.close(writer)
    return value


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("how", ["copy", "system call", "child"])
def test_reads_that_no_fault_shows_row_by_row(table, tmp_path, how, inplace):
    def by_system_call(x):
        with open(tmp_path / "row", "wb", buffering=0) as file:
            file.write(x[40_000].data)
        return np.sin(x[np.delete(IDS, 2)]).sum() + np.sin(np.fromfile(tmp_path / "row")).sum()

    f = {"copy": lambda x: waves(x.copy()), "system call": by_system_call, "child": in_a_child}[how]
    judge(f, table, inplace=inplace)


def test_a_view_that_is_returned_unread(table):
    def vjp(x, u, count):
        return gx.RowSparse(range(50_000, 50_000 + count), u[:count])

    assert gx.check(lambda x: x[50_000:50_003], table, vjp=partial(vjp, count=3))
    wrong = gx.check(lambda x: x[50_000:50_003], table, vjp=partial(vjp, count=2))
    assert wrong.findings[0].index[0] == 50_002


LAYOUTS = {
    "fortran": np.asfortranarray,
    "some columns": lambda x: x[:, 3:12],
    "reversed": lambda x: x[::-1],
    "cube": lambda x: x.reshape(ROWS, 4, 4),
    "odd rows": lambda x: np.ascontiguousarray(x[:, :13]),
    "vector": lambda x: x.ravel(),
}


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(table, layout, inplace):
    judge(waves, LAYOUTS[layout](table), inplace=inplace)


@pytest.mark.parametrize("inplace", [False, True])
def test_an_f_that_writes_all_over_its_input(table, inplace):
    def f(x):
        value = waves(x)
        x[IDS] = x[60_000] = 0
        return value

    judge(f, table, inplace=inplace)


@pytest.mark.parametrize("call", [1, 2, 3])
def test_an_interrupt_leaves_the_table_whole_and_open(table, call):
    calls = []

    def f(x):
        x[70_000] += 1
        calls.append(1)
        if len(calls) == call:
            raise KeyboardInterrupt
        return waves(x)

    with pytest.raises(KeyboardInterrupt):
        gx.check(f, table, gx.RowSparse(IDS, np.cos(table[IDS])), inplace=True)
    assert os.write(os.open(os.devnull, os.O_WRONLY), table.data) == table.nbytes


def test_a_claim_that_is_computed_may_bring_rows_of_its_own(table):
    def grad(x, stray):
        return gx.RowSparse([*IDS, 33_333], [*np.cos(x[IDS]), np.full(16, stray)])

    assert gx.check(waves, table, partial(grad, stray=0.0))
    report = gx.check(waves, table, partial(grad, stray=0.5))
    assert (report.cause.kind, report.findings[0].index[0]) == ("stray", 33_333)
    assert gx.check(waves, table, lambda x: np.full_like(x, 1e-3)).status == "fail"


def test_a_loss_that_reads_everything_takes_no_more_evaluations(table):
    reports = [gx.check(lambda x: np.sin(x).sum(), table, grad) for grad in (np.cos, np.cos(table))]
    assert [(one.status, one.evaluations, one.arrays[0].rows_read) for one in reports] == [
        ("pass", 3, 0)
    ] * 2


def test_a_table_that_is_read_through_a_closure(table):
    claim = gx.RowSparse(IDS, np.cos(table[IDS]))
    assert "inplace=True" in gx.check(lambda _: waves(table), table, claim).reason
    assert judge(lambda _: waves(table), table, inplace=True).arrays[0].rows_read


def test_several_tables_and_a_small_array(table, values):
    x = {"read": table, "unread": values, "fixed": values.copy(), "scale": np.array([2.0])}

    def f(x):
        return x["scale"][0] * waves(x["read"]) + waves(x["fixed"])

    claim = {"read": gx.RowSparse(IDS, 2 * np.cos(table[IDS])), "scale": [waves(table)]}
    report = gx.check(f, x, claim, wrt=["read", "unread", "scale"])
    assert report and [one.constant for one in report.arrays] == [False, False, True]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_an_executor_gives_the_same_report(table, dtype):
    x = np.tile(table, (2, 1)).astype(dtype)
    claim = gx.RowSparse(IDS[1:], np.cos(x[IDS[1:]]))
    spawn = multiprocessing.get_context("spawn")
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, spawn)):
        with executor:
            assert gx.check(waves, x, claim, executor=executor) == gx.check(waves, x, claim)


def test_rows_of_a_large_table_are_widened(table):
    x = np.tile(table, (2, 1)).astype(np.float16)
    report = gx.check(waves, x, lambda x: gx.RowSparse(IDS, np.cos(x[IDS])), rows=IDS)
    assert report and "measured in float64" in report.method


@pytest.mark.parametrize("offset", [0, 1])
def test_a_mapped_file_aligned_or_not(table, tmp_path, offset):
    (tmp_path / "table").write_bytes(b" " * offset + table.tobytes())
    x = np.memmap(tmp_path / "table", table.dtype, "r", offset, table.shape)
    assert 0 < judge(waves, x).arrays[0].rows_read < 300


LOCKED = """
import ctypes, sys, numpy as np, gradcheck_ext as gx
gx._core.allow_userfaultfd(sys.argv[2] == "userfaultfd")
table = np.random.default_rng(0).normal(size=(80_000, 8))
np.save(sys.argv[1], table)
if ctypes.CDLL(None).mlockall(3):
    sys.exit(77)
for x in (table, gx.load(sys.argv[1])):
    f = lambda x: np.sin(x[[5, 70_000]]).sum()
    assert gx.check(f, x, gx.RowSparse([5], np.cos(x[[5]]))).findings[0].index[0] == 70_000
    assert gx.check(lambda x: np.sin(x).sum(), x, np.cos, max_memory=2_000_000)
"""


def test_locked_memory(tmp_path, way):
    code = subprocess.run([sys.executable, "-c", LOCKED, tmp_path / "table.npy", way]).returncode
    if code == 77:
        pytest.skip("may not lock memory")
    assert code == 0


def test_a_real_crash_is_still_one(way):
    script = (
        "import ctypes, numpy as np, gradcheck_ext as gx\n"
        "gx.check(lambda x: ctypes.string_at(8), np.ones(2**20), lambda x: x)"
    )
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", script], capture_output=True, text=True
    )
    assert done.returncode == -signal.SIGSEGV and "Fatal Python error" in done.stderr


def test_what_f_keeps_can_be_read_afterwards(table):
    kept = []
    judge(lambda x: kept.append(x) or waves(x), table)
    assert np.isfinite(kept[0]).all()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_and_modules(sparse, dtype):
    torch = pytest.importorskip("torch")
    from gradcheck_ext.torch import check_module

    model = torch.nn.Embedding(ROWS, 32, sparse=sparse, dtype=getattr(torch, dtype))
    ids, before = torch.tensor(IDS), model.weight.detach().clone()

    def loss(model, kept=1):
        rows = model(ids)
        return (
            torch.cat([rows[:2], rows[2:3] if kept else rows[2:3].detach(), rows[3:]]).sin().sum()
        )

    def of_table(table, kept):
        return loss(lambda ids: torch.nn.functional.embedding(ids, table, sparse=sparse), kept)

    for kept, status in ((1, "pass"), (0, "fail")):
        for report in (
            check_module(model, partial(loss, kept=kept)),
            gx.check(of_table, before, args=kept),
        ):
            assert report.status == status and 0 < report.arrays[0].rows_read < 1000
            assert kept or report.findings[0].index[0] == IDS[2]
    assert torch.equal(model.weight, before)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_system_call_whose_error_is_swallowed(table, tmp_path, inplace):
    (tmp_path / "row").write_bytes(table[40_000].tobytes())

    def f(x):
        with suppress(OSError), open(tmp_path / "row", "r+b", buffering=0) as file:
            file.write(x[40_000].data)
        return np.sin(x[np.delete(IDS, 2)]).sum() + np.sin(np.fromfile(tmp_path / "row")).sum()

    judge(f, table, inplace=inplace)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_thread_that_blocks_signals(table, inplace):
    block = partial(signal.pthread_sigmask, signal.SIG_BLOCK, signal.valid_signals())
    with ThreadPoolExecutor(1) as thread:
        thread.submit(block).result()
        judge(lambda x: thread.submit(waves, x).result(), table, inplace=inplace)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_first_call_that_is_answered_from_a_cache(table, inplace):
    cache = {table[5].tobytes(): waves(table)}
    forgetful = gx.RowSparse(IDS[:-1], np.cos(table[IDS[:-1]]))
    report = gx.check(
        lambda x: cache.get(x[5].tobytes()) or waves(x), table, forgetful, inplace=inplace
    )
    assert report.status == "fail"


def test_a_check_inside_a_check(table):
    def f(x):
        assert gx.check(waves, x, gx.RowSparse(IDS, np.cos(x[IDS])))
        return waves(x)

    assert gx.check(f, table, gx.RowSparse(IDS, np.cos(table[IDS])))
