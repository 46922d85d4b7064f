"""`func(*inputs)` as gradcheck takes it, turned into a function of the tensors that it checks."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._arrays.torch import dense, is_inexact, leave_inference_mode
from .._claims.torch.forward import push_forward
from .._core import Undo
from .._problem import PyTree, Saved, flatten, take_turn
from .._problem.torch_state import Snapshot

Tensors = Mapping[Hashable, Tensor]


def as_tuple(values: PyTree) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def preserve(leaves: Sequence[object], undo: Undo) -> tuple[Snapshot, list[Saved]]:
    """Saves the tensors that require grad, and in the snapshot all the others."""
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    take_turn(tensors, undo)
    leave_inference_mode(undo)
    undo.push(_leave_dual_levels_to, forward_ad._current_level)
    checked = [tensor for tensor in tensors if tensor.requires_grad]
    snapshot, saved = Snapshot(undo, checked), Saved.each(("an input", one) for one in checked)
    snapshot.add("inputs", tuple(tensors))
    for one in saved:
        undo.push(one.give_back)
    return snapshot, saved


def _leave_dual_levels_to(level: int) -> None:
    while forward_ad._current_level > level:
        forward_ad.exit_dual_level()


class _Sparsify(torch.autograd.Function):
    """Dense values in the layout of `like`, and with its pattern if they fit in that."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, like: Tensor, masked: bool) -> Tensor:
        ctx.mask = None
        ctx.set_materialize_grads(False)  # not every layout has zeros_like
        if like.is_mkldnn:
            return values.to_mkldnn()
        like = like.coalesce() if like.is_sparse else like
        if masked:
            ctx.mask = torch.ones_like(values).sparse_mask(like).to_dense()
        if masked or torch.equal(values, like.to_dense()):
            return values.sparse_mask(like)
        blocks = like.layout in (torch.sparse_bsr, torch.sparse_bsc)
        blocksize = like.values().shape[-like.dense_dim() - 2 :][:2] if blocks else None
        return values.to_sparse(layout=like.layout, blocksize=blocksize, dense_dim=like.dense_dim())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None, None]:
        if gradient is None:
            return None, None, None
        return dense(gradient) if ctx.mask is None else dense(gradient) * ctx.mask, None, None


class Call:
    """`x` holds the inputs that require grad, by position, and as dense tensors."""

    def __init__(self, func: Callable[..., Any], inputs: PyTree, masked: bool, undo: Undo) -> None:
        self._func, self._masked = func, masked
        self._tree = flatten(as_tuple(inputs), "inputs")
        self._snapshot, self._checked = preserve(self._tree.leaves, undo)
        self._numbers: dict[Hashable, int] = {}
        self.x: dict[Hashable, Tensor] = {}
        for number, (path, leaf) in enumerate(
            zip(self._tree.paths, self._tree.leaves, strict=True)
        ):
            if isinstance(leaf, Tensor) and leaf.requires_grad:
                key = path[0] if len(path) == 1 else path
                self._numbers[key] = number
                is_dense = leaf.layout is torch.strided
                self.x[key] = leaf if is_dense else leaf.detach().to_dense().requires_grad_()
        if not self.x:
            raise ValueError(
                "gradcheck expects at least one input tensor to require gradient, but none of the "
                "inputs does; call requires_grad_() on those that are to be checked"
            )
        floats = {k: y for k, y in enumerate(self._results(self.x)) if is_inexact(y)}
        # If none has a gradient, then the claim is that none of them moves.
        self._chosen = [k for k, y in floats.items() if y.requires_grad] or list(floats)
        self.outputs = [dense(floats[k]) for k in self._chosen]

    def restore(self) -> None:
        """Puts back the tensors that are checked, where the engine is not there to do it."""
        self._snapshot.refresh()
        for saved in self._checked:
            saved.restore()

    def _results(self, x: Tensors) -> list[Any]:
        with torch._C.DisableTorchFunction():  # or a wide call would put back the stand-ins
            self._snapshot.refresh()
        leaves = list(self._tree.leaves)
        for key, number in self._numbers.items():
            like, leaves[number] = leaves[number], x[key]
            if like.layout is not torch.strided:
                leaves[number] = _Sparsify.apply(x[key], like.detach(), self._masked)  # type: ignore[no-untyped-call]
        return list(flatten(self._func(*self._tree.rebuild(leaves)), "the output of func").leaves)

    def __call__(self, x: Tensors) -> list[Tensor]:
        results = self._results(x)
        return [dense(results[k]) for k in self._chosen]

    def jvp(self, x: Tensors, tangents: Tensors) -> list[Tensor]:
        return push_forward(self, x, tangents)
