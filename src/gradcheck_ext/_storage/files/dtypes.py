"""The types that a checkpoint may hold and NumPy lacks."""

from contextlib import suppress

import numpy as np

from ..._arrays import DType, is_inexact


def foreign_type(name: str, itemsize: int) -> DType:
    """That of ml_dtypes if there is one. Otherwise raw bits, in a field named after the type."""
    if name.startswith(("bfloat16", "float8_")):  # its narrower types are not packed, as files are
        with suppress(ImportError, AttributeError):
            import ml_dtypes

            scalar: type[np.generic] = getattr(ml_dtypes, name)
            return np.dtype(scalar)
    if name == "bfloat16":  # it is checked, and no loss could compute with its bits
        raise ImportError("bfloat16 needs ml_dtypes: pip install ml_dtypes")
    return np.dtype([(name, f"<u{itemsize}")])


def unchecked_type(dtype: DType) -> str | None:
    """Its name, if it stands for real numbers that cannot be checked."""
    try:
        is_raw = not is_inexact(dtype)
    except TypeError:
        return dtype.name
    return dtype.names[0] if is_raw and dtype.names and len(dtype.names) == 1 else None
