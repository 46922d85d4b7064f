import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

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

def interrupted(table):
    raise KeyboardInterrupt

def garbled(table):
    raise ValueError("<b>&\\x00\\x1b[31m]]>")

def first(x):
    return loss(x["users"])

def tied(x):
    return x["in"] @ x["out"]

def lookup(table, ids):
    return np.sin(table[ids]).sum()

def weighted(table, batch):
    return np.sin(table[batch["ids"]]).sum() * batch["weight"]
"""

C_MODEL = """
#include <stdint.h>
double loss(const double* x, int64_t n, void* data) { return x[0] * x[n - 1]; }
double scaled(const double* x, int64_t n, void* data) { return x[0] * x[n - 1] * *(double*)data; }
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
    if dtype == "float64":
        for factor, code in ((1.0, 0), (2.0, 1)):
            np.save("data.npy", factor)
            assert run("--data", "data.npy", loss="model.so:scaled")[0] == code
        assert_refused(run("--data", "sparse.npz", loss="model.so:scaled"), "one .npy file")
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
        "item_id\n3\n17\n1200\n",
        "[\n  3,\n  17,\n  1200\n]\n",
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
        (b"item_id\n", "no ids"),
        (b",item_id\n0,\n1,\n", "no ids"),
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


def test_ids_from_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"3 1200\n")))
    code, out, _ = run("--rows", "-", "--json", "-", grad="wrong.npy")
    assert (code, json.loads(out)["coverage"]["examined"]) == (0, 8)
    assert_refused(run("--rows", "-"), "standard input holds no ids")
    assert_refused(run("--rows", "-", "--cols", "-"), "only once")


# Which tables are checked


@pytest.fixture
def several(run):
    """The gradient of users is given, and that of items, which comes first, is not."""
    np.savez("all.npz", items=np.ones((5, 2)), users=np.load("table.npy"), batch=[1, 4])

    def several(*more, loss="model.py:both", grad="users=grad.npy", params="all.npz"):
        code, out, err = run("--json", "-", *more, loss=loss, params=params, grad=grad)
        return code, out and json.loads(out), err

    return several


def statuses(report):
    return {array["path"][0]: array["status"] for array in report["arrays"]}


def test_wrt_holds_the_other_tables_fixed(several):
    code, report, err = several("--wrt", "users", grad="grad.npy")
    assert (code, report["coverage"]["total"]) == (0, 6000) and "note" not in err
    assert several("--wrt", "users", grad="wrong.npy")[0] == 1
    assert several("--wrt", "items")[0] == several("--wrt", "users", "--wrt", "items")[0] == 1
    assert_refused(several("--wrt", "user"), "--wrt", "'user'", "'users'")
    assert_refused(several("--wrt", "batch"), "no table of floats")
    assert_refused(several("--wrt", "x", params="table.npy"), "leave --wrt out")


def test_a_table_without_a_gradient_is_claimed_to_have_none(several):
    code, report, err = several()
    assert (code, statuses(report)["items"]) == (1, "fail")
    assert "Checked alone, the tables with a gradient give: pass." in report["notes"]
    assert report["findings"][0]["path"] == ["items"]
    assert "'items'" in err.splitlines()[0] and "--wrt" in err.splitlines()[0]

    code, report, _ = several(loss="model.py:first")
    assert (code, statuses(report)) == (0, {"users": "pass", "items": "pass"})
    assert report["coverage"]["examined"] == report["coverage"]["total"] == 6010


def test_a_real_fault_leads_the_report(several):
    code, report, _ = several(grad="users=wrong.npy")
    assert code == 1
    assert [(one["path"], one["index"]) for one in report["findings"]] == [(["users"], [17, 2])]


def test_max_evals_is_for_all_the_tables_together(several):
    needed = several("--wrt", "users")[1]["evaluations"]
    for budget in (needed, needed + 1):
        code, report, err = several("--max-evals", str(budget))
        assert code == 3 and err.count("chatter") == report["evaluations"] <= budget


