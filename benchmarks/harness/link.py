"""A slow link: a loopback TCP proxy that delays everything. It is a program of its own, and sleeps between packets.

It calls select() because an event loop rounds its timers to milliseconds.
"""

import collections
import select
import socket
import sys
import time


def relay(listener, server, delay):
    peers, unsent = {}, {}  # for each socket, the other side of its connection, and what it has yet to accept
    in_flight = collections.deque()  # (when it arrives, where, the bytes or b"" for a hang-up)
    reading = {listener}

    def deliver(to, data):
        try:
            data = data[to.send(data) :]
        except BlockingIOError:
            pass
        except OSError:  # its hang-up is read in turn
            return
        if data:
            unsent[to] = data

    def hang_up(end):
        for each in end, peers[end]:
            del peers[each]
            reading.discard(each)
            unsent.pop(each, None)
            each.close()

    while True:
        patience = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else None
        readable, writable, _ = select.select(reading, unsent, [], patience)
        for end in readable:
            if end is listener:
                near, far = listener.accept()[0], socket.create_connection(server)
                peers |= {near: far, far: near}
                for each in near, far:
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    each.setblocking(False)
                    reading.add(each)
                continue
            try:
                data = end.recv(1 << 18)
            except ConnectionError:
                data = b""
            if not data:
                reading.remove(end)
            in_flight.append((time.monotonic() + delay, peers[end], data))
        for end in writable:
            deliver(end, unsent.pop(end))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, to, data = in_flight.popleft()
            if to not in peers:
                continue
            if data:
                deliver(to, unsent.pop(to, b"") + data)
            else:
                hang_up(to)


if __name__ == "__main__":
    host, port, server_port, milliseconds = sys.argv[1:]
    relay(socket.create_server((host, int(port))), (host, int(server_port)), float(milliseconds) / 1000)
