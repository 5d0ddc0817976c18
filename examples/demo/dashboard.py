"""Run two workers and the dashboard on a temporary store, and keep placing orders until interrupted."""

import argparse
import itertools
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path

import shop

import towline


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo --dashboard", description=__doc__)
    parser.add_argument("--port", type=int, help="default: any that is free")
    parser.add_argument("--no-browser", action="store_true")
    options = parser.parse_args()
    port = options.port or free_port()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/shop.db"
        client = stack.enter_context(towline.Client(url))
        client.enqueue_many([shop.import_album.bind(), shop.export_sales.bind(), *map(shop.order, range(1000, 1040))])
        waiting = client.enqueue(shop.handle_return.bind(999))
        for seller in shop.SELLERS:
            client.schedule(f"stock/{seller}", shop.sync_stock.bind(seller), every=8, spread=8)
        client.override(shop.resize_photo, 1, value="globex")

        def start(*arguments: str, quiet: bool = False) -> subprocess.Popen[bytes]:
            output = subprocess.DEVNULL if quiet else None
            environment = {name: value for name, value in os.environ.items() if not name.startswith("TOWLINE_")}
            command = [sys.executable, "-m", "towline", *arguments, "--url", url]
            process = subprocess.Popen(
                command, cwd=Path(__file__).parent, env=environment, stdout=output, stderr=output
            )
            stack.callback(process.wait)
            stack.callback(process.kill)  # the store goes too, so there is nothing to drain for
            return process

        server = start("serve", "--port", str(port))
        processes = [server, start("worker", "shop", quiet=True), start("worker", "shop", quiet=True)]
        while server.poll() is None and not listening(port):
            time.sleep(0.1)
        if server.poll() is None:
            print(f"The dashboard is at http://127.0.0.1:{port}. Press Ctrl-C to stop.", flush=True)
            print(f"A return will wait for you at http://127.0.0.1:{port}/jobs/{waiting.id}: send it true.", flush=True)
            if not options.no_browser:
                webbrowser.open(f"http://127.0.0.1:{port}")

        for order_id in itertools.count(1040):
            if ended := [process for process in processes if process.poll() is not None]:
                sys.exit(f"This ended early: {ended[0].args}")
            client.enqueue(shop.order(order_id), meta={"request_id": f"req-{order_id:x}"})
            if order_id % 40 == 0:
                client.send(client.enqueue(shop.handle_return.bind(order_id - 40)), shop.approval, True)
            time.sleep(1 / (3.5 + 2.5 * math.sin(time.time() / 60)))  # trade comes in waves


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    main()