def test_a_sharded_checkpoint(several):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    Path("shards").mkdir()
    homes = {name: f"{name}.safetensors" for name in np.load("all.npz")}
    for name, shard in homes.items():
        save_file({name: np.load("all.npz")[name]}, f"shards/{shard}")
    Path("shards/model.index.json").write_text(json.dumps({"weight_map": homes}))
    for params in ("shards", "shards/model.index.json"):
        assert several("--wrt", "users", params=params)[0] == 0
    for name in ("model.index.json", "users.safetensors"):
        assert_refused(several("--json", f"shards/{name}", params="shards"), "overwrite")


@pytest.mark.parametrize("has_ml_dtypes", [False, True])
def test_float8_is_held_fixed_and_cannot_be_asked_for(several, monkeypatch, has_ml_dtypes):
    torch = pytest.importorskip("torch")
    users, packed = torch.tensor(np.load("table.npy")), torch.ones(2).to(torch.float8_e4m3fn)
    torch.save({"users": users, "w": packed}, "mixed.pt")
    if not has_ml_dtypes:
        monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    files = {"params": "mixed.pt", "loss": "model.py:first"}
    for asking in (["--wrt", "w"], ["--grad", "w=grad.npy"]):
        assert_refused(several(*asking, **files), "'w' in mixed.pt", "float8_e4m3fn", "--wrt")
    code, _, err = several(**files)
    assert code == 0 and "cannot be checked: 'w'" in err


def test_a_training_checkpoint_with_a_sparse_gradient(several):
    torch = pytest.importorskip("torch")
    users = torch.tensor(np.load("table.npy"))
    optimizer = {"groups": [{"lr": 0.1, "betas": (0.9, 0.99)}], "state": {0: torch.ones(2)}}
    torch.save({"model": {"users": users}, "optimizer": optimizer, "step": 3}, "all.pt")
    for name, code in (("grad", 0), ("wrong", 1)):
        sparse = torch.tensor(np.load(f"{name}.npy")).to_sparse(1)
        torch.save({"users": sparse, "frozen": None}, "grad.pt")
        assert several(params="model=all.pt", grad="grad.pt", loss="model.py:first")[0] == code
    assert_refused(several(params="all.pt", grad="grad.pt"), "--params model=FILE")

    Path("nested.py").write_text(
        f"import numpy as np\ndef loss(x): return np.sin(x['model.users'][{IDS}]).sum() + x['step']"
    )
    code, report, _ = several(
        "--wrt", "model", params="all.pt", grad="grad.npy", loss="nested.py:loss"
    )
    assert (code, statuses(report)) == (0, {"model.users": "pass"})


def test_tied_tables_are_one(several):
    torch = pytest.importorskip("torch")
    weight = torch.randn(4, dtype=torch.float64)
    torch.save({"in": weight, "out": weight}, "tied.pt")
    whole, files = 2 * weight, {"params": "tied.pt", "grad": "grad.pt", "loss": "model.py:tied"}
    for grad, is_split in (
        ({"out": whole}, False),
        ({"in": whole, "out": whole}, False),
        ({"in": weight.clone(), "out": weight.clone()}, True),
    ):
        torch.save(grad, "grad.pt")
        for more in ([], ["--wrt", "in"]):
            code, _, err = several(*more, **files)
            assert code == 0 and "No gradient" not in err and ("added" in err) == is_split


# Data


def test_data_is_the_second_argument(run):
    np.save("ids.npy", IDS)
    np.save("one.npy", 1.0)
    np.savez("batch.npz", ids=IDS, weight=2.0)
    assert run("--data", "ids.npy", loss="model.py:lookup")[0] == 0
    assert run("--data", "batch.npz", loss="model.py:weighted")[0] == 1
    code, out, _ = run(
        "--data", "ids=batch.npz", "--data", "weight=one.npy", loss="model.py:weighted"
    )
    assert code == 0 and "all 6,000 entries" in out
    assert_refused(run(loss="model.py:lookup"), "(table, ids)", "--data")
    assert_refused(run("--data", "ids.npy"), "(table)", "--data")
    assert_refused(run("--data", "ids.npy", "--data", "one.npy"), "NAME=FILE")
    assert_refused(run("--data", "ids.npy", "--json", "ids.npy"), "overwrite")


