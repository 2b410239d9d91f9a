"""A TCP relay on loopback, which stands for a load balancer, a name in DNS, or the distance between two regions."""

import queue
import socket
import threading
import time
from contextlib import suppress

CHUNK_BYTES = 1 << 18
# Of one direction of a delayed connection. Beyond it the sender feels back-pressure.
MAX_CHUNKS_IN_FLIGHT = 4096


class Relay:
    """Passes what comes to `port` on to the port `to`, and counts the bytes that clients send."""

    def __init__(self, to, round_trip_seconds=0):
        self.to, self.delay, self.bytes_in, self.sockets = to, round_trip_seconds / 2, 0, []
        self.moving = threading.Lock()
        self.server = socket.create_server(("127.0.0.1", 0))
        self.port = self.server.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            try:
                near, _ = self.server.accept()
            except OSError:
                return
            with self.moving:
                far = None
                with suppress(OSError):
                    far = self.to and socket.create_connection(("127.0.0.1", self.to))
                if not far:
                    near.close()
                    continue
                self.sockets += [near, far]
                for ends in [(near, far, True), (far, near, False)]:
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink, is_inward):
        chunks = self.read(source, is_inward)
        with suppress(OSError):
            for data in self.delayed(chunks) if self.delay else chunks:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def read(self, source, is_inward):
        with suppress(OSError):
            while data := source.recv(CHUNK_BYTES):
                self.bytes_in += len(data) * is_inward
                yield data

    def delayed(self, chunks):
        in_flight = queue.Queue(MAX_CHUNKS_IN_FLIGHT)

        def stamp():
            for data in chunks:
                in_flight.put((time.monotonic() + self.delay, data))
            in_flight.put(None)

        threading.Thread(target=stamp, daemon=True).start()
        for due, data in iter(in_flight.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            yield data

    def move(self, to):
        """Breaks its connections, and passes new ones to another port. With None, it closes them at once."""
        with self.moving:
            self.to = to
            while self.sockets:
                end(self.sockets.pop())

    def close(self):
        end(self.server)
        self.move(None)


def end(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
