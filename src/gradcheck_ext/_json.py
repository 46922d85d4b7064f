"""A report as JSON."""

import dataclasses
import json
import math
from typing import Any

import numpy as np

from ._report import Report

FORMAT_VERSION = 1


def to_json(report: Report) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **_plain(report)}, allow_nan=False)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {one.name: _plain(getattr(value, one.name)) for one in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.integer):  # a key of x
        return int(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN" or "Infinity" as text, since JSON has no such numbers
    return value if isinstance(value, str | int | float | None) else repr(value)
