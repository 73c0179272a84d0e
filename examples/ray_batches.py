"""Spreads batches over Ray actors on this machine. Each actor gets the session by pickling."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import ray

import camshaft

DEMO = Path(__file__).parent / "demo"


class Worker:
    def __init__(self, session: camshaft.Session) -> None:
        self.session = session

    def classify(self, images: np.ndarray) -> Any:
        return self.session.run({"image": images})["digit"]


def main() -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    session = camshaft.Session(DEMO / "digits.onnx", threads=1)
    actor: Any = ray.remote(Worker)
    workers = ray.util.ActorPool([actor.remote(session) for _ in range(2)])
    batches = np.array_split(np.load(DEMO / "digits.npz")["image"], 5)
    print(np.concatenate(list(workers.map(lambda worker, batch: worker.classify.remote(batch), batches))))


if __name__ == "__main__":
    main()
