"""Steady traffic from librdkafka to run faults under, and the audit of what became of it."""

import threading
import time
from functools import partial

from rig.kafka import make_consumer, make_producer, read
from rig.waiting import until


class KafkaTraffic:
    """For the length of a `with` block, an idempotent producer in each zone writes to every partition of a topic, and
    a member of a group reads along. Both are audited at its end."""

    def __init__(self, bootstrap, topic, partitions=1, zones="abc", options=None, producing=None):
        self.bootstrap, self.topic, self.partitions, self.options = bootstrap, topic, partitions, options or {}
        producing = self.options | (producing or {})
        self.producers = {zone: make_producer(bootstrap, f"app,zone_id={zone}", **producing) for zone in zones}
        committing = {"enable.auto.commit": True, "auto.commit.interval.ms": 100, "heartbeat.interval.ms": 200}
        self.consumer = make_consumer(bootstrap, f"{topic}-followers", **committing, **self.options)
        self.sent, self.receipts, self.delivered, self.errors, self.assignments = 0, [], [], [], []
        self.last_receipt_at, self.longest_pause = None, 0.0
        self.sending, self.stopped = True, threading.Event()
        self.thread = threading.Thread(target=self.run, daemon=True)

    def run(self):
        self.consumer.subscribe([self.topic], on_assign=lambda _, partitions: self.assignments.append(partitions))
        while not self.stopped.wait(0.02):
            if self.sending:
                self.send()
            for producer in self.producers.values():
                producer.poll(0)
            for record in self.consumer.consume(1000, 0):
                if record.error():
                    self.errors.append(record.error())
                else:
                    self.delivered.append(facts(record))

    def send(self):
        for zone, producer in self.producers.items():
            send = partial(producer.produce, self.topic, b"%d" % self.sent, zone.encode())
            send(partition=self.sent % self.partitions, on_delivery=self.settle)
        self.sent += 1

    def settle(self, error, record):
        if error:
            self.errors.append(error)
            return
        now = time.monotonic()
        self.longest_pause = max(self.longest_pause, now - (self.last_receipt_at or now))
        self.last_receipt_at = now
        self.receipts.append(facts(record))

    def progress(self):
        """Waits until more has been confirmed, and delivered, than had been sent at the time of the call."""
        count = (self.sent + 5) * len(self.producers)
        until("records flow", lambda: self.errors or min(len(self.receipts), len(self.delivered)) > count)
        assert self.errors == []

    def __enter__(self):
        self.thread.start()
        try:
            self.progress()
        except BaseException:
            self.stopped.set()
            raise
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None:
                self.sending = False
                until("every record is confirmed and delivered", lambda: self.errors or self.is_settled())
        finally:
            self.stopped.set()
            self.thread.join()
        if failure is None:
            self.audit()

    def is_settled(self):
        return min(len(self.receipts), len(self.delivered)) >= self.sent * len(self.producers)

    def audit(self):
        assert self.errors == []
        self.consumer.close()
        partitions = range(self.partitions)
        stored = sorted(map(facts, read(self.bootstrap, self.topic, len(self.receipts), partitions, **self.options)))
        assert sorted(self.receipts) == stored, "a record is elsewhere than its receipt said"
        for partition in partitions:
            records = [record for record in stored if record[0] == partition]
            assert [offset for _, offset, _, _ in records] == list(range(len(records)))
            assert [record for record in self.delivered if record[0] == partition] == records
            for zone in self.producers:
                numbers = [number for _, _, key, number in records if key == zone]
                assert numbers == list(range(partition, self.sent, self.partitions))
        print(f"{len(stored)} records intact; longest pause {self.longest_pause:.2f} s")


def facts(record):
    return record.partition(), record.offset(), record.key().decode(), int(record.value())
