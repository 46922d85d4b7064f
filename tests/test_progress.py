import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gradcheck_ext as gx
from gradcheck_ext._entry import progress as _progress


def check(**options):
    return gx.check(np.sum, np.ones(20), np.ones(20), policy=gx.Exhaustive(), **options)


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr(_progress, "DELAY", 0)


def on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


def in_a_notebook(monkeypatch):
    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))


@pytest.mark.parametrize("watch", [on_a_terminal, in_a_notebook])
def test_a_slow_check_that_is_watched_shows_a_bar(slow, watch, monkeypatch, capsys):
    watch(monkeypatch)
    assert check(progress=False)
    assert capsys.readouterr() == ("", "")
    assert check()
    out, err = capsys.readouterr()
    assert "Checking" in err and not out


def test_a_quick_check_is_silent(monkeypatch, capsys):
    on_a_terminal(monkeypatch)
    monkeypatch.setattr(_progress, "monotonic", lambda: 0)
    assert check()
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_a_bar_only_on_request(slow, capsys):
    assert check()
    assert capsys.readouterr() == ("", "")
    assert check(progress=True)
    assert "Checking" in capsys.readouterr().err


def test_a_function_is_told_how_far_the_check_is():
    seen = []
    check(progress=lambda examined, total: seen.append((examined, total)))
    assert seen == sorted(seen)
    assert seen[-1] >= (19, 20)


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match="progress is 'yes'"):
        check(progress="yes")
