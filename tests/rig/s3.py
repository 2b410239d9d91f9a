"""A real S3 server on loopback, MinIO, with one bucket."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import requests

from rig.relay import Relay
from rig.waiting import until

# Or a client without keys would ask the instance metadata's well-known address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

MINIO = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "geminga/s3/bin/minio"
KEY_ID, SECRET, REGION, BUCKET = "geminga-test", "only-for-tests", "us-east-1", "lake"


class S3:
    """Geminga reaches it by `flags`, through a relay that can be slow. Other clients go to `endpoint`."""

    def __init__(self, folder):
        assert MINIO.exists(), "MinIO is missing: run `scripts/setup s3`"
        (folder / "data" / BUCKET).mkdir(parents=True)
        (folder / "secret").write_text(SECRET)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
        env = {"HOME": str(folder), **{f"MINIO_{name}": value for name, value in settings.items()}}
        argv = ["setpriv", "--pdeathsig", "KILL", MINIO, "server", "--address", f"127.0.0.1:{port}", folder / "data"]
        with (folder / "minio.log").open("wb") as log:
            self.process = subprocess.Popen(argv, env=env | {"PATH": os.environ["PATH"]}, stdout=log, stderr=log)
        self.endpoint, self.relay = f"http://127.0.0.1:{port}", Relay(port)
        self.flags = [
            "--object-store",
            f"s3://{BUCKET}/geminga",
            "--s3-endpoint",
            f"http://127.0.0.1:{self.relay.port}",
        ]
        self.flags += ["--s3-access-key-id", KEY_ID, "--s3-secret-key-file", str(folder / "secret")]
        self.iceberg_properties = {
            "s3.endpoint": self.endpoint,
            "s3.access-key-id": KEY_ID,
            "s3.secret-access-key": SECRET,
            "s3.region": REGION,
        }
        self.delta_options = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
        }

    def wait(self):
        until("MinIO is ready", self.is_ready)

    def is_ready(self):
        return requests.get(f"{self.endpoint}/minio/health/cluster", timeout=5).ok

    def names(self, folder):
        """Of the objects in a folder of Geminga's, at any depth."""
        from pyarrow import fs

        bucket = fs.S3FileSystem(access_key=KEY_ID, secret_key=SECRET, region=REGION, endpoint_override=self.endpoint)
        found = bucket.get_file_info(
            fs.FileSelector(f"{BUCKET}/geminga/{folder}", allow_not_found=True, recursive=True)
        )
        return sorted(entry.path for entry in found if entry.is_file)

    def delay(self, seconds):
        """Every request takes this much longer."""
        self.relay.delay = seconds / 2
        self.relay.move(self.relay.to)

    def stall(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.relay.close()
        self.process.kill()
        self.process.wait()
