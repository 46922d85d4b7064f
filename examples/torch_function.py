"""Finds the mistake in a hand-written RMSNorm backward pass, in float32 and at a realistic size."""

from typing import Any

import torch
from torch import Tensor

import gradcheck_ext as gx


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor) -> Tensor:
        scale = x.square().mean(-1, keepdim=True).rsqrt()
        ctx.save_for_backward(x * scale, scale, gain)
        return x * scale * gain

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        unit, scale, gain = ctx.saved_tensors
        inner = upstream * gain
        along = (inner * unit).mean(-1, keepdim=True)
        return scale * (inner - unit * along), (upstream * unit).sum(0)


class AveragingRMSNorm(RMSNorm):
    """Averages the gain's gradient over the batch, where it should add it up."""

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        of_x, of_gain = RMSNorm.backward(ctx, upstream)
        return of_x, of_gain / len(upstream)


def main() -> None:
    torch.manual_seed(0)
    inputs = {"x": torch.randn(32, 1024), "gain": torch.rand(1024) + 0.5}
    for layer in (RMSNorm, AveragingRMSNorm):
        report = gx.check(lambda p, apply: apply(p["x"], p["gain"]), inputs, args=[layer.apply])
        print(f"{layer.__name__}:\n{report}\n")


if __name__ == "__main__":
    main()
