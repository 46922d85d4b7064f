"""The tasks that run on a worker, and what it keeps between them."""

import io
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from .job import Outcome, Point, Replica
from .payload import Label

# Tasks cannot be aimed at each process of a plain executor, so one may miss being told to forget.
MOST_JOBS = 4


class Reply(NamedTuple):
    worker: str
    outcome: Outcome | None  # None asks for the payload


class Replicas:
    """One for each thread that is evaluating at the same time."""

    def __init__(self, make: Callable[[], Replica]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._idle: list[Replica] = []

    def evaluate(self, point: Point) -> Outcome:
        with self._lock:
            replica = self._idle.pop() if self._idle else self._make()
        try:
            return replica.evaluate(point)
        finally:
            self._idle.append(replica)


_jobs: dict[str, Replicas] = {}  # the most recently used last
_lock = threading.Lock()


def evaluate(label: Label, point: Point, contents: bytes | None = None) -> Reply:
    with _lock:
        replicas = _jobs.pop(label.token, None)
        if replicas is None:
            payload = label.fetch() if contents is None else io.BytesIO(contents)
            if payload is None:
                return Reply(_name(), None)
            replicas = Replicas(_Unpacker(payload))
        _jobs[label.token] = replicas
        if len(_jobs) > MOST_JOBS:
            del _jobs[next(iter(_jobs))]
    try:
        return Reply(_name(), replicas.evaluate(point))
    except BaseException:
        forget(label.token)  # the caller never learns which worker this was
        raise


def forget(token: str) -> None:
    with _lock:
        _jobs.pop(token, None)
    time.sleep(0.01)  # leaves the next of these tasks to another process


class _Unpacker:
    def __init__(self, payload: BinaryIO) -> None:
        self._payload = payload

    def __call__(self) -> Replica:
        self._payload.seek(0)
        replica: Replica = pickle.load(self._payload).replicate()
        return replica

    def __del__(self) -> None:
        self._payload.close()


def _name() -> str:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return str(sys.modules["distributed"].get_worker().address)
    return f"{socket.gethostname()}:{os.getpid()}"
