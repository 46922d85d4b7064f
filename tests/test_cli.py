import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gradcheck_ext._cli import main
from gradcheck_ext._cli.arguments import byte_count

IDS = [3, 17, 1200]

MODEL = f"""
import sys
import numpy as np

def loss(table):
    print("chatter")
    return np.sin(table[{IDS}]).sum()

def both(x):
    return loss(x["users"]) + x["items"][x["batch"]].sum()

def constant(table):
    return 1.0

def broken(table):
    return table["users"]

def quits(table):
    sys.exit(0)
"""

C_MODEL = """
#include <stdint.h>
double loss(const double* x, int64_t n, void* data) { return x[0] * x[n - 1]; }
float single(const float* x, int64_t n, void* data) { return x[0] * x[n - 1]; }
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    table = rng.normal(size=(1500, 4))
    grad = np.zeros_like(table)
    grad[IDS] = np.cos(table[IDS])
    np.save("table.npy", table)
    np.save("grad.npy", grad)
    np.savez("sparse.npz", ids=IDS, values=grad[IDS])
    grad[17, 2] += 1
    np.save("wrong.npy", grad)
    Path("model.py").write_text(MODEL)
    yield
    sys.modules.pop("model", None)


@pytest.fixture
def run(capsys):
    def run(*more, loss="model.py:loss", params="table.npy", grad="grad.npy"):
        try:
            code = main(["check", loss, "--params", params, "--grad", grad, *more])
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    return run


def assert_refused(result, *words):
    code, out, err = result
    (line,) = err.replace("chatter\n", "").splitlines()
    assert (code, out) == (2, "")
    for word in words:
        assert word in line


@pytest.mark.parametrize(
    ("options", "code", "headline"),
    [
        ({}, 0, "PASS"),
        ({"loss": "model:loss"}, 0, "PASS"),
        ({"grad": "sparse.npz"}, 0, "PASS"),
        ({"grad": "wrong.npy"}, 1, "FAIL"),
        ({"loss": "model.py:constant"}, 3, "INCONCLUSIVE"),
    ],
)
def test_the_exit_code_is_the_verdict(run, options, code, headline):
    result = run(**options)
    assert result[0] == code
    assert result[1].startswith(headline)


def test_as_a_process():
    arguments = "check model.py:loss --params table.npy --grad wrong.npy --json report.json"
    command = [sys.executable, "-m", "gradcheck_ext", *arguments.split()]
    assert subprocess.run(command, capture_output=True).returncode == 1
    assert json.loads(Path("report.json").read_text())["findings"][0]["index"] == [17, 2]


def test_options_reach_the_check(run):
    Path("cols.txt").write_text("0\n1\n")
    more = "--cols cols.txt --policy largest:4 --max-memory 1MB --seed 3 --json -"
    code, out, _ = run(*more.split(), grad="wrong.npy")
    assert code == 0
    assert json.loads(out)["coverage"]["examined"] == 4
    assert run("--max-evals", "1")[0] == 3


def test_sizes():
    assert [byte_count(text) for text in ("100", "256MB", "1.5k", "2 GiB", "1e9")] == [
        *(100, 256 * 10**6, 1500, 2**31, 10**9)
    ]


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_many_tables(run, suffix):
    def save(stem, **arrays):
        if suffix == ".npz":
            return np.savez(stem + suffix, **arrays)
        return pytest.importorskip("safetensors.numpy").save_file(arrays, stem + suffix)

    batch = np.array([1, 1, 4])
    save("all", users=np.load("table.npy"), items=np.ones((5, 2)), batch=batch)
    save(
        "grads", users=np.load("wrong.npy"), **{"items.ids": batch, "items.values": np.ones((3, 2))}
    )
    save("rows", users=np.array([3, 1200]), items=batch)
    Path("ids.txt").write_text("17\n")
    files = {"loss": "model.py:both", "params": "all" + suffix, "grad": "grads" + suffix}
    code, out, _ = run("--rows", "users=ids.txt", **files)
    assert code == 1
    assert "x['users'][17, 2]" in out and "x['items'] (5, 2): pass" in out
    assert run("--rows", "rows" + suffix, **files)[0] == 0
    assert_refused(run("--rows", "ids.txt", **files), "ids.txt", "NAME=FILE")
    assert_refused(run("--rows", "user=ids.txt", **files), "ids.txt", "'user'", "'users'")


def test_a_file_for_each_table(run):
    np.save("items.npy", np.ones((2, 2)))
    np.save("batch.npy", [0, 1])
    more = "--params items=items.npy --params batch=batch.npy --grad items=items.npy"
    files = {"loss": "model.py:both", "params": "users=table.npy", "grad": "users=sparse.npz"}
    assert run(*more.split(), **files)[0] == 0


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(("symbol", "dtype"), [("loss", "float64"), ("single", "float32")])
def test_a_compiled_loss(run, symbol, dtype):
    Path("model.c").write_text(C_MODEL)
    subprocess.run(["cc", "-shared", "-fPIC", "model.c", "-o", "model.so"], check=True)
    np.save("table.npy", np.array([2, 5, 3], dtype))
    np.save("grad.npy", np.array([3, 0, 2], dtype))
    assert run(loss=f"model.so:{symbol}")[0] == 0
    assert run(loss=f"model.so:{symbol}", grad="table.npy")[0] == 1
    assert_refused(run(loss="model.so:lost"), "model.so", "lost", 'extern "C"')


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff3\n17\n1200",
        "3\r\n17\r\n1200\r\n",
        "\n3\n\n  17 \n\t\n1200\n\n",
        "17\n3\n17\n1200\n3\n",
        "# the batch\n3\n17  # twice\n-300\n",
        "3, 17, 1200\n",
        '3,\n""\n17,\n1200,\n',
        '"3"\n17.0\n1.200000000000000000e+03\n',
    ],
)
def test_an_id_list_reads_the_same_however_it_was_saved(run, text):
    Path("plain.txt").write_text("3\n17\n1200\n")
    Path("ids.txt").write_bytes(text.encode())
    plain, other = (
        run("--rows", name, "--json", "-", grad="wrong.npy") for name in ("plain.txt", "ids.txt")
    )
    assert other == plain
    assert json.loads(other[1])["coverage"]["examined"] == 12


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"3\nid\n", "line 2"),
        (b"3\n1.5\n", "'1.5'"),
        (b"3\n#N/A\n", "'#N/A'"),
        (b"1,200\n", "'1,200'"),
        (b"3\n1.200\n", "'1.200'"),
        (b"3\n1 200\n", "'1 200'"),
        (b"99999999999999999999\n", "line 1"),
        (b"1500\n", "1500 rows"),
        (b"\n\n", "no ids"),
        ("3\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_id_list_gets_one_line(run, data, cause):
    Path("ids.txt").write_bytes(data)
    assert_refused(run("--rows", "ids.txt"), "ids.txt", cause)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"g": np.ones((4, 1500))}, "(4, 1500)"),
        ({"g": np.full((1500, 4), "a")}, "U1"),
        ({"ids": [1, 2], "values": np.ones((3, 4))}, "2 ids"),
        ({"ids": [1500], "values": np.ones((1, 4))}, "out of range"),
        ({"ids": [1.0], "values": np.ones((1, 4))}, "float64"),
        ({"ids": [1]}, "'values'"),
        ({"a": np.ones((1500, 4)), "b": np.ones((1500, 4))}, "second array"),
        ({}, "no arrays"),
    ],
)
def test_a_gradient_that_does_not_fit_gets_one_line(run, arrays, cause):
    np.savez("bad.npz", **arrays)
    assert_refused(run(grad="bad.npz"), "bad.npz", cause)


def test_a_bad_table_gets_one_line(run):
    Path("cut.npy").write_bytes(Path("table.npy").read_bytes()[:-8])
    np.save("whole.npy", np.arange(3))
    assert_refused(run(params="cut.npy"), "cut.npy", "truncated")
    assert_refused(run(params="whole.npy"), "whole.npy", "no floats")
    assert_refused(run(params="gone.npy"), "gone.npy", "No such file")
    assert_refused(run(params="model.py"), "model.py", ".safetensors")


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        ("model.py", "model.py:function"),
        ("gone.py:loss", "No such file"),
        ("gone:loss", "no module named 'gone'"),
        ("model.py:lost", "no function named 'lost'"),
        ("model.py:np", "not a function"),
        ("model.py:broken", "IndexError at model.py, line 16"),
        ("model.py:quits", "SystemExit"),
    ],
)
def test_a_bad_loss_is_bad_usage_and_no_verdict(run, loss, cause):
    assert_refused(run(loss=loss), cause)


def test_bad_options(run):
    assert_refused(run("--policy", "some"), "--policy")
    assert_refused(run("--max-memory", "lots"), "--max-memory")
    assert_refused(run("--rtol", "7"), "rtol")
    assert_refused(run("--json", "nowhere/report.json"), "nowhere/report.json")


@pytest.mark.parametrize("name", ["table.npy", "model.py"])
def test_the_report_never_overwrites_an_input(run, name):
    before = Path(name).read_bytes()
    assert_refused(run("--json", f"./{name}"), "overwrite")
    assert Path(name).read_bytes() == before
