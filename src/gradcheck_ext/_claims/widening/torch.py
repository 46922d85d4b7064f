"""PyTorch in a wider type, with nothing of the user's changed.

A function mode stands a wide copy in for each narrow tensor that an operation meets, whether it is
a parameter, a buffer or in a closure, and the wide type for each narrow one that is asked for.
"""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.overrides import TorchFunctionMode

from ..._arrays.torch import TORCH_DTYPES
from ..._core import Undo
from ..._problem import StandIns
from ..._storage import has_room
from ..torch.interception import intercept_functions
from .widener import Function, Widener

_WIDER: dict[object, dict[torch.dtype, torch.dtype]] = {
    None: {},
    np.dtype(np.float32): {torch.bfloat16: torch.float32, torch.float16: torch.float32},
    np.dtype(np.float64): {
        **dict.fromkeys((torch.bfloat16, torch.float16, torch.float32), torch.float64),
        torch.complex64: torch.complex128,
    },
}
_CASTS = {
    Tensor.bfloat16: torch.bfloat16,
    Tensor.half: torch.float16,
    Tensor.float: torch.float32,
    Tensor.cfloat: torch.complex64,  # type: ignore[attr-defined]
}

# Their values depend on the type, so they are drawn in the real one.
_DRAWS_BY_CHANCES = {torch.bernoulli, Tensor.bernoulli}
_DRAWS = {torch.rand, torch.randn, torch.rand_like, torch.randn_like, *_DRAWS_BY_CHANCES}
_DRAWS_IN_PLACE = {Tensor.uniform_, Tensor.normal_, Tensor.exponential_}

_running = threading.local()


