import html
import json
import pickle

import matplotlib
import numpy as np
import pytest

import gradcheck_ext as gx

NAME = "<script>$x^$"


def check(fault, checker=gx.check):
    x = np.linspace(-1, 1, 12).reshape(3, 4)
    grad = np.cos(x)
    grad[2, 1] += fault
    return checker(lambda p: np.sin(p[NAME]).sum(), {NAME: x}, {NAME: grad})


def test_a_finding_has_both_values_and_an_honest_error_bar():
    report = check(0.5)
    (finding,) = report.findings
    truth = np.cos(np.linspace(-1, 1, 12)[9])
    assert (finding.path, finding.index, finding.claimed) == ((NAME,), (2, 1), truth + 0.5)
    assert abs(finding.measured - truth) <= finding.error < 1e-6
    assert not report and report.status == "fail"
    assert len(str(report).splitlines()) == 4


def test_assert_gradient_raises_with_the_report():
    assert check(0, gx.assert_gradient)
    with pytest.raises(gx.GradientError, match="claimed") as raised:
        check(0.5, gx.assert_gradient)
    assert pickle.loads(pickle.dumps(raised.value)).report == check(0.5)


@pytest.mark.parametrize("fault", [0, 0.5, np.nan])
def test_json_is_strict_and_versioned(fault):
    report = check(fault)
    data = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert (data["format_version"], data["status"]) == (1, report.status)
    assert data["evaluations"] == report.evaluations
    assert {"resolution", "coverage", "cause"} <= data.keys()
    assert [one["index"] for one in data["findings"]] == ([[2, 1]] if fault else [])


def test_names_stay_text_in_html():
    page = check(0.5)._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page


@pytest.mark.parametrize("fault", [0, 0.5, np.nan])
def test_the_plot_can_be_drawn(fault, tmp_path):
    matplotlib.use("agg")
    report = check(fault)
    figure = report.plot()
    figure.savefig(tmp_path / "report.png")
    assert report.status.upper() in figure.get_suptitle()
    assert len(figure.axes[0].collections) == bool(fault)


def test_a_numpy_integer_key_is_a_number_in_json():
    report = gx.check(lambda p: p[3].sum(), {np.int64(3): np.ones(2)}, {3: np.zeros(2)})
    assert json.loads(report.to_json())["findings"][0]["path"] == [3]


def test_json_has_every_field_with_the_same_nesting():
    report = check(0)
    data = json.loads(report.to_json())
    assert (data["error_bound"], data["method"]) == (report.error_bound, report.method)
    assert data["coverage"] == {"examined": 12, "total": 12, "nonzero_outside": 0}
    assert data["arrays"][0].keys() == {
        *("path", "name", "shape", "status", "resolution", "coverage", "error_bound", "constant"),
        "rows_read",
    }


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_pickled_report_is_equal_and_reads_the_same(protocol):
    report = check(0.5)
    copy = pickle.loads(pickle.dumps(report, protocol))
    assert copy == report != check(0.25)
    assert (str(copy), copy.findings, copy.cause) == (str(report), report.findings, report.cause)


def test_html_says_what_the_text_says():
    report = check(0)
    for line in str(report).removeprefix("PASS: ").splitlines():
        assert line.strip() in html.unescape(report._repr_html_())
