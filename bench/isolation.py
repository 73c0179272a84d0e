"""Runs each task in a process of its own, so that a crash, a hang or a poisoned CUDA context costs one result."""

import multiprocessing
import signal
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    reason: str

    @staticmethod
    def of(error: Exception) -> "Failure":
        return Failure(f"{type(error).__name__}: {error}".strip())


def serve(work: Callable[[Task], Result], task: Task, timeout: int, results: Connection) -> None:
    signal.alarm(timeout)  # Its default action ends the process even while native code is stuck.
    try:
        results.send(work(task))
    except Exception as error:  # noqa: BLE001 (reported by the parent)
        results.send(Failure.of(error))


def run_isolated(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: int = 1, timeout: int = 0
) -> Iterator[tuple[Task, Result | Failure]]:
    """Yields results as they finish. Forking saves seconds of imports a task; the caller must not have used CUDA."""
    context = multiprocessing.get_context("fork")
    waiting = iter(tasks)
    running: dict[Any, tuple[Task, Any]] = {}
    while True:
        for task in islice(waiting, jobs - len(running)):
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=serve, args=(work, task, timeout, sender))
            process.start()
            sender.close()
            running[receiver] = task, process
        if not running:
            return
        finished: Any = wait(list(running))[0]
        task, process = running.pop(finished)
        try:
            result = finished.recv()
        except EOFError:
            result = None
        process.join()
        if process.exitcode == -signal.SIGALRM and result is None:
            result = Failure(f"no result within {timeout} s")
        yield task, Failure(f"the process ended with status {process.exitcode}") if result is None else result
