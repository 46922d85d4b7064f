import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from gradcheck_ext._cli import main
from gradcheck_ext._cli.jobfile import options_of, read_jobs
from gradcheck_ext._cli.loss import Loss

MODEL = """
import os, signal, sys, time
import numpy as np
from settings import FACTOR

def loss(x):
    os.write(1, b"chatter\\n")
    return FACTOR * np.sin(x).sum()

def constant(x):
    return 1.0

def crashes(x):
    os.kill(os.getpid(), signal.SIGKILL)

def waits(x):
    print(os.getpid(), file=sys.stderr, flush=True)
    time.sleep(600)
"""

JOBS = {
    "pass": 'loss = "one/model.py:loss"',
    "fail": 'loss = "two/model.py:loss"',
    "inconclusive": 'loss = "one/model.py:constant"',
    "error": 'loss = "one/model.py:loss"\ngrad = "gone.npy"',
    "crash": 'loss = "one/model.py:crashes"',
    "typo": 'loss = "one/model.py:loss"\nrow = "ids.txt"',
    "wait": 'loss = "one/model.py:waits"',
}
REPORTS = ["--json", "report.json", "--junit", "report.xml"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for factor, name in enumerate(("one", "two"), 1):
        Path("night", name).mkdir(parents=True)
        Path("night", name, "model.py").write_text(MODEL)
        Path("night", name, "settings.py").write_text(f"FACTOR = {factor}")
    np.save("night/x.npy", np.arange(4.0))
    np.save("night/grad.npy", np.cos(np.arange(4.0)))
    Path("night/ids.txt").write_text("1\n")


def write_jobs(*names, more=""):
    tables = "".join(f"[jobs.{name}]\n{JOBS[name]}\n" for name in names)
    Path("night/jobs.toml").write_text(f'params = "x.npy"\ngrad = "grad.npy"\n{tables}{more}')
    return "night/jobs.toml"


def test_every_job_runs_with_its_own_modules(capfd):
    file = write_jobs("crash", "typo", "error", "pass", "fail", "inconclusive")
    assert main(["jobs", file, *REPORTS]) == 1
    out = capfd.readouterr().out
    assert "[fail] FAIL" in out and "chatter" not in out
    assert "Summary: 1 fail, 3 error, 1 inconclusive, 1 pass" in out

    summary = json.loads(Path("report.json").read_text())
    jobs = {job["name"]: job for job in summary["jobs"]}
    assert summary["status"] == "fail"
    for name in ("pass", "fail", "inconclusive"):
        assert jobs[name]["status"] == jobs[name]["report"]["status"] == name
    for name, cause in (("crash", "signal"), ("typo", "'rows'"), ("error", "gone.npy")):
        assert cause in jobs[name]["error"] and jobs[name]["report"] is None

    (suite,) = ElementTree.parse("report.xml").getroot()
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["6", "2", "3"]
    assert [case.get("name") for case in suite] == list(jobs)


@pytest.mark.parametrize(
    ("names", "code"),
    [(["pass"], 0), (["inconclusive", "pass"], 3), (["inconclusive", "error"], 2)],
)
def test_the_exit_code_is_the_worst(capfd, names, code):
    assert main(["jobs", write_jobs(*names), "--json", "-"]) == code
    assert len(json.loads(capfd.readouterr().out)["jobs"]) == len(names)


def test_a_name_stays_text():
    assert main(["jobs", write_jobs(more='[jobs."<a>\\u0000\\""]'), *REPORTS]) == 2
    assert ElementTree.parse("report.xml").find(".//testcase").get("name") == r'<a>\x00"'


def test_settings_are_the_options_of_check():
    Path("jobs.toml").write_text(
        '\ufeffmax_memory = "1MB"\nseed = 1\n[jobs.a]\nloss = "m.py:f"\nmax-memory = "2MB"\n'
        'params = ["a.npz", "b=b.npy"]\ngrad = { emb.weight = "g.npy" }\nwrt = "b"\n'
        "widen = false\nrtol = 1e-5\n",
        "utf-8",
    )
    options = options_of(read_jobs("jobs.toml")["a"])
    assert options.params == [(None, "a.npz"), ("b", "b.npy")]
    assert (options.grad, options.wrt) == ([("emb.weight", "g.npy")], ["b"])
    assert (options.max_memory, options.seed, options.rtol) == (2 * 10**6, 1, 1e-5)
    assert options.widen is False


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"json": "a.json"}, "no setting 'json'"),
        ({"seed": [1, 2]}, "one value"),
        ({"seed": "many"}, "seed: invalid"),
        ({"widen": "no"}, "must be true or false"),
        ({"rows": True}, "cannot be true or false"),
        ({"rows": "-"}, "standard input"),
        ({"grad": []}, "required: grad"),
    ],
)
def test_a_bad_setting(settings, cause):
    with pytest.raises(ValueError, match=cause):
        options_of({"loss": "m.py:f", "params": "x.npy", "grad": "g.npy"} | settings)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "[jobs.NAME]"), ("[[jobs]]", "[jobs.NAME]"), ("[jobs.a]\n[jobs.a]\n", "line 2")],
)
def test_a_bad_job_file_leaves_no_old_report(capsys, text, cause):
    Path("report.json").write_text('{"format_version": 1, "status": "pass", "jobs": []}')
    Path("jobs.toml").write_text(text)
    assert main(["jobs", "jobs.toml", *REPORTS]) == 2
    assert cause in capsys.readouterr().err and not Path("report.json").exists()


@pytest.mark.parametrize("name", ["night/jobs.toml", "night/ids.txt", "night/one/settings.py"])
def test_no_input_of_any_job_is_overwritten(capsys, name):
    file = write_jobs("typo")
    before = Path(name).read_bytes()
    assert main(["jobs", file, "--junit", name]) == 2
    assert "overwrite" in capsys.readouterr().err and Path(name).read_bytes() == before


def test_ctrl_c_ends_the_job_and_leaves_no_report():
    assert main(["jobs", write_jobs("pass"), *REPORTS]) == 0
    command = [sys.executable, "-m", "gradcheck_ext", "jobs", write_jobs("wait", "pass"), *REPORTS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        job = int(next(line for line in process.stderr if line.strip().isdecimal()))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert not list(Path().glob("report.*"))
    with pytest.raises(ProcessLookupError):
        os.kill(job, 0)


def test_a_worker_does_not_keep_the_last_jobs_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    losses = [Loss(f"night/{name}/model.py:loss", "float64", None) for name in ("one", "two")]
    arrived = [pickle.loads(pickle.dumps(loss)) for loss in losses]
    assert [loss(np.pi / 2) for loss in losses + arrived] == [1, 2, 1, 2]
    for name in ("model", "settings"):
        sys.modules.pop(name, None)
