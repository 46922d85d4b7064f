"""Checks a gradient against a Cython loss. First build that: cythonize -i rosenbrock.pyx"""

import numpy as np
import rosenbrock
from numpy.typing import NDArray

import gradcheck_ext as gx

STEEPNESS = 100.0


def gradient(x: NDArray[np.float64]) -> NDArray[np.float64]:
    rise = x[1:] - x[:-1] ** 2
    result = np.zeros_like(x)
    result[:-1] = -4 * STEEPNESS * x[:-1] * rise - 2 * (1 - x[:-1])
    result[1:] += 2 * STEEPNESS * rise
    return result


def main() -> None:
    f = gx.native(rosenbrock.loss, data=np.array([STEEPNESS]))
    x = np.random.default_rng(0).normal(size=1000)
    print(gx.assert_gradient(f, x, gradient))
    difference = gx.numerical_gradient(f, x, workers=2) - gradient(x)
    print(f"The numerical gradient is within {np.abs(difference).max():.1g} of it.")


if __name__ == "__main__":
    main()
