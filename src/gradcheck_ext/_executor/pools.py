"""Getting points evaluated by each kind of executor."""

import os
import sys
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from . import worker as tasks
from .job import Job, Outcome, Point
from .payload import pack

T = TypeVar("T")
Poll = Callable[[], None]


class Threads:
    """They share f with the caller, and so nothing need be pickled."""

    def __init__(self, executor: Any, job: Job) -> None:
        self._executor, self._replicas = executor, tasks.Replicas(job.replicate)
        self.concurrency: int = executor._max_workers

    def evaluate(self, points: Sequence[Point], meanwhile: Poll, poll: Poll) -> list[Outcome]:
        futures = [self._executor.submit(self._replicas.evaluate, point) for point in points]
        return _results(futures, meanwhile, poll)

    def close(self) -> None:
        del self._replicas


class Processes:
    def __init__(self, executor: Any, job: Job) -> None:
        self._executor, self._workers = executor, set[str]()
        self._payload, self._label = pack(job, uuid.uuid4().hex)
        self.concurrency = self._count_workers()

    def _count_workers(self) -> int:
        """Only a hint at how far to look ahead; the Executor interface does not tell."""
        return getattr(self._executor, "_max_workers", None) or os.cpu_count() or 2

    def _submit(
        self, worker: str | None, task: Callable[..., T], *arguments: object
    ) -> "Future[T]":
        """On that worker, if the executor can be told so."""
        future: Future[T] = self._executor.submit(task, *arguments)
        return future

    def evaluate(self, points: Sequence[Point], meanwhile: Poll, poll: Poll) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        carriers: dict[int, str] = {}  # one task for each worker that has asked for the payload
        while waiting := [k for k in range(len(points)) if k not in outcomes]:
            self._payload.seek(0)
            contents = self._payload.read() if carriers else None
            futures = [
                self._submit(carriers[k], tasks.evaluate, self._label, points[k], contents)
                if k in carriers
                else self._submit(None, tasks.evaluate, self._label, points[k])
                for k in carriers or waiting
            ]
            replies = dict(
                zip(carriers or waiting, _results(futures, meanwhile, poll), strict=True)
            )
            meanwhile = poll
            self._workers.update(reply.worker for reply in replies.values())
            outcomes |= {k: one.outcome for k, one in replies.items() if one.outcome is not None}
            asking = {one.worker: k for k, one in replies.items() if one.outcome is None}
            carriers = {k: worker for worker, k in asking.items()}
        return [outcomes[k] for k in range(len(points))]

    def close(self) -> None:
        self._payload.close()
        with suppress(Exception):  # an executor that is broken or shut down has forgotten already
            for worker in self._workers:
                self._submit(worker, tasks.forget, self._label.token)


class Dask(Processes):
    def _count_workers(self) -> int:
        return max(2, sum(self._executor._client.nthreads().values()))

    def _submit(
        self, worker: str | None, task: Callable[..., T], *arguments: object
    ) -> "Future[T]":
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        future: Future[T] = self._executor.submit(task, *arguments, pure=False, **place)
        return future


def pool_for(executor: Any, job: Job) -> Threads | Processes:
    if isinstance(executor, ThreadPoolExecutor) and not job.inputs.inplace:
        return Threads(executor, job)
    if dask := sys.modules.get("distributed"):
        executor = executor.get_executor() if isinstance(executor, dask.Client) else executor
        if isinstance(executor, dask.cfexecutor.ClientExecutor):
            return Dask(executor, job)
    if not hasattr(executor, "submit"):
        raise TypeError(
            f"executor is a {type(executor).__name__}; it must be a concurrent.futures.Executor "
            "or a Dask Client"
        )
    return Processes(executor, job)


def _results(futures: "list[Future[T]]", meanwhile: Poll, poll: Poll) -> list[T]:
    try:
        meanwhile()
        for future in futures:
            while wait([future], timeout=0.1).not_done and not future.cancelled():
                poll()
            future.result()  # raises without waiting for the rest
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
