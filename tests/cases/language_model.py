"""A small language model built on hand-written ops, with one fault planted in one of its layers.

The ops work as fused kernels do: they take any float type and compute in float32 at least.
"""

import torch
from torch import nn
from torch.autograd import Function

PRECISIONS = ("float32", "bfloat16", "autocast")

# fault: (a word in the culprit's name or None if it is not an op, the module that holds it)
FAULTS = {
    "norm-term-dropped": ("RmsNorm", "blocks.2.norm"),
    "norm-gain-last-rows": ("RmsNorm", "blocks.1.norm"),
    "rope-last-position": ("Rope", "blocks.3.attention"),
    "softmax-2-percent": ("Softmax", "blocks.0.attention"),
    "swiglu-one-column": ("SwiGlu", "blocks.2.mlp"),
    "lookup-not-accumulated": ("Lookup", "embedding"),
    "keys-detached": (None, "blocks.1.attention"),
    "hook-halves-gradient": (None, "blocks.3.mlp"),
}


def high(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class RmsNorm(Function):
    @staticmethod
    def forward(ctx, x, gain, fault):
        r = (high(x).square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x, gain, r)
        ctx.fault = fault
        return (x * r * gain).to(x.dtype)

    @staticmethod
    def backward(ctx, u):
        x, gain, r = ctx.saved_tensors
        unit, scaled = x * r, high(u) * gain
        along = unit * (scaled * unit).mean(-1, keepdim=True) * (ctx.fault != "norm-term-dropped")
        rows = (u * unit).flatten(0, -2)[: -2 if ctx.fault == "norm-gain-last-rows" else None]
        return (r * (scaled - along)).to(x.dtype), rows.sum(0).to(gain.dtype), None


class Rope(Function):
    @staticmethod
    def turn(x, sign):
        steps, half = x.shape[-2], x.shape[-1] // 2
        angle = sign * torch.outer(torch.arange(steps), 0.8 ** torch.arange(half)).to(high(x).dtype)
        a, b = high(x).chunk(2, -1)
        return torch.cat(
            [a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1
        ).to(x.dtype)

    @staticmethod
    def forward(ctx, x, fault):
        ctx.fault = fault
        return Rope.turn(x, 1)

    @staticmethod
    def backward(ctx, u):
        dx = Rope.turn(u, -1)
        if ctx.fault == "rope-last-position":
            dx[..., -1, :] = u[..., -1, :]
        return dx, None


class Softmax(Function):
    @staticmethod
    def forward(ctx, x, fault):
        p = high(x).softmax(-1).to(x.dtype)
        ctx.save_for_backward(p)
        ctx.fault = fault
        return p

    @staticmethod
    def backward(ctx, u):
        p = high(ctx.saved_tensors[0])
        factor = 1.02 if ctx.fault == "softmax-2-percent" else 1
        return (factor * p * (u - (p * u).sum(-1, keepdim=True))).to(u.dtype), None


class SwiGlu(Function):
    """Like many fused kernels, it writes its gradient over what it saved: one backward per forward."""

    @staticmethod
    def forward(ctx, gate, up, fault):
        ctx.gate, ctx.up, ctx.fault = gate.clone(), up.clone(), fault
        return (nn.functional.silu(high(gate)) * up).to(gate.dtype)

    @staticmethod
    def backward(ctx, u):
        gate, up = high(ctx.gate).clone(), high(ctx.up).clone()
        s = gate.sigmoid()
        slope = s * (1 + gate * (1 - s))
        if ctx.fault == "swiglu-one-column":
            slope[..., -1] = s[..., -1]
        return ctx.gate.copy_(u * up * slope), ctx.up.copy_(u * gate * s), None


class Lookup(Function):
    @staticmethod
    def forward(ctx, table, ids, fault):
        ctx.save_for_backward(ids)
        ctx.shape, ctx.fault = table.shape, fault
        return table[ids]

    @staticmethod
    def backward(ctx, u):
        adds = ctx.fault != "lookup-not-accumulated"
        return (
            high(u).new_zeros(ctx.shape).index_put(ctx.saved_tensors, high(u), adds).to(u.dtype),
            None,
            None,
        )


class Layer(nn.Module):
    fault = None


class Embedding(Layer):
    def __init__(self, words, width):
        super().__init__()
        self.table = nn.Parameter(torch.randn(words, width))

    def forward(self, ids):
        return Lookup.apply(self.table, ids, self.fault)


class Norm(Layer):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return RmsNorm.apply(x, self.gain, self.fault)


class Attention(Layer):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        k = k.detach() if self.fault == "keys-detached" else k
        scores = Rope.apply(q, self.fault) @ Rope.apply(k, self.fault).mT * q.shape[-1] ** -0.5
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        weights = Softmax.apply(scores.masked_fill(future, -torch.inf), self.fault)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class Mlp(Layer):
    def __init__(self, width):
        super().__init__()
        self.gate, self.up = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        gate = self.gate(x)
        if self.fault == "hook-halves-gradient" and gate.requires_grad:
            gate.register_hook(lambda gradient: gradient / 2)
        return self.down(SwiGlu.apply(gate, self.up(x), self.fault))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.attention, self.mlp = Norm(width), Attention(width), Mlp(width)

    def forward(self, x):
        h = self.norm(x)
        return x + self.attention(h) + self.mlp(h)


class Model(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embedding, self.head = Embedding(words, width), nn.Linear(width, words)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(4)))

    def forward(self, ids):
        return self.head(self.blocks(self.embedding(ids)))


def make(precision, fault=None, seed=0, words=500, width=64, batch=(4, 24)):
    """The model, and `loss(model)`."""
    torch.manual_seed(seed)
    model = Model(words, width).to(torch.bfloat16 if precision == "bfloat16" else torch.float32)
    ids = torch.randint(words, (batch[0], batch[1] + 1))
    if fault:
        model.get_submodule(FAULTS[fault][1]).fault = fault

    def loss(model):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
            logits = model(ids[:, :-1])
        return nn.functional.cross_entropy(high(logits).flatten(0, 1), ids[:, 1:].flatten())

    return model, loss