# What is left behind

REPORTS = ["--json", "report.json", "--junit", "report.xml"]


@pytest.mark.parametrize(
    ("options", "tag", "kind"),
    [
        ({}, "system-out", None),
        ({"grad": "wrong.npy"}, "failure", "fail"),
        ({"loss": "model.py:constant"}, "failure", "inconclusive"),
        ({"grad": "gone.npy"}, "error", "error"),
    ],
)
def test_junit_for_one_check(run, options, tag, kind):
    _, out, err = run(*REPORTS, **options)
    (suite,) = ElementTree.parse("report.xml").getroot()
    ((details,),) = suite
    assert (details.tag, details.get("type")) == (tag, kind)
    assert details.text in (out or err)
    counts = [suite.get(name) for name in ("tests", "failures", "errors")]
    assert counts == ["1", str(int(tag == "failure")), str(int(tag == "error"))]


def test_text_stays_text_in_junit(run):
    assert run(*REPORTS, loss="model.py:garbled")[0] == 2
    error = ElementTree.parse("report.xml").find(".//error")
    assert error.text.endswith(r"<b>&\x00\x1b[31m]]>") and len(error) == 0


@pytest.mark.parametrize(
    ("more", "options", "code"),
    [
        ([], {"grad": "gone.npy"}, 2),
        ([], {"loss": "model.py:broken"}, 2),
        ([], {"loss": "model.py:interrupted"}, 130),
        (["--policy", "some"], {}, 2),
        (["--unheard-of"], {}, 2),
        (["--json"], {}, 2),
    ],
)
def test_no_old_report_outlives_an_error(run, more, options, code):
    assert run(*REPORTS)[0] == 0
    assert run(*more, *REPORTS, **options)[0] == code
    assert not Path("report.json").exists()
    assert not Path("report.xml").exists() or "PASS" not in Path("report.xml").read_text()


def test_an_old_report_behind_a_link(run):
    Path("latest.json").symlink_to("report.json")
    assert run("--json", "latest.json")[0] == run("--json", "latest.json", "--help")[0] == 0
    assert Path("report.json").exists()
    assert run("--json=latest.json", grad="gone.npy")[0] == 2
    assert Path("latest.json").is_symlink() and not Path("report.json").exists()


@pytest.mark.parametrize("option", ["--json", "--junit"])
@pytest.mark.parametrize("more", [[], ["--policy", "some"]])
def test_an_input_is_never_removed(run, option, more):
    Path("ids.txt").write_text("3\n")
    Path("old.json").write_text('{"status": "pass"}')
    for name in ("ids.txt", "old.json", "table.npy", "model.py"):
        before = Path(name).read_bytes()
        inputs = ["--rows=x=ids.txt", "--cols", "old.json"]
        assert run(option, name, *inputs, *more, loss="model:loss")[0] == 2
        assert Path(name).read_bytes() == before


def test_the_two_reports_need_a_file_each(run):
    assert_refused(run("--json", "out", "--junit", "./out"), "a file for each")
    assert_refused(run("--junit", "-"), "--junit")


def test_a_pipe_is_left_alone(run):
    os.mkfifo("pipe")
    assert run("--json", "pipe", grad="gone.npy")[0] == 2
    assert Path("pipe").is_fifo()


def test_standard_output_is_neither_removed_nor_emptied():
    earlier = '{"status": "pass"}'
    Path("log").write_text(earlier + "\n")
    arguments = "check model.py:loss --params table.npy --grad wrong.npy --json /dev/fd/1"
    with open("log", "a") as log:
        subprocess.run([sys.executable, "-m", "gradcheck_ext", *arguments.split()], stdout=log)
    lines = Path("log").read_text().splitlines()
    assert lines[0] == earlier and lines[1].startswith("FAIL")
    assert json.loads(lines[-1])["status"] == "fail"
