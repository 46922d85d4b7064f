"""A report as JSON."""

import dataclasses
import json
import math

import numpy as np

from .._core import Cause, Coverage, StepResidual
from .data import ArrayReport, Finding, Op, ReportData

FORMAT_VERSION = 1


def to_json(report: ReportData) -> str:
    return json.dumps(_fields(report), allow_nan=False)


def _fields(report: ReportData) -> dict[str, object]:
    names = [*report.result.as_dict(), "ops", "calls_left_out"]
    return {
        "format_version": FORMAT_VERSION,
        **{one: _plain(getattr(report, one)) for one in names},
    }


def _plain(value: object) -> object:
    if isinstance(value, Cause | Coverage | StepResidual):
        return {name: _plain(one) for name, one in value.as_dict().items()}
    if isinstance(value, Finding | ArrayReport | Op):
        names = [one.name for one in dataclasses.fields(value) if one.repr]
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, ReportData):
        return _fields(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.integer):  # a key of x
        return int(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN" or "Infinity" as text, since JSON has no such numbers
    return value if isinstance(value, str | int | float | None) else repr(value)
