import multiprocessing
import os
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import tables
from tables import Lookup, indices, mapped

import gradcheck_ext as gx
from gradcheck_ext._cli import main
from gradcheck_ext._executor import payload, pools, worker


@pytest.fixture(scope="module", autouse=True)
def _send_helpers_by_value():
    cloudpickle.register_pickle_by_value(tables)
    yield
    cloudpickle.unregister_pickle_by_value(tables)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    closed = {"dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **closed,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module", params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        yield request.getfixturevalue("client").get_executor()
    elif request.param == "threads":
        with ThreadPoolExecutor(4) as threads:
            yield threads
    else:
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
            yield processes


class Inline(Executor):
    """Runs each task at once, on what would have been sent."""

    def __init__(self, workers=2):
        self._max_workers, self.points = workers, 0

    def submit(self, task, *arguments):
        self.points += task is worker.evaluate
        future = Future()
        future.set_result(task(*cloudpickle.loads(cloudpickle.dumps(arguments))))
        return future


@pytest.fixture
def table(rng):
    return rng.normal(size=(6000, 8))


LOSS = Lookup([3, 17, 3000, 5999])

CASES = {
    "right": (None, {}),
    "wrong": ((3, 2), {}),
    "rows": ((1, 2), {"rows": LOSS.ids, "cols": [1, 2]}),
    "parts": ((3, 2), {"max_memory": 50_000}),
    "in place": ((3, 2), {"inplace": True, "max_memory": 50_000}),
    "largest": ((0, 0), {"policy": gx.Largest(10)}),
    "out of evaluations": ((3, 2), {"max_evals": 12}),
}


@pytest.mark.parametrize(("wrong_at", "options"), CASES.values(), ids=CASES)
def test_the_report_is_the_same(executor, table, wrong_at, options):
    grad, before = LOSS.gradient(table, wrong_at), table.copy()
    report = gx.check(LOSS, table, grad, executor=executor, **options)
    assert report == gx.check(LOSS, table, grad, **options)
    assert np.array_equal(table, before)


def test_many_tables_of_mixed_types(executor, table, tmp_path):
    x = {"a": mapped(tmp_path / "a.npy", table), "b": table.astype("f"), "tied": None, "n": 2}
    x["tied"] = x["b"][:]
    grad = {"a": LOSS.gradient(table, (0, 1)), "b": LOSS.gradient(x["b"])}
    grad["tied"] = grad["b"]
    loss = LOSS

    def f(x):
        return loss(x["a"]) + loss(x["b"]) + loss(x["tied"])

    rows = {"b": LOSS.ids}
    report = gx.check(f, x, grad, rows=rows, executor=executor)
    assert report == gx.check(f, x, grad, rows=rows)
    assert [array.status for array in report.arrays] == ["fail", "pass"]


@pytest.mark.parametrize(
    ("f", "options"),
    [
        (np.sin, {"vjp": lambda x, u: u * np.cos(x) * 1.1}),
        (np.sin, {"jvp": lambda x, v: v * np.cos(x)}),
        (lambda x: (np.sin(x).sum(), -np.cos(x)), {"grad": True}),
        (lambda x, k: k * x.sum(), {"grad": np.ones(5), "examples": [1, 2]}),
        (lambda x: np.linalg.cholesky(np.diag(x)).sum(), {"grad": np.ones(5)}),
        (lambda x: x @ x, {"grad": lambda x: 2 * x, "hvp": lambda x, v: v}),
    ],
    ids=["vjp", "jvp", "returned", "examples", "edge", "second order"],
)
def test_each_kind_of_claim(f, options):
    x, executor = np.array([1e-9, 0.5, 1, 2, 3]), Inline()
    assert gx.check(f, x, executor=executor, **options) == gx.check(f, x, **options)
    assert executor.points > 0


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_a_frameworks_own_gradient(name):
    library = pytest.importorskip(name)
    x, executor = library.linspace(-1, 1, 12), Inline()
    report = gx.check(lambda x: x * x * x, x, executor=executor, order=2)
    assert report and executor.points > 0
    assert report == gx.check(lambda x: x * x * x, x, order=2)


def test_a_module_that_is_perturbed_in_place():
    torch = pytest.importorskip("torch")
    layer, batch, executor = torch.nn.Linear(3, 2), torch.ones(4, 3), Inline()
    arguments = (lambda _: layer(batch).tanh(), dict(layer.named_parameters()))
    assert gx.check(*arguments, inplace=True, executor=executor) == gx.check(
        *arguments, inplace=True
    )
    assert executor.points > 0


@pytest.mark.parametrize("name", ["wrong", "parts", "in place", "largest"])
def test_two_workers_nearly_halve_the_rounds(table, name, monkeypatch):
    wrong_at, options = CASES[name]
    batches, evaluate = [], pools.Processes.evaluate

    def counting(self, points, *polls):
        batches.append(len(points))
        return evaluate(self, points, *polls)

    monkeypatch.setattr(pools.Processes, "evaluate", counting)
    report = gx.check(LOSS, table, LOSS.gradient(table, wrong_at), executor=Inline(), **options)
    rounds = sum(-(-size // 2) for size in batches) + max(0, report.evaluations - sum(batches))
    assert report.evaluations >= 1.7 * rounds


def test_more_workers_take_more_parts_at_once(table, monkeypatch):
    batches, evaluate = [], pools.Processes.evaluate
    monkeypatch.setattr(
        pools.Processes, "evaluate", lambda *call: batches.append(len(call[1])) or evaluate(*call)
    )
    report = gx.check(LOSS, table, LOSS.gradient(table), max_memory=48_000, executor=Inline(8))
    assert report == gx.check(LOSS, table, LOSS.gradient(table), max_memory=48_000)
    assert batches.count(8) == 2
    assert sum(batches) >= 0.95 * report.evaluations


def test_a_mapped_file_travels_as_its_path(table, tmp_path, monkeypatch):
    x, sizes = mapped(tmp_path / "table.npy", table)[100:], []

    def measuring(job, token):
        file, label = payload.pack(job, token)
        sizes.append(file.tell())
        return file, label

    monkeypatch.setattr(pools, "pack", measuring)
    assert gx.check(lambda x: np.sin(x).sum(), x, np.cos(x), executor=Inline())
    assert sizes[0] < 5000


def test_a_worker_refuses_another_version_of_a_file(table, tmp_path):
    x = mapped(tmp_path / "table.npy", table)

    def touching(x):
        os.utime(tmp_path / "table.npy", (0, 0))
        return x.sum()

    with pytest.raises(FileNotFoundError, match=r"table\.npy.*all workers share"):
        gx.check(touching, x, np.ones(x.shape), executor=Inline())


def test_a_table_goes_once_to_each_worker_on_another_machine(client, table, monkeypatch):
    sent, submit = [], pools.Dask._submit

    def elsewhere(job, token):
        file, label = payload.pack(job, token)
        return file, label._replace(stamp=())

    def counting(self, worker, task, *arguments):
        if len(arguments) == 3:
            sent.append(worker)
        return submit(self, worker, task, *arguments)

    monkeypatch.setattr(pools, "pack", elsewhere)
    monkeypatch.setattr(pools.Dask, "_submit", counting)
    report = gx.check(LOSS, table, LOSS.gradient(table, (3, 2)), executor=client)
    assert indices(report) == [(5999, 2)]
    assert sorted(sent) == sorted(client.nthreads())


def test_workers_forget_a_check_that_is_over(table):
    assert gx.check(LOSS, table, LOSS.gradient(table), executor=Inline())
    assert not worker._jobs


def test_killing_a_worker_half_way_changes_nothing(client, table, tmp_path):
    loss, caller, calls = LOSS, os.getpid(), tmp_path / "calls"
    calls.touch()

    def f(x):
        if os.getpid() != caller:
            with calls.open("a") as log:
                log.write(".")
            if calls.stat().st_size > 30 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").mkdir()
                os.kill(os.getpid(), 9)
        return loss(x)

    grad = LOSS.gradient(table, (3, 2))
    assert gx.check(f, table, grad, executor=client) == gx.check(f, table, grad)
    assert (tmp_path / "killed").exists()
    client.wait_for_workers(2)


WEIGHTS = np.linspace(1, 2, 6)


def reads_a_global(x):
    return np.sin(WEIGHTS).sum()


def reads_both(x):
    return np.sin(WEIGHTS).sum() + x.sum()


@pytest.mark.parametrize("policy", [gx.Sweep(), gx.Exhaustive()])
@pytest.mark.parametrize(
    ("f", "grad", "status"),
    [
        (reads_a_global, np.cos(WEIGHTS), "pass"),
        (reads_a_global, np.zeros(6), "fail"),
        (reads_both, np.ones(6), "fail"),
    ],
)
def test_an_array_that_workers_cannot_perturb_gives_no_wrong_verdict(f, grad, status, policy):
    report = gx.check(f, WEIGHTS, grad, inplace=True, executor=Inline(), policy=policy)
    assert report.status == status
    assert "executor was not used" in report.notes[-1]


@pytest.mark.parametrize("there", [lambda x: 2 * x.sum(), lambda x: 1 / 0])
def test_an_f_that_differs_on_the_workers_is_checked_here(there):
    def f(x):
        return x.sum() if threading.current_thread() is threading.main_thread() else there(x)

    with ThreadPoolExecutor(2) as threads:
        report = gx.check(f, np.array([1.0, -1]), np.ones(2), executor=threads)
    assert report


def test_an_interrupt_is_answered_while_workers_run(table):
    released = threading.Event()

    def f(x):
        if threading.current_thread() is not threading.main_thread():
            started.set()
            released.wait()
        return LOSS(x)

    def interrupt(examined, total):
        if started.is_set():
            raise KeyboardInterrupt

    started = threading.Event()
    with ThreadPoolExecutor(2) as threads:
        try:
            with pytest.raises(KeyboardInterrupt):
                gx.check(f, table, LOSS.gradient(table), executor=threads, progress=interrupt)
        finally:
            released.set()


def test_refusals():
    lock, arguments = threading.Lock(), (np.ones(3), np.ones(3))
    with pytest.raises(TypeError, match="executor is a int"):
        gx.check(np.sum, *arguments, executor=2)
    with pytest.raises(TypeError, match=r"cannot be pickled.*ThreadPoolExecutor"):
        gx.check(lambda x: lock and x.sum(), *arguments, executor=Inline())
    with ThreadPoolExecutor(2) as threads:
        assert gx.check(lambda x: lock and x.sum(), *arguments, executor=threads)
    with pytest.raises(RuntimeError, match="shutdown"):
        gx.check(np.sum, *arguments, executor=threads)


def test_the_command_on_a_cluster(client, table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("table.npy", table)
    np.save("grad.npy", np.ones(table.shape))
    Path("logged.py").write_text(
        "import os, pathlib\n"
        "def loss(x):\n"
        "    pathlib.Path(__file__).with_name(f'{os.getpid()}.pid').touch()\n"
        "    return x.sum() + x[7, 1]\n"
    )
    arguments = "check logged.py:loss --params table.npy --grad grad.npy --scheduler"
    assert main([*arguments.split(), client.scheduler.address]) == 1
    assert "x[7, 1]" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.pid"))) > 1
