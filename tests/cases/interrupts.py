"""Each entry point on data that f changes, and real Ctrl-C signals at random moments in it."""

import gc
import io
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import gradcheck_ext as gx
from gradcheck_ext._cli import main
from gradcheck_ext.torch import check_module, gradcheck, gradgradcheck

# Another process sends the signals, since a thread could do so only when it is given the GIL.
_SENDER = """
import os, signal, sys, time
for line in sys.stdin:
    time.sleep(float(line))
    os.kill(int(sys.argv[1]), signal.SIGINT)
"""


class Subject(NamedTuple):
    run: Callable[[], object]
    state: Callable[[], object]


def _of_tensors(*tensors: torch.Tensor) -> list[object]:
    return [
        (
            one.tolist(),
            one.data_ptr(),
            one._version,
            one.requires_grad,
            id(one.grad),
            one.untyped_storage().resizable(),
        )
        for one in tensors
    ]


def _of_process() -> list[object]:
    return [
        np.geterr(),
        torch.is_grad_enabled(),
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
        torch.autograd._engine_run_backward,
        "apply" in vars(torch.autograd.function._SingleLevelFunction),
        nn.Module._call_impl,
        len(sys.meta_path),
        sys.getprofile(),
        torch.get_default_dtype(),
        torch.backends.cudnn.conv.fp32_precision,
        torch.backends.cuda.matmul.fp32_precision,
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    ]


def _arrays(entry: Callable[..., object], dtype: str = "f8") -> Subject:
    x = {"w": np.linspace(-1, 1, 24).reshape(6, 4).astype(dtype), "ids": np.arange(3)}

    def f(x: dict[str, np.ndarray]) -> float:
        x["ids"] += 1
        x["w"] *= 0.5
        return np.sin(x["w"]).sum()

    return Subject(lambda: entry(f, x), lambda: [one.tobytes() for one in x.values()])


def _check(f: Callable[..., float], x: dict[str, np.ndarray]) -> object:
    return gx.check(f, x, {"w": 0.5 * np.cos(0.5 * x["w"])}, rows=[1, 4], inplace=True)


def _check_whole(f: Callable[..., float], x: dict[str, np.ndarray]) -> object:
    return gx.check(f, x, {"w": 0.5 * np.cos(0.5 * x["w"])}, inplace=True)


def _spot() -> Subject:
    w = np.linspace(-1, 1, 24).reshape(6, 4)

    def run() -> None:
        with redirect_stdout(io.StringIO()):
            gx.checkgrad(lambda k: k * np.sin(w).sum(), [1, 2], w, 1.5 * np.cos(w), "w", 0)

    return Subject(run, w.tobytes)


def _tensors(entry: Callable[..., object], requires_grad: bool) -> Subject:
    x = torch.linspace(-1, 1, 6, dtype=torch.float64).requires_grad_(requires_grad)
    steps = torch.zeros((), dtype=torch.int64)

    def f(x: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        return x.sin() * int(steps.add_(1))

    return Subject(lambda: entry(f, (x, steps)), lambda: _of_tensors(x, steps))


def _module(dtype: torch.dtype) -> Subject:
    layers = nn.Embedding(9, 4, max_norm=1.0), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 1)
    module = nn.Sequential(*layers).to(dtype)
    module[1].bias.requires_grad_(False)
    module[3].bias.grad = torch.ones_like(module[3].bias)
    module[3].bias.register_post_accumulate_grad_hook(print)
    module.seen = []

    def loss(module: nn.Sequential) -> torch.Tensor:
        module[1].bias.data.add_(0.1)
        module.seen.append(1)
        return module(torch.arange(8)).sin().sum() * (1 + random.random() + np.random.rand())

    def state() -> list[object]:
        hooks = list(module[3].bias._post_accumulate_grad_hooks)
        tensors = _of_tensors(*module.parameters(), *module.buffers())
        return [tensors, hooks, repr(module), list(module.seen)]

    return Subject(lambda: check_module(module, loss), state)


class _Scale(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, layer: layer(x))
    backward = staticmethod(lambda ctx, upstream: (upstream, None))


