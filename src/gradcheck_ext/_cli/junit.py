"""--junit: outcomes as JUnit XML, a test case for each."""

import argparse
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .._report import Status
from .outcome import ERROR, Outcome
from .output import printable, write


def add_junit_option(command: argparse.ArgumentParser) -> None:
    command.add_argument("--junit", type=_file, metavar="FILE", help="also write JUnit XML")


def _file(text: str) -> str:
    if text == "-":
        raise argparse.ArgumentTypeError("name a file, such as report.xml")
    return text


def write_junit(target: str | None, suite_name: str, outcomes: list[Outcome]) -> None:
    if target is None:
        return
    # Inconclusive is a failure: CI would show a skipped test in green, against the exit code.
    tags = [
        {Status.PASS.value: "system-out", ERROR: "error"}.get(one.status, "failure")
        for one in outcomes
    ]
    totals = {
        "tests": str(len(tags)),
        "failures": str(tags.count("failure")),
        "errors": str(tags.count("error")),
        "time": f"{sum(one.seconds for one in outcomes):.3f}",
    }
    root, suite_name = Element("testsuites", totals), printable(suite_name)
    suite = SubElement(root, "testsuite", totals, name=suite_name)
    for tag, one in zip(tags, outcomes, strict=True):
        names = {"classname": suite_name, "name": printable(one.name)}
        case = SubElement(suite, "testcase", names, time=f"{one.seconds:.3f}")
        details = SubElement(case, tag)
        details.text = printable(one.text)
        if one.status != Status.PASS:
            details.attrib.update(type=one.status, message=printable(one.headline))
    indent(root)
    write(target, '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode"))
