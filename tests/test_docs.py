"""The code in the manual and the quick examples run."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OPTIONAL = ("torch", "jax", "cupy", "dask", "numba", "cffi")


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def run(code, folder):
    for package in OPTIONAL:
        if re.search(rf"^\s*(import|from) {package}\b", code, re.MULTILINE) and not find_spec(
            package
        ):
            pytest.skip(f"needs {package}")
    (folder / "page.py").write_text(code, "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if code_of(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    run(code_of(page), tmp_path)


@pytest.mark.parametrize("name", ["embedding_table", "torch_function", "jax_custom_vjp"])
def test_example_finds_its_planted_bug(name, tmp_path):
    assert "FAIL" in run((ROOT / "examples" / f"{name}.py").read_text("utf-8"), tmp_path)


def test_the_command_prints_what_the_readme_shows():
    pytest.importorskip("torch")
    readme = (ROOT / "README.md").read_text("utf-8")
    command, *shown = readme.split("```console\n")[1].split("```")[0].splitlines()
    arguments = [sys.executable, "-m", "gradcheck_ext", *command.split()[2:]]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    for line in shown:
        if not re.search(r"\.\.\.|claimed", line):  # measurements vary with the processor
            assert re.sub(r" +[\d.]+%", "", line) in done.stdout
