"""Times runtimes that share one process."""

import time
from collections.abc import Callable, Mapping
from statistics import median

ROUNDS = 5
FEWEST_RUNS = 3


def wait_until_threads_sleep() -> None:
    """A runtime's workers spin for a while after a run, and would steal cores from the next runtime."""
    interval = 0.02
    for _ in range(50):
        before = time.process_time()
        time.sleep(interval)
        if time.process_time() - before < interval / 10:
            return


def median_time(run: Callable[[], object], budget: float) -> float:
    run()  # Wakes the threads and refills the caches.
    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while (start := time.perf_counter()) < deadline or len(samples) < FEWEST_RUNS:
        run()
        samples.append(time.perf_counter() - start)
    return median(samples)


def time_interleaved(runs: Mapping[str, Callable[[], object]], budget: float) -> dict[str, float]:
    """The lowest of several medians. Taking turns exposes every runtime to the same noise."""
    medians: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            wait_until_threads_sleep()
            medians[name].append(median_time(run, budget / (ROUNDS * len(runs))))
    return {name: min(values) for name, values in medians.items()}
