"""gradcheck-ext run, and pytest --gradcheck: check_ops on code that nobody has changed."""

import json
import subprocess
import sys
from importlib.util import find_spec
from textwrap import dedent

import pytest

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")

KERNELS = """
import torch

class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.x, ctx.factor = x, factor
        return x.sin()

    @staticmethod
    def backward(ctx, u):
        return ctx.factor * u * ctx.x.cos(), None

def step(factor, size=8):
    Sine.apply(torch.linspace(0, 1, size, requires_grad=True), factor).sum().backward()
"""

TRAIN = """
import os, sys
assert "torch" not in sys.modules
from kernels import step

if __name__ == "__main__":
    print("training")
    os.chdir("..")
    try:
        for factor in sys.argv[1:]:
            try:
                step(float(factor))
            except BaseException:
                print("went on")
    finally:
        print("saved a checkpoint")
"""


@pytest.fixture
def project(tmp_path):
    def run(*words, **files):
        for name, text in {"kernels": KERNELS, "train": TRAIN, **files}.items():
            (tmp_path / f"{name}.py").write_text(dedent(text))
        command = [sys.executable, "-m", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run


@needs_torch
def test_run_stops_at_the_end_of_the_first_backward_pass(project):
    done = project("gradcheck_ext", "run", "train.py", "1", "2")
    assert (
        done.returncode == 0 and done.stdout.startswith("PASS") and "Sine.backward" in done.stdout
    )
    printed, stopped = done.stderr.splitlines()
    assert printed == "training" and stopped.endswith("backward pass at kernels.py, line 15")


@needs_torch
def test_run_a_module_for_more_steps_with_json_and_a_reproducer(project, tmp_path):
    pytest.importorskip("safetensors")
    options = ["--steps", "2", "--json", "out.json", "--save", "failures"]
    done = project("gradcheck_ext", "run", *options, "-m", "train", "1", "2", "3")
    assert done.returncode == 1 and done.stdout.startswith("FAIL: Sine.backward, kernels.py:10: ")
    ops = json.loads((tmp_path / "out.json").read_text())["ops"]
    assert [op["report"]["status"] for op in ops] == ["fail", "pass"]
    assert "FAIL: Sine.backward" in project("failures.check_Sine_1").stdout


@needs_torch
def test_run_with_nothing_left_to_check(project):
    done = project("gradcheck_ext", "run", "--skip", "Sine", "--json", "-", "train.py", "2")
    assert done.returncode == 3 and json.loads(done.stdout)["status"] == "inconclusive"


def test_run_leaves_the_scripts_own_options_and_files_to_it(project, tmp_path):
    (tmp_path / "old.json").write_text('{"status": "pass"}')
    done = project(
        "gradcheck_ext",
        "run",
        "echo.py",
        "--json",
        "old.json",
        "-m",
        "-h",
        echo="import sys; print(sys.argv)",
    )
    assert "['echo.py', '--json', 'old.json', '-m', '-h']" in done.stderr.replace(
        f"{tmp_path}/", ""
    )
    assert (
        done.returncode == 3 and "after 0 of 1" in done.stderr and (tmp_path / "old.json").exists()
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bad.py"], "the script raised ZeroDivisionError at bad.py, line 1"),
        (["exits.py"], "the script exited with 1"),
        (["missing.py"], "missing.py: No such file"),
        (["-m", "missing"], "No module named missing"),
        ([], "nothing to run"),
        (["--steps", "0", "bad.py"], "--steps is 0"),
    ],
)
def test_run_has_an_error(project, tmp_path, words, message):
    (tmp_path / "out.json").write_text('{"status": "pass"}')
    done = project(
        "gradcheck_ext",
        "run",
        "--json",
        "out.json",
        *words,
        bad="1 / 0",
        exits="raise SystemExit(1)",
    )
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "out.json").exists()


