"""A report as JSON."""

import dataclasses
import json
import math

import numpy as np

from .._core import Cause, Coverage, StepResidual
from .data import ArrayReport, Finding, ReportData

FORMAT_VERSION = 1


def to_json(report: ReportData) -> str:
    fields = {name: _plain(getattr(report, name)) for name in report.result.as_dict()}
    return json.dumps({"format_version": FORMAT_VERSION, **fields}, allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, Cause | Coverage | StepResidual):
        return {name: _plain(one) for name, one in value.as_dict().items()}
    if isinstance(value, Finding | ArrayReport):
        return {one.name: _plain(getattr(value, one.name)) for one in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.integer):  # a key of x
        return int(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN" or "Infinity" as text, since JSON has no such numbers
    return value if isinstance(value, str | int | float | None) else repr(value)
