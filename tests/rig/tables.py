"""A topic's tables, as other programs read them."""

import json

import duckdb
from deltalake import DeltaTable
from pyiceberg.table import StaticTable

from rig.binary import geminga
from rig.waiting import until

FORMATS = ["iceberg", "delta"]
BRISK = ["--compaction-interval", "200ms"]


class Tables:
    def __init__(self, service, topic, s3=None):
        self.service, self.topic, self.s3 = service, topic, s3

    def command(self, action, *flags):
        return json.loads(geminga("table", action, self.topic, *flags, "--admin-url", self.service.admin_url, "--json"))

    def enable(self, *formats):
        for name in formats or FORMATS:
            self.command("enable", "--format", name)
        return self

    def show(self):
        path = self.topic if "/" in self.topic else f"public/default/{self.topic}"
        return self.service.admin("GET", f"persistent/{path}/table")

    def iceberg(self):
        return StaticTable.from_metadata(self.show()["iceberg_metadata"], self.s3.iceberg_properties if self.s3 else {})

    def delta(self):
        return DeltaTable(self.show()["delta_location"], storage_options=self.s3 and self.s3.delta_options)

    def arrow(self, name):
        return self.iceberg().scan().to_arrow() if name == "iceberg" else self.delta().to_pyarrow_table()

    def rows(self, name, *columns):
        """In the order of partition and offset."""
        ordered = self.arrow(name).sort_by([("_partition", "ascending"), ("_offset", "ascending")])
        return [tuple(row[column] for column in columns) for row in ordered.to_pylist()]

    def sql(self, name, query):
        """DuckDB's answer, with the table as `t`."""
        with duckdb.connect() as connection:
            return connection.register("t", self.arrow(name)).sql(query).fetchall()

    def until_they_hold(self, records):
        """Exactly these records of a topic without a schema, in each format that is enabled."""
        wanted = sorted((it.partition(), it.offset(), it.key(), it.value()) for it in records)
        until(f"the tables have {len(wanted)} rows", lambda: self.show()["rows"] == len(wanted))
        for name in self.show()["formats"]:
            until(
                f"{name} has them", lambda name=name: self.rows(name, "_partition", "_offset", "key", "value") == wanted
            )
