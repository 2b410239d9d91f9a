"""librdkafka's producers in three zones share a partition, while a real S3 server stalls and brokers die."""

import time

import pytest

from rig import kafka
from rig.kafka_traffic import KafkaTraffic
from rig.waiting import scaled

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900)]

# They give a request up during the stall, and send it again while the first is still on its way to the store.
IMPATIENT = {"request.timeout.ms": 2000, "socket.timeout.ms": 3000}


def test_nothing_is_lost_repeated_or_reordered(new_cluster, s3):
    cluster = new_cluster
    flags = zip(s3.flags[::2], s3.flags[1::2], strict=True)
    cluster.up("--bookies-per-zone", 1, *(f"--set=objects.{flag[2:]}={value}" for flag, value in flags))
    bootstrap = cluster.kafka_bootstrap
    slow, fast = kafka.create_topic(bootstrap), kafka.create_topic(bootstrap, config=kafka.ON_BOOKIES)
    s3.delay(0.1)
    with KafkaTraffic(bootstrap, slow, producing=IMPATIENT) as stalled, KafkaTraffic(bootstrap, fast) as spared:
        for zone in ("abc" * 2)[: scaled(6)]:
            s3.stall()
            time.sleep(2)
            confirmed = len(stalled.receipts)
            cluster.kill(cluster.nodes(role="broker", zone=zone))
            time.sleep(6)
            spared.progress()
            assert len(stalled.receipts) == confirmed, "a record was confirmed that the store cannot have"
            s3.resume()
            stalled.progress()
            cluster.start(cluster.nodes(role="broker", zone=zone))
    assert s3.names("wal")