def _ops(is_culprit: bool) -> Subject:
    """A wrong op that updates the running statistics of a module that it is handed."""
    module, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False)), torch.eye(3, 2)
    statistics = list(module[1].buffers())

    def loss(module: nn.Sequential) -> torch.Tensor:
        return _Scale.apply(module[0](x), module[1]).sin().sum()

    def record() -> None:  # which changes nothing by itself, unlike the replays
        _Scale.apply(module[0](x), partial(_at_most_when_replayed, module[1]))

    def run() -> object:
        return check_module(module, loss, wrt="0.bias") if is_culprit else gx.check_ops(record)

    return Subject(run, lambda: _of_tensors(*module.parameters(), *statistics))


def _at_most_when_replayed(layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    return x * 2 if torch._C._len_torch_function_stack() == 0 else layer(x)


def _jax(entry: str) -> Subject:
    import jax
    from jax._src.config import enable_x64

    from gradcheck_ext.jax import check_grads

    x, sine = jax.numpy.linspace(0, 1, 6), jax.custom_jvp(lambda x: jax.numpy.sin(x))
    sine.defjvps(lambda tangent, _, x: tangent * jax.numpy.cos(x))
    run = partial(gx.check_ops, sine, x) if entry == "ops" else partial(check_grads, sine, (x,), 1)
    return Subject(run, lambda: [x.tolist(), enable_x64.value, jax.custom_jvp.__call__])


def _command() -> Subject:
    folder, x = tempfile.TemporaryDirectory(), np.linspace(-1, 1, 80_000).reshape(-1, 4)
    files = [Path(folder.name, name) for name in ("x.npy", "grad.npy", "loss.py")]
    np.save(files[0], x)
    np.save(files[1], 2 * x)
    files[2].write_text("def loss(x): x *= x; return x.sum()")

    def run(_: object = folder) -> None:
        words = ["check", f"{files[2]}:loss", f"--params={files[0]}", f"--grad={files[1]}"]
        with redirect_stdout(io.StringIO()):
            if main(words) == 130:
                raise KeyboardInterrupt

    return Subject(run, lambda: [file.read_bytes() for file in files])


SUBJECTS: dict[str, Callable[[], Subject]] = {
    "check": lambda: _arrays(_check),
    "check, byte-swapped": lambda: _arrays(_check, ">f8"),
    "check, widened": lambda: _arrays(_check_whole, "f4"),
    "check, tensors": lambda: _tensors(
        lambda f, x: gx.check(lambda x: f(*x), x, inplace=True), requires_grad=False
    ),
    "numerical_gradient": lambda: _arrays(lambda f, x: gx.numerical_gradient(f, x, inplace=True)),
    "checkgrad": _spot,
    "check_module": lambda: _module(torch.float64),
    "check_module, widened": lambda: _module(torch.float32),
    "gradcheck": lambda: _tensors(gradcheck, requires_grad=True),
    "gradgradcheck": lambda: _tensors(gradgradcheck, requires_grad=True),
    "check_module, culprit": lambda: _ops(is_culprit=True),
    "check_ops": lambda: _ops(is_culprit=False),
    "check_ops, JAX": lambda: _jax("ops"),
    "check_grads": lambda: _jax("grads"),
    "the command": _command,
}


def interrupt(name: str, signals: int) -> tuple[int, int]:
    """How many of the signals left something changed, and how many were not answered."""
    subject, delays, stdout = SUBJECTS[name](), random.Random(0), sys.stdout
    subject.run()
    start = time.perf_counter()
    subject.run()
    duration, changed, lost = time.perf_counter() - start, 0, 0
    command = [sys.executable, "-c", _SENDER, str(os.getpid())]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as sender,
        ExitStack() as stack,
    ):
        stack.callback(gc.enable)
        gc.disable()  # Python drops a signal that lands in a callback of the collector, such as JAX's
        for _ in range(signals):
            before = subject.state(), _of_process()
            try:
                sender.stdin.write(b"%f\n" % (delays.random() * duration))
                deadline = time.monotonic() + 5
                while time.monotonic() < deadline:  # so that the signal always meets a check
                    subject.run()
                lost += 1
            except KeyboardInterrupt:
                sys.stdout = stdout
            changed += (subject.state(), _of_process()) != before
    return changed, lost
