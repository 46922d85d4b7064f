"""Keeping the ranks in step, so that an error on one of them ends the check on all.

A rank that has raised joins no more of the model's collectives, and the others would wait in the
next for ever. So the ranks first meet in the group's store, where they can also learn of an error.
"""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import torch
from torch import distributed
from torch._C._distributed_c10d import PrefixStore
from torch.distributed.distributed_c10d import _get_default_store, _get_object_coll_device
from torch.utils._pytree import tree_leaves

from ..._claims.torch.collectives import POINT_TO_POINT, intercept_collectives
from ..._core import Undo

T = TypeVar("T")

_PAUSE = 2e-4  # seconds between two looks at the store, which grows to a hundred times that


class Ended(BaseException):
    """Carries an error past the engine, to which it would be the edge of the domain of f."""


class _Abandoned(BaseException):
    """Another rank has raised."""


class _Error(NamedTuple):
    text: str
    is_interrupt: bool


class Lockstep:
    def __init__(self, group: Any, undo: Undo) -> None:
        if not isinstance(group, distributed.ProcessGroup):
            raise TypeError(
                f"group is a {type(group).__name__}; it must be a process group that this rank is "
                "in, such as torch.distributed.group.WORLD after init_process_group"
            )
        self.group, self.rank, self.size = group, group.rank(), group.size()
        self.ranks: list[int] = distributed.get_process_group_ranks(group)  # in the world
        self._device = _get_object_coll_device(group)
        self._is_interrupted, self._is_inside, self._round = False, False, 0
        self.dtypes = set[torch.dtype]()  # that have travelled
        self._broken: Exception | None = None
        self._arrivals, self._keys = Counter[str](), list[str]()
        if threading.current_thread() is threading.main_thread():
            self._defer_interrupts(undo)
        name = self.gather(time.time_ns())[0]
        self._store = PrefixStore(f"gradcheck_ext/{name}", _get_default_store())
        intercept_collectives(self._meet, undo)

    def _defer_interrupts(self, undo: Undo) -> None:
        """The first Ctrl-C waits until the ranks can be told. A second does not."""

        def note(*_: object) -> None:
            if self._is_interrupted:
                raise KeyboardInterrupt
            self._is_interrupted = True

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            undo.push(signal.signal, signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGINT, note)

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value, self.group)
        return values

    def broadcast(self, source: int, memory: Any) -> None:
        """It is also called while weights are put back, so its error waits for `together`."""
        if self._broken or not memoryview(memory).nbytes:
            return
        try:
            host = torch.frombuffer(memory, dtype=torch.uint8)
            values = host.to(self._device)
            distributed.broadcast(values, self.ranks[source], self.group)
            host.copy_(values)
        except RuntimeError as error:
            self._broken = error

    def together(self, function: Callable[[], T]) -> list[T]:
        """What it returns on each rank. If it raises on one, this raises `Ended` on all."""
        if self._broken:
            raise Ended(self._broken)
        self._round += 1
        self._arrivals.clear()
        result: Any = None
        error: BaseException | None = None
        try:
            self._is_inside = True
            result = function()
            self._raise_interrupt()
        except _Abandoned:
            pass
        except BaseException as raised:
            error = raised
            result = _Error(f"{type(error).__name__}: {error}", type(error) is KeyboardInterrupt)
            self._set("failed")
        self._is_inside = False
        self._set(f"left/{self.rank}")
        try:
            results = self.gather(result)
        except RuntimeError as broken:
            raise Ended(error or broken) from None
        while self._keys:
            self._store.delete_key(self._keys.pop())
        if error:
            raise Ended(error)
        for rank, one in zip(self.ranks, results, strict=True):
            if isinstance(one, _Error):
                kind = KeyboardInterrupt if one.is_interrupt else RuntimeError
                raise Ended(kind(f"rank {rank} ended the check with {one.text}"))
        return results

    def each(self, function: Callable[[], T]) -> T:
        """The same, for a result that stays on its rank."""
        results: list[T] = []
        self.together(lambda: results.append(function()))
        return results[0]

    def _raise_interrupt(self) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt

    def _set(self, key: str) -> None:
        self._keys.append(f"{self._round}/{key}")
        with suppress(RuntimeError):  # the store has gone, and so will the next collective
            self._store.set(self._keys[-1], "")

    def _has(self, *keys: str) -> bool:
        return self._store.check([f"{self._round}/{key}" for key in keys])

    def _meet(self, name: str, group: Any, tensors: Any) -> None:
        self.dtypes |= {one.dtype for one in tree_leaves(tensors) if isinstance(one, torch.Tensor)}
        if not self._is_inside or name in POINT_TO_POINT or group.size() == 1:
            return
        members = distributed.get_process_group_ranks(group)
        if outside := set(members) - set(self.ranks):
            raise ValueError(
                f"the model calls a collective ({name}) with rank {min(outside)}, which is not in "
                "group; pass a group of all the ranks that work together"
            )
        self._arrivals[group.group_name] += 1
        place = f"{group.group_name}/{self._arrivals[group.group_name]}"
        keys = {rank: f"{place}/{rank}" for rank in map(self.ranks.index, members)}
        self._raise_interrupt()  # not later: the others count on a rank that has come
        self._set(keys[self.rank])
        start = time.monotonic()
        while not self._has(*keys.values()):
            gone = [k for k, key in keys.items() if self._has(f"left/{k}") and not self._has(key)]
            if gone and self._has("failed"):
                raise _Abandoned
            if gone:
                raise RuntimeError(
                    f"rank {self.ranks[self.rank]} calls a collective ({name}) that rank "
                    f"{self.ranks[gone[0]]} does not; every rank must make the same calls"
                )
            if (
                waited := time.monotonic() - start
            ) > distributed.constants.default_pg_timeout.seconds:
                raise TimeoutError(f"not every rank has come to a collective ({name})")
            time.sleep(min(_PAUSE + waited / 20, 100 * _PAUSE))
