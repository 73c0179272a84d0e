import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def start(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Calls `function` on a thread of its own, so that no run waits for another to end."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name="camshaft run").start()
    return future
