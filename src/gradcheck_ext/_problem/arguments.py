"""Python's many kinds of number, as the core's two. The core says which values are in range."""

import operator


def real_number(argument: str, value: object) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{argument} is {value!r}; it must be a number")
    return float(value)


def whole_number(argument: str, value: object) -> int:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not hasattr(value, "__index__"):
        raise TypeError(f"{argument} is {value!r}; it must be a whole number")
    return operator.index(value)
