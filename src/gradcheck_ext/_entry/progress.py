"""progress=: a bar for a check that takes long, where someone is there to see it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from .._claims import Progress

DELAY = 3.0  # seconds


class Bar:
    def __init__(self, delay: float, unit: str) -> None:
        self._due, self._unit = monotonic() + delay, unit
        self._bar: Any = None

    def __call__(self, examined: int, total: int) -> None:
        if self._bar is None:
            if monotonic() < self._due:
                return
            from tqdm import tqdm  # type: ignore[import-untyped]

            # Without miniters, the clock would stand still for as long as one part takes.
            style: dict[str, Any] = {
                "unit": f" {self._unit}",
                "unit_scale": total > 999,
                "miniters": 0,
            }
            self._bar = tqdm(desc="Checking", initial=examined, total=total, leave=False, **style)
        self._bar.total = total
        self._bar.update(examined - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def showing(progress: bool | Progress | None, unit: str = "entries") -> Iterator[Progress | None]:
    """What the engine is to call with the entries examined so far and their total, if anything."""
    if callable(progress):
        yield progress
    elif progress not in (None, True, False):
        raise TypeError(
            f"progress is {progress!r}; it must be True, False, None, or a function of "
            "(examined, total)"
        )
    elif progress or (progress is None and _is_watched()):
        bar = Bar(0 if progress else DELAY, unit)
        try:
            yield bar
        finally:
            bar.close()
    else:
        yield None


def _is_watched() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
