"""One task under a choice of flow control, for test_mixed_flow.py. The release runs this too, with the first two."""

import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import towline
from towline import Limit, Rate

RULES = {
    "brisk": lambda: {"limit": Limit(2), "rate": Rate(4, 0.2)},
    "once a day": lambda: {"rate": Rate(1, timedelta(days=1), per="tenant")},
    "another limit": lambda: {"limit": Limit(2, per="number"), "fair_by": "tenant"},
    "several limits": lambda: {"limit": [Limit(3, group="all"), Limit(2, per="tenant", group="each")]},
    "none": dict,
}


class App:
    def __init__(self, name, rules, folder):
        self.name, self.tasks = name, towline.Registry(retry=towline.Retry(max_attempts=1))

        def log(line):
            with (folder / "log").open("a") as file:
                file.write(line + "\n")

        @self.tasks.task(**RULES[rules]())
        def ruled(tenant: int, number: int) -> None:
            log("entered")
            time.sleep(0.02)  # long enough for a job that should have waited to overlap
            log("left")

        @self.tasks.task
        def ping() -> None:
            pass

        self.ruled, self.ping = ruled, ping

    def worker(self, client):
        return towline.Worker(client, self.tasks, id=self.name, concurrency=4, queues=[self.name, "default"])

    def enqueue(self, client, queues):
        """Four jobs in each queue. One is by name, so it has no label."""
        calls = [*(self.ruled.bind(n % 2, n) for n in range(3)), towline.call("ruled", {"tenant": 1, "number": 3})]
        client.enqueue_many(call.using(queue=queue) for call in calls for queue in queues)


if __name__ == "__main__":
    folder, rules, *queues = sys.argv[1:]
    print(f"using {towline.__file__}")
    app, stopping = App("released", rules, Path(folder)), threading.Event()
    app.tasks.task(name="now_batched")(lambda item: "alone")
    with towline.Client(os.environ["TOWLINE_URL"]) as client:
        if queues:
            app.enqueue(client, queues)
        else:
            signal.signal(signal.SIGTERM, lambda *_: stopping.set())
            with app.worker(client):
                print("working")
                while not stopping.is_set():
                    time.sleep(0.02)