JAX_TRAIN = """
import sys
import jax, jax.numpy as jnp

@jax.custom_vjp
def sine(x):
    return jnp.sin(x)

sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, u: (2 * u * jnp.cos(x),))
f = sine if sys.argv[1] == "custom" else jnp.sin
step = jax.jit(lambda x: x - 0.1 * jax.grad(lambda x: f(x).sum())(x))

def train(x):
    return step(x)

x = jnp.linspace(0, 1, 8)
for number in range(100):
    print("step", number)
    x = train(x)
"""


@pytest.mark.skipif(not find_spec("jax"), reason="needs jax")
@pytest.mark.parametrize(
    ("kind", "steps", "code"), [("custom", 1, 1), ("custom", 3, 1), ("plain", 1, 3)]
)
def test_run_a_jitted_training_loop(project, kind, steps, code):
    done = project("gradcheck_ext", "run", f"--steps={steps}", "train.py", kind, train=JAX_TRAIN)
    assert done.returncode == code and done.stderr.count("step ") == steps, done.stderr


TESTS = """
import pytest, torch
import gradcheck_ext as gx
from kernels import Sine, step

def test_right():
    step(1)

def test_wrong():
    step(2)

def test_wrong_again():
    step(2)

def test_failing_anyway():
    step(3)
    assert 1 == 2

@pytest.mark.no_gradcheck
def test_marked():
    step(4)

def test_its_own_check():
    assert not gx.check(lambda x: Sine.apply(x, 5), torch.ones(3))
    assert not gx.check_ops(step, 6)

def test_no_op():
    pass
"""

PYTEST = ("pytest", "-p", "gradcheck_ext_pytest", "-q", "-rf")


@needs_torch
@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_the_plugin_fails_the_tests_that_meet_a_wrong_op(project, workers):
    if workers:
        pytest.importorskip("xdist")
    out = project(*PYTEST, "--gradcheck", *workers, test_it=TESTS).stdout
    failed = {
        line.split()[1].partition("::")[2] for line in out.splitlines() if line.startswith("FAILED")
    }
    assert failed == {"test_wrong", "test_wrong_again", "test_failing_anyway"} and "4 passed" in out
    assert out.count("\nFAIL: Sine.backward, kernels.py:10") == 3 and "assert 1 == 2" in out
    assert "fail     Sine.backward  kernels.py:10  3" in out and "Ops: 1 fail, 1 pass." in out


@needs_torch
def test_the_plugin_checks_each_kind_of_call_once(project):
    tests = """
    import kernels
    calls, forward = [], kernels.Sine.forward
    kernels.Sine.forward = staticmethod(lambda *args: calls.append(1) or forward(*args))

    def test_first():
        kernels.step(1)

    def test_second():
        assert len(calls) > 3
        calls.clear()
        kernels.step(1)

    def test_third():
        assert calls == [1]
    """
    assert project(*PYTEST, "--gradcheck", test_it=tests).returncode == 0


@needs_torch
def test_the_plugin_skips(project):
    done = project(*PYTEST, "--gradcheck", "--gradcheck-skip=Sine", "-k", "wrong", test_it=TESTS)
    assert done.returncode == 0 and "called no hand-written op" in done.stdout


def test_without_the_flag_the_plugin_imports_nothing(project):
    tests = """
    import sys

    def test_it():
        assert "gradcheck_ext_pytest" in sys.modules
        assert not {"torch", "numpy", "gradcheck_ext"} & set(sys.modules)
    """
    assert project(*PYTEST, "-p", "no:hypothesispytest", test_it=tests).returncode == 0


@needs_torch
def test_a_saved_script_does_not_run_an_unguarded_one_and_files_are_flushed(project, tmp_path):
    pytest.importorskip("safetensors")
    script = KERNELS + "log = open('log', 'a')\nlog.write('ran')\nstep(2)"
    assert project("gradcheck_ext", "run", "--save=.", "all.py", all=script).returncode == 1
    assert "FAIL: Sine.backward" in project("check_Sine_1").stdout
    assert (tmp_path / "log").read_text() == "ran"
