"""check_ops on distilgpt2 in bfloat16, with hand-written norm, activation and loss ops put in.

    python benchmarks/check_ops.py [--batch 4 128] [--seed 0]

Each check records a whole training step, and is timed beside one. It needs `transformers`.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function

import gradcheck_ext as gx


def high(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class LayerNorm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, factor: float) -> Tensor:
        variance, mean = torch.var_mean(high(x), -1, correction=0, keepdim=True)
        scale = (variance + 1e-5).rsqrt()
        ctx.save_for_backward(x, gain, mean, scale)
        ctx.factor = factor
        return ((x - mean) * scale * gain + bias).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, u: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, mean, scale = ctx.saved_tensors
        unit, scaled = (x - mean) * scale, high(u) * gain
        along = unit * (scaled * unit).mean(-1, keepdim=True) + scaled.mean(-1, keepdim=True)
        dx = ctx.factor * scale * (scaled - along)
        return dx, (u * unit).sum((0, 1)), high(u).sum((0, 1)), None


class Gelu(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.factor = factor
        return nn.functional.gelu(x, approximate="tanh")

    @staticmethod
    def backward(ctx: Any, u: Tensor) -> tuple[Tensor, None]:
        x, root = high(ctx.saved_tensors[0]), (2 / torch.pi) ** 0.5
        tanh = (root * (x + 0.044715 * x**3)).tanh()
        slope = 1 + tanh + x * (1 - tanh**2) * root * (1 + 3 * 0.044715 * x**2)
        return ctx.factor / 2 * u * slope, None


class CrossEntropy(Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, factor: float) -> Tensor:
        normalizer = high(logits).logsumexp(-1, keepdim=True)
        ctx.save_for_backward(logits, labels, normalizer)
        ctx.factor = factor
        return (normalizer - logits.gather(-1, labels[..., None])).mean()

    @staticmethod
    def backward(ctx: Any, u: Tensor) -> tuple[Tensor, None, None]:
        logits, labels, normalizer = ctx.saved_tensors
        gradient = (logits - normalizer).exp_()
        gradient.scatter_add_(-1, labels[..., None], -torch.ones_like(normalizer))
        return gradient.mul_(ctx.factor * u / labels.numel()), None, None


class Layer(nn.Module):
    def __init__(self, op: Any, *weights: Tensor) -> None:
        super().__init__()
        self.op, self.weights, self.factor = op, nn.ParameterList(weights), 1.0

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.op.apply(*inputs, *self.weights, self.factor)


class Model(nn.Module):
    def __init__(self) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        name = "distilbert/distilgpt2"
        self.gpt = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).train()
        self.loss = Layer(CrossEntropy)
        for path, one in list(self.named_modules()):
            if isinstance(one, nn.LayerNorm):
                self.set_submodule(path, Layer(LayerNorm, one.weight, one.bias))
            elif path.endswith("mlp.act"):
                self.set_submodule(path, Layer(Gelu))

    def forward(self, ids: Tensor) -> Tensor:
        return self.loss(self.gpt(ids[:, :-1]).logits, ids[:, 1:])


def timed(f: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = f()
    return time.perf_counter() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", nargs=2, type=int, default=(4, 128), metavar=("ROWS", "TOKENS"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-v", action="store_true", help="print the reports")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    model = Model()
    ids = torch.randint(50257, (arguments.batch[0], arguments.batch[1] + 1))

    def step() -> None:
        model.zero_grad()
        model(ids).backward()

    plain = min(timed(step)[0] for _ in range(3))
    print(f"One forward and backward pass: {plain:.2f} s")
    for path in (None, "gpt.transformer.h.3.ln_2", "gpt.transformer.h.1.mlp.act", "loss"):
        layer = model.get_submodule(path or "loss")
        layer.factor = 1.01 if path else 1.0
        seconds, report = timed(lambda: gx.check_ops(step, seed=arguments.seed))
        layer.factor = 1.0
        named = f", in {report.ops[0].module}" * (not report)
        print(
            f"{f'1% in {path}' if path else 'right':36}{report.status}{named}: "
            f"{seconds / plain:.1f} steps, {report.evaluations} evaluations of an op"
        )
        if arguments.v:
            print(report, [op.report.evaluations for op in report.ops])


if __name__ == "__main__":
    main()
