"""How soon metadata is usable at the far end of a slow link."""

import asyncio
import threading
import time
from contextlib import closing, contextmanager

import pytest

from rig.security import port_of
from rig.standalone import Standalone
from rig.waiting import until

pytestmark = pytest.mark.soak

ROUND_TRIP_SECONDS = 0.2
DEADLINE_SECONDS = 5


@contextmanager
def slow_way_to(port):
    """A port that leads there. Connecting takes a round trip, and each piece of data half of one."""

    async def pump(reader, writer):
        while data := await reader.read(1 << 20):
            loop.call_later(ROUND_TRIP_SECONDS / 2, writer.write, data)
        loop.call_later(ROUND_TRIP_SECONDS / 2, writer.close)

    async def serve(reader, writer):
        await asyncio.sleep(ROUND_TRIP_SECONDS)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer), return_exceptions=True)

    with closing(asyncio.new_event_loop()) as loop:
        server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()


def test_a_new_tenant_with_its_topics_is_usable_within_5_s_over_a_200_ms_link(tmp_path):
    for name in ("east", "west"):
        (tmp_path / name).mkdir()
    with (
        closing(Standalone(tmp_path / "east", "--cluster", "east")) as east,
        closing(Standalone(tmp_path / "west", "--cluster", "west")) as west,
        slow_way_to(port_of(west.admin_url)) as port,
    ):
        east.wait()
        west.wait()
        record = {"serviceUrl": f"http://127.0.0.1:{port}", "brokerServiceUrl": west.service_url}
        east.admin("PUT", "clusters/west", record)
        east.admin("PUT", "tenants/shop", {"allowedClusters": ["east", "west"]})
        east.admin("PUT", "namespaces/shop/orders")
        east.admin("POST", "namespaces/shop/orders/replicateMessages", False)

        def make(name):
            east.admin("PUT", f"persistent/shop/orders/{name}/partitions", 4)
            east.admin("POST", f"persistent/shop/orders/{name}/messageTTL?messageTTL=60")
            east.admin("POST", f"schemas/shop/orders/{name}/schema", {"type": "STRING", "schema": ""})

        def is_in_step():
            return east.admin("GET", "../geminga/v1/geo/metadata/shop/orders")["links"][0]["in_step"]

        for number in range(50):
            make(f"t{number}")
        for what, change, name in [
            ("50 topics", lambda: east.admin("POST", "namespaces/shop/orders/replication", ["east", "west"]), "t49"),
            ("one more", lambda: make("late"), "late"),
        ]:
            began = time.monotonic()
            change()
            until("it is in step", is_in_step)
            seconds = time.monotonic() - began
            print(f"{what}: {seconds:.1f} s")
            assert west.admin("GET", f"persistent/shop/orders/{name}/partitions")["partitions"] == 4
            assert west.admin("GET", f"persistent/shop/orders/{name}/messageTTL") == 60
            assert west.admin("GET", f"schemas/shop/orders/{name}/schema")["type"] == "STRING"
            assert seconds < DEADLINE_SECONDS
