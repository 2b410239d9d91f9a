"""Offloads Pulsar topics, and compares their messages with their tables' rows."""

from contextlib import closing
from pathlib import Path
from urllib.parse import urlparse

import pulsar

from rig.binary import geminga
from rig.messages import read_all
from rig.region import FOR_EVER
from rig.tables import BRISK, FORMATS, Tables
from rig.waiting import until

QUICK = [*BRISK, "--snapshot-life", "1s"]
THRESHOLD, AGE = "managedLedgerOffloadThresholdInBytes", "managedLedgerOffloadThresholdInSeconds"
LAG, DRIVER = "managedLedgerOffloadDeletionLagInMillis", "managedLedgerOffloadDriver"


def new_topic(server, **policies):
    return server.new_topic(**{"retention": FOR_EVER, "offloadPolicies": {LAG: 0}} | policies)


def segments(server, topic):
    return server.admin("GET", f"{topic}/internalStats")["ledgers"]


def offload(server, topic, parts=None):
    """Returns once no bookie is left with a ledger of the topic."""
    geminga("topics", "offload", topic, "--wait", "--admin-url", server.admin_url)
    for part in parts or [topic]:
        until(
            "the ledgers are deleted",
            lambda part=part: all(it.get("bookkeeperDeleted") for it in segments(server, part)),
        )


def of(server, topic, s3=None):
    return Tables(server, topic.removeprefix("persistent://"), s3)


def enable(server, topic):
    of(server, topic).enable()


def tables(server, topic, count, s3=None):
    """Iceberg's rows, once there are so many. Delta must have the same."""
    both = of(server, topic, s3)
    until(f"the tables have {count} rows", lambda: all(both.arrow(name).num_rows == count for name in FORMATS))
    order = [("_partition", "ascending"), ("_offset", "ascending")]
    iceberg, delta = (both.arrow(name).sort_by(order) for name in FORMATS)
    assert iceberg.to_pylist() == delta.select(iceberg.column_names).to_pylist()
    return iceberg


def is_gone(path):
    return not any(it.is_file() for it in path.rglob("*"))


def folder(server, topic):
    return Path(urlparse(of(server, topic).show()["delta_location"]).path)


def data_files(path):
    return list((path / "data").rglob("*.parquet"))


def whole(message):
    at = message.message_id()
    return (
        (at.ledger_id(), at.entry_id(), at.batch_index()),
        (message.partition_key(), message.data(), message.properties()),
        (message.publish_timestamp(), message.event_timestamp()),
    )


def of_row(row):
    milliseconds = [round(it.timestamp() * 1000) if it else 0 for it in (row["_timestamp"], row["_event_time"])]
    return (
        (row["_ledger_id"], row["_entry_id"], -1 if row["_batch_index"] is None else row["_batch_index"]),
        ((row["key"] or b"").decode(), row["value"], {it["key"]: it["value"].decode() for it in row["headers"]}),
        tuple(milliseconds),
    )


def read(server, topic, **options):
    with closing(server.client.create_reader(topic, pulsar.MessageId.earliest, **options)) as reader:
        return read_all(reader)
