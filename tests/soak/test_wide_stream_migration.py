"""A namespace with a deep stream topic and a wide one moves while a third is written."""

import os
import time
import zlib

import pytest

from rig import kafka
from rig.kafka_traffic import KafkaTraffic
from rig.waiting import scaled

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900)]


def test_the_pause_does_not_depend_on_what_is_kept(own_region):
    region, namespace = own_region, own_region.new_namespace()
    bootstrap, login, megabytes, width = region.kafka_bootstrap, kafka.signed_in(namespace), scaled(500), scaled(5000)
    deep, wide, busy = (kafka.create_topic(bootstrap, partitions, **login) for partitions in (1, width, 8))
    values = [os.urandom(250_000) for _ in range(4 * megabytes)]
    # An idempotent librdkafka has only five requests in flight, each for one partition.
    hasty = login | {"enable.idempotence": False}
    kafka.produce(bootstrap, deep, values, **hasty)
    kafka.produce(bootstrap, wide, [{"value": b"%d" % n, "partition": n} for n in range(width)], **hasty)
    with KafkaTraffic(bootstrap, busy, 8, "a", login) as traffic:
        began = time.monotonic()
        region.move(namespace)
        print(f"{megabytes} MB and {width} partitions moved in {time.monotonic() - began:.1f} s")
        traffic.progress()
    assert traffic.longest_pause < 5
    region.kill(region.nodes(cluster="c1"))
    records = kafka.read(bootstrap, deep, len(values), **login)
    assert [zlib.crc32(record.value()) for record in records] == list(map(zlib.crc32, values))
    records = kafka.read(bootstrap, wide, width, range(width), **login)
    assert sorted((it.partition(), it.offset(), int(it.value())) for it in records) == [(n, 0, n) for n in range(width)]
