"""PyTorch's own operator samples, as they are and with the backward pass scaled by 1.05.

Importing them changes PyTorch's global settings, and needs the `expecttest` package.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

SAMPLES_PER_OPERATOR = 2
FAULT = 1.05


class Case(NamedTuple):
    name: str
    f: Callable[[tuple[Tensor, ...]], tuple[Tensor, ...]]
    x: tuple[Tensor, ...]


def has_backward(op: Any, dtype: torch.dtype) -> bool:
    return (
        op.supports_autograd
        and op.supports_dtype(dtype, "cpu")
        and dtype in op.supported_backward_dtypes("cpu")
    )


def is_excused(op: Any, dtype: torch.dtype) -> bool:
    """Whether PyTorch's own gradient test, which runs in float64, skips it or expects a failure."""
    marked = (
        decorate(lambda *args, **kwargs: None)
        for one in {dtype, torch.float64}
        for decorate in op.get_decorators("TestBwdGradients", "test_fn_grad", "cpu", one, {})
    )
    marks = ("__unittest_skip__", "__unittest_expecting_failure__")
    return any(getattr(test, mark, False) for test in marked for mark in marks)


def make_case(name: str, op: Any, sample: Any) -> Case | None:
    """None if the sample is sparse, or has no real output with a gradient."""
    leaves, spec = tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
    slots = [k for k, tensor in tensors.items() if tensor.requires_grad]
    if not slots or any(tensor.layout != torch.strided for tensor in tensors.values()):
        return None

    def call(x: tuple[Tensor, ...]) -> list[Any]:
        # Some operators update their constant arguments, such as running statistics.
        given = {k: tensor.clone() for k, tensor in tensors.items()} | dict(
            zip(slots, x, strict=True)
        )
        first, args, kwargs = tree_unflatten([given.get(*item) for item in enumerate(leaves)], spec)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            result = op.gradcheck_wrapper(op.get_op(), first, *args, **kwargs)
        return tree_leaves(sample.output_process_fn_grad(result))

    x = tuple(leaves[k].detach().requires_grad_() for k in slots)
    kept = [
        k
        for k, y in enumerate(call(x))
        if isinstance(y, Tensor)
        and y.is_floating_point()
        and y.requires_grad
        and (y.numel() == 0 or y.to_dense().isfinite().any())
    ]

    def f(x: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        outputs = call(x)
        return tuple(outputs[k].to_dense() for k in kept)

    return Case(name, f, x) if kept else None


def cases(dtype: torch.dtype, every: int, only: list[str]) -> Iterator[Case]:
    operators = [op for op in op_db if has_backward(op, dtype)]
    wanted = {name.partition("[")[0] for name in only}
    for op in [op for op in operators if op.full_name in wanted] if only else operators[::every]:
        if is_excused(op, dtype):
            continue
        torch.manual_seed(0)
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=True))
        for index, sample in enumerate(samples[:SAMPLES_PER_OPERATOR]):
            name = f"{op.full_name}[{index}]"
            if (not only or {name, op.full_name} & {*only}) and (
                case := make_case(name, op, sample)
            ):
                yield case


class Spoil(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor) -> Tensor:
        return y.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return FAULT * upstream


def spoiled(case: Case) -> Case:
    return case._replace(f=lambda x: tuple(Spoil.apply(y) for y in case.f(x)))


def has_gradient(case: Case) -> bool:
    outputs = case.f(case.x)
    upstream = [torch.rand_like(y) + 0.5 for y in outputs]
    gradients = torch.autograd.grad(outputs, case.x, upstream, allow_unused=True)
    return any(g is not None and g.to_dense().any() for g in gradients)
