"""What an op is called, where it is written, and which module it runs in."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.autograd import Function

from ...._problem.references import package_of
from ..calls import Origin, parameters_of, source_of


class Invocation(NamedTuple):
    """`function(*args, **kwargs)` makes the call again."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def is_pytorchs(subject: object) -> bool:
    return package_of(getattr(subject, "__module__", None)) == "torch"


def origin_of_function(cls: Any) -> Origin | None:
    """None for the steps that PyTorch itself takes with a Function, unless they may hold ops."""
    if not issubclass(cls, Function):  # what torch.func makes of one
        return None
    if cls.__name__.startswith("GeneratedBackwardFor_"):
        return _origin_of_custom_op(cls)
    if is_pytorchs(cls) and cls.__name__ != "CheckpointFunction":
        return None
    rule = "backward" if cls.vjp is Function.vjp else "vjp"
    takes_context = cls.setup_context is Function.setup_context
    parameters = parameters_of(cls.forward)[takes_context:]
    return Origin(cls.__name__, rule, source_of(getattr(cls, rule)), cls, parameters)


def _origin_of_custom_op(cls: Any) -> Origin | None:
    """torch.library keeps the op and its backward function in the closure of a Function."""
    known = inspect.getclosurevars(cls.backward).nonlocals
    known = inspect.getclosurevars(known.get("orig_backward", cls.backward)).nonlocals
    op, backward = known["op"], known["info"]._backward_fn
    if backward is None or is_pytorchs(backward):
        return None
    parameters = tuple(one.name for one in op._schema.arguments if not one.kwarg_only)
    return Origin(op.name(), "backward", source_of(backward), op, parameters, backward)


def origin_of_module(module: nn.Module) -> Origin:
    forward = module.forward
    return Origin(type(module).__name__, "", source_of(forward), module, parameters_of(forward))


def origin_of_region(function: Callable[..., Any]) -> Origin:
    inner = inspect.unwrap(function)
    if not isinstance(inner, nn.Module) and inner.__name__.endswith("call_impl"):
        inner = inner.__self__
    if isinstance(inner, nn.Module):
        origin = origin_of_module(inner)
    else:
        origin = Origin(inner.__name__, "", source_of(inner), inner, parameters_of(inner))
    return origin._replace(name=f"torch.compile({origin.name})")


def invocation_of(origin: Origin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Invocation:
    """From what reached the base class of a Function."""
    subject = origin.subject
    if isinstance(subject, type):  # the class may have an `apply` of its own, which has run
        return Invocation(partial(vars(Function)["apply"].__func__, subject), args, kwargs)
    if hasattr(args[-1], "input_spec"):  # it takes lists of tensors
        args = tuple(torch.utils._pytree.tree_unflatten(args[:-1], args[-1].input_spec))
    return Invocation(subject, args[:-1], args[-1].keyword_only_args)


class ModulePaths:
    """Reads the stack, since a global hook would change what torch.compile makes of a model."""

    def __init__(self) -> None:
        self._roots: dict[nn.Module, dict[nn.Module, str]] = {}
        self._pinned: dict[nn.Module, str] | None = None

    def pin(self, root: nn.Module) -> None:
        """Makes it the outermost, whether or not it is called itself."""
        self._pinned = _paths_in(root)

    def of(self, module: nn.Module) -> str | None:
        return (self._pinned or {}).get(module)

    def current(self, is_rerun: bool) -> str | None:
        """When a checkpoint runs a part of a model again, the rest is no longer on the stack."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        selves = (
            one.f_locals.get("self") for one in frames if one.f_code.co_varnames[:1] == ("self",)
        )
        running = [one for one in selves if isinstance(one, nn.Module)]
        if not running:
            return None
        known = [paths for paths in self._roots.values() if is_rerun and running[-1] in paths]
        paths = self._pinned or max(known, key=len, default=self._roots.get(running[-1]))
        if not paths or not (self._pinned or known or running[0] in paths):
            paths = self._roots[running[-1]] = _paths_in(running[-1])
        return next((paths[module] for module in running if module in paths), None)


def _paths_in(root: nn.Module) -> dict[nn.Module, str]:
    return {module: path for path, module in root.named_modules()}
