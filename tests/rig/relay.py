"""A TCP relay on loopback, which stands for a load balancer between two networks."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Passes what comes to `port` on to the port `to`, and counts the bytes that clients send."""

    def __init__(self, to):
        self.to, self.bytes_in, self.sockets = to, 0, []
        self.server = socket.create_server(("127.0.0.1", 0))
        self.port = self.server.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            try:
                near, _ = self.server.accept()
            except OSError:
                return
            try:
                far = socket.create_connection(("127.0.0.1", self.to))
            except OSError:
                near.close()
                continue
            self.sockets += [near, far]
            for ends in [(near, far, True), (far, near, False)]:
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink, is_inward):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes_in += len(data) * is_inward
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        for each in [self.server, *self.sockets]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
