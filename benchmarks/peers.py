"""The other checkers, each given the same NumPy function and hand-written derivative."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from problems import Problem

# Each returns the call to time, or None if the checker does not take such a problem.
Call = Callable[[], Any] | None


def as_x(problem: Problem, arrays: Any) -> Any:
    return list(arrays) if isinstance(problem.x, list) else arrays[0]


def backward(problem: Problem, u: Any) -> list[np.ndarray]:
    if problem.vjp:
        return [problem.vjp(problem.x, u)]
    return [u * one for one in (problem.grad if isinstance(problem.x, list) else [problem.grad])]


def scipy(problem: Problem) -> Call:
    from scipy.optimize import check_grad

    if not isinstance(problem.grad, np.ndarray):
        return None
    return lambda: check_grad(
        lambda flat: problem.f(flat.reshape(problem.x.shape)),
        lambda flat: problem.grad.ravel(),
        problem.x.ravel(),
        direction="random",
    )


def jax(problem: Problem) -> Call:
    import jax.test_util

    jax.config.update("jax_enable_x64", True)

    def f_vjp(x: Any) -> tuple[Any, Any]:
        return problem.f(x), lambda u: (as_x(problem, backward(problem, u)),)

    return lambda: jax.test_util.check_vjp(problem.f, f_vjp, (problem.x,))


def torch(problem: Problem) -> Call:
    import torch

    if len(problem.arrays) > 1:  # two evaluations for each leaf
        return None
    x = torch.from_numpy(problem.x).requires_grad_()

    def call() -> None:
        calls = count()

        class Layer(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
                assert next(calls) < 20, "it has rejected, and begun a full sweep for its message"
                return torch.as_tensor(problem.f(x.detach().numpy()))

            @staticmethod
            def backward(ctx: Any, u: torch.Tensor) -> torch.Tensor:
                return torch.from_numpy(backward(problem, u.numpy())[0])

        torch.autograd.gradcheck(Layer.apply, x, fast_mode=True, check_undefined_grad=False)

    return call


PEERS = {"scipy": scipy, "jax": jax, "torch": torch}
