"""PyTorch's forward mode as a jvp."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def push_forward(
    f: Callable[..., Any], x: Mapping[Any, Tensor], tangents: Mapping[Any, Tensor]
) -> list[Tensor]:
    """The tangents of the list or dict that f returns. Inputs that `tangents` lacks have none."""
    with forward_ad.dual_level():
        duals = {
            key: forward_ad.make_dual(one.detach(), tangents[key])
            if key in tangents
            else one.detach()
            for key, one in x.items()
        }
        outputs = f(duals)
        pairs = list(
            map(forward_ad.unpack_dual, outputs.values() if isinstance(outputs, dict) else outputs)
        )
    return [torch.zeros_like(y) if tangent is None else tangent for y, tangent in pairs]
