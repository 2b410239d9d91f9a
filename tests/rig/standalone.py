"""One `geminga standalone`."""

from rig.binary import Process, spare_ports
from rig.probes import is_healthy
from rig.service import Service


class Standalone(Service):
    def __init__(self, folder, *flags, ports=None):
        self.port, http_port = ports or spare_ports(2)
        [self.kafka_port] = spare_ports(1)
        super().__init__(
            f"pulsar://localhost:{self.port}", f"http://localhost:{http_port}", f"localhost:{self.kafka_port}"
        )
        self.data_dir = folder / "data"
        args = ["standalone", "--data-dir", self.data_dir, "--port", self.port, "--http-port", http_port]
        args += ["--kafka-port", self.kafka_port, *flags]
        self.process = Process(folder / "standalone.log", *args)

    def wait(self):
        self.process.until("standalone is healthy", lambda: is_healthy(self.admin_url))

    def start(self):
        self.process.start()
        self.wait()

    def close(self):
        self.disconnect()
        self.process.stop()