class _Mode(TorchFunctionMode):
    def __init__(self, inputs: StandIns) -> None:
        super().__init__()
        self._inputs, self._wider = inputs, _WIDER[inputs.wide]
        self._real = min(
            (TORCH_DTYPES.get(one.x.dtype, torch.float32) for one in inputs.variables),
            key=lambda dtype: dtype.itemsize,
        )
        self._borrowed = {id(leaf): number for number, leaf in inputs.real.items()}
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}  # with the tensor that keeps the id
        self._bytes = 0

    def begin(self) -> None:
        """The copies last for one forward pass and its backward passes, and take their writes."""
        self._copies, self._bytes = {}, 0

    def widen(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if id(value) in self._borrowed:
                return self._stand_in(value)
            return self._copy(value) if value.dtype in self._wider else value
        if type(value) in (list, tuple):
            return type(value)(map(self.widen, value))
        return self._wider.get(value, value) if isinstance(value, torch.dtype) else value

    def _stand_in(self, real: Tensor) -> Tensor:
        copy: Tensor = self._inputs.lent(self._borrowed[id(real)])
        if real._backward_hooks and copy.requires_grad and not copy._backward_hooks:
            for hook in real._backward_hooks.values():
                copy.register_hook(hook)
        hooks = real._post_accumulate_grad_hooks
        if hooks and copy.requires_grad and not copy._post_accumulate_grad_hooks:
            for hook in hooks.values():  # it may look its optimizer up by the real weight
                copy.register_post_accumulate_grad_hook(lambda _, hook=hook: hook(real))
        return copy

    def _copy(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._copies:
            dtype = self._wider[tensor.dtype]
            self._bytes += tensor.numel() * dtype.itemsize * (tensor.layout is torch.strided)
            if tensor.is_cpu and not has_room(self._bytes):
                raise RuntimeError("wide copies of the tensors that f reads do not fit in memory")
            with torch.enable_grad(), _outside_transforms(tensor):
                if tensor.is_leaf:  # so that no gradient reaches the user's
                    copy = tensor.detach().to(dtype).requires_grad_(tensor.requires_grad)
                else:
                    copy = tensor.to(dtype)
            self._copies[id(tensor)] = tensor, copy
        return self._copies[id(tensor)][1]

    def _draw(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        if func in _DRAWS_IN_PLACE:
            target: Tensor = self.widen(args[0])
            drawn = func(torch.empty_like(target, dtype=self._real), *args[1:], **kwargs)
            return target.copy_(drawn)
        if func in _DRAWS_BY_CHANCES and args[0].dtype in self._wider.values():
            args = (args[0].to(self._real), *args[1:])
        like = args[0].dtype if args and isinstance(args[0], Tensor) else None
        if (kwargs.get("dtype") or like) in self._wider.values():
            kwargs["dtype"] = self._real
        drawn = func(*args, **kwargs)
        return self.widen(drawn)  # type: ignore[no-any-return]

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if self._wider and (func in _DRAWS or func in _DRAWS_IN_PLACE):
            return self._draw(func, args, dict(kwargs or {}))
        if func in _CASTS:
            func, args = Tensor.to, (args[0], _CASTS[func])
        elif func is Tensor.type and len(args) > 1:  # which may be a class, or its name
            like = args[0].new_empty(0).type(args[1])
            func, args = Tensor.to, (args[0], like.device, like.dtype)
        keywords = {key: self.widen(value) for key, value in kwargs.items()} if kwargs else {}
        with torch._C._DisableAutocast():
            result = func(*map(self.widen, args), **keywords)
        if isinstance(result, Tensor) and result.dtype in self._wider:  # of the default type
            return result.to(self._wider[result.dtype])
        return result


def _outside_transforms(tensor: Tensor) -> Any:
    """A copy outlives the vmap or grad inside which its tensor is first met."""
    is_theirs = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return nullcontext() if is_theirs else temporarily_clear_interpreter_stack()


def _widen_arguments(_: type, proceed: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A Function is handed its tensors without the mode being asked."""
    if mode := getattr(_running, "mode", None):
        with torch._C.DisableTorchFunction():
            args = tuple(map(mode.widen, args))
    return proceed(*args, **kwargs)


class _Settings:
    """What is global to the process, and is changed while any thread makes a wide call."""

    lock, users, undo = threading.Lock(), set[int](), Undo()

    @classmethod
    def enter(cls) -> None:
        with cls.lock:
            cls.users.add(threading.get_ident())
            if len(cls.users) > 1:
                return
            intercept_functions(_widen_arguments, cls.undo)
            if "torch._dynamo" in sys.modules:  # nothing is compiled for the wide type
                stance = torch.compiler.set_stance("force_eager")
                cls.undo.push(stance.__exit__, None, None, None)
            _forbid_tf32(cls.undo)

    @classmethod
    def leave(cls) -> None:
        with cls.lock:
            cls.users.discard(threading.get_ident())
            if not cls.users:
                cls.undo.__exit__(None, None, None)


def _forbid_tf32(undo: Undo) -> None:
    """The older switches come first, since reading one raises once the newer ones contradict it."""
    backends: Any = torch.backends
    with suppress(RuntimeError):
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            undo.push(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    with suppress(RuntimeError):
        if backends.cudnn.allow_tf32:
            undo.push(torch._C._set_cudnn_allow_tf32, True)
            torch._C._set_cudnn_allow_tf32(False)
    for owner in (backends.cuda.matmul, backends.cudnn, backends.mkldnn):
        for switch in (owner, *(getattr(owner, one, owner) for one in ("matmul", "conv", "rnn"))):
            if (shortcut := getattr(switch, "fp32_precision", "")) in ("tf32", "bf16"):
                undo.push(setattr, switch, "fp32_precision", shortcut)
                switch.fp32_precision = "ieee"


def _leave(mode: _Mode) -> None:
    _running.mode = None
    if torch.overrides._get_current_function_mode() is mode:
        mode.__exit__(None, None, None)
    _Settings.leave()


class TorchWidener(Widener):
    def __init__(self, inputs: StandIns) -> None:
        super().__init__(inputs)
        self._mode = _Mode(inputs)

    def _inside(self, is_fresh: bool, function: Function, *args: Any, **kwargs: Any) -> Any:
        if is_fresh:
            self._mode.begin()
        if getattr(_running, "mode", None) is self._mode:
            return function(*args, **kwargs)
        with Undo() as undo:
            undo.push(_leave, self._mode)
            _Settings.enter()
            _running.mode = self._mode
            self._mode.__enter__()  # type: ignore[no-untyped-call]
            result = function(*args, **kwargs)
        return self._mode.widen(result) if is_fresh else result  # it may be a buffer that f filled

    def forward(self, f: Function) -> Function:
        return partial(self._inside, True, super().backward(f))

    def backward(self, claim: Function) -> Function:
        return partial(self._inside, False, super().backward(claim))
