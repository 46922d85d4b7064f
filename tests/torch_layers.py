"""Hand-written autograd functions for the PyTorch tests, right or with a planted fault."""

import torch


def sine(spoil=lambda gradient: gradient, *, jvp_factor=1):
    """sin, whose backward pass hands its result to `spoil`."""

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, upstream):
            (x,) = ctx.saved_tensors
            return spoil(upstream * x.cos().conj())

        @staticmethod
        def jvp(ctx, tangent):
            return jvp_factor * tangent * ctx.saved_tensors[0].cos()

    return Sine.apply


def function(forward, backward, **more):
    methods = {"forward": forward, "backward": backward, **more}
    members = {name: staticmethod(method) for name, method in methods.items()}
    return type("Custom", (torch.autograd.Function,), members).apply


def off_at(index, by=10):
    def spoil(gradient):
        gradient = gradient.clone()
        gradient[index] *= by
        return gradient

    return spoil


def normal(*shape, dtype=torch.float64, seed=0):
    values = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))
    return values.requires_grad_()
