import pytest
from tables import Lookup, mapped

import gradcheck_ext as gx


def problem(rng, count, size=200):
    tables = {f"t{k}": rng.normal(size=(size, 8)) for k in range(count)}
    losses = {name: Lookup(rng.choice(size, 6, replace=False)) for name in tables}
    grads = {name: losses[name].gradient(table) for name, table in tables.items()}
    rows = {name: loss.ids for name, loss in losses.items()}
    return lambda x: sum(loss(x[name]) for name, loss in losses.items()), tables, grads, rows


@pytest.mark.parametrize("inplace", [False, True])
def test_a_hundred_right_tables_cost_about_as_much_as_one(rng, inplace):
    def check(count):
        f, tables, grads, rows = problem(rng, count)
        return gx.check(f, tables, grads, rows=rows, inplace=inplace)

    one, hundred = check(1), check(100)
    assert one and hundred
    assert hundred.evaluations <= one.evaluations + 2
    assert [array.coverage.examined for array in hundred.arrays] == [48] * 100
    assert str(hundred).count(": pass, 48 of 1,600 entries") == 8
    assert "92 more arrays: 92 pass" in str(hundred)


def test_each_wrong_table_is_named_and_the_others_pass(rng):
    f, tables, grads, rows = problem(rng, 100)
    wrong = {"t3", "t50", "t99"}
    for name in wrong:
        grads[name].values[2, 1] += 1
    report = gx.check(f, tables, grads, rows=rows)
    assert {(*one.path, *one.index) for one in report.findings} == {
        (name, rows[name][2], 1) for name in wrong
    }
    assert {array.path[0] for array in report.arrays if array.status != "pass"} == wrong


def test_files_and_tables_in_memory_share_probes(rng, tmp_path):
    f, tables, grads, rows = problem(rng, 6, size=5000)
    for name in ("t0", "t2", "t4"):
        tables[name] = mapped(tmp_path / f"{name}.npy", tables[name])
    del rows["t2"]
    report = gx.check(f, tables, grads, rows=rows)
    assert report.evaluations <= 5
    assert report.coverage.examined == 5 * 48 + 40_000
    assert gx.check(f, tables, grads, max_memory=500_000).coverage.examined == 6 * 40_000


def test_running_out_of_evaluations_reports_what_was_covered(rng):
    x, loss = rng.normal(size=(20_000, 8)), Lookup([3, 19_000])
    report = gx.check(loss, x, loss.gradient(x), max_memory=128_000, max_evals=10)
    assert report.status == "inconclusive"
    assert "max_evals" in report.reason
    assert report.evaluations <= 10
    assert 0 < report.coverage.examined < x.size
    assert report.coverage.nonzero_outside == 8
