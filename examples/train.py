"""An ordinary training script, with a bug in one of its two hand-written backward passes.

Find it with: gradcheck-ext run examples/train.py
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return upstream * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        scale = x.square().mean(-1, keepdim=True).rsqrt()
        ctx.save_for_backward(x * scale, scale, weight)
        return x * scale * weight

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        unit, scale, weight = ctx.saved_tensors
        inner = upstream * weight
        for_x = scale * (inner - unit * (inner * unit).mean(-1, keepdim=True))
        return for_x, (upstream * unit).mean(0)  # the bug: it should be a sum


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain, self.linear = nn.Parameter(torch.ones(width)), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + Swish.apply(self.linear(RmsNorm.apply(x, self.gain)))


torch.manual_seed(0)
model = nn.Sequential(OrderedDict(blocks=nn.Sequential(*(Block(64) for _ in range(4)))))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(1000):
    batch = torch.randn(32, 64)
    loss = (model(batch) - batch.flip(1)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
