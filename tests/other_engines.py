"""Other engines must read what scd writes, and their upkeep must not lead it astray.

Run by the integration tests in an empty folder, with the path of the binary.
"""

import datetime
import decimal
import os
import random
import subprocess
import sys
from pathlib import Path

import duckdb
import polars
import pyarrow
import pyarrow.parquet
from deltalake import DeltaTable

KEYS = 20_000
DIMENSION, JOURNAL = "warehouse/dim", "warehouse/_journal/source"
draw = random.Random(1)
VALUES = {
    "tiny": (pyarrow.int8(), lambda: draw.randint(-128, 127)),
    "int": (pyarrow.int32(), lambda: draw.randint(-(2**31), 2**31 - 1)),
    "long": (pyarrow.int64(), lambda: draw.randint(-(2**61), 2**61)),
    "few_longs": (pyarrow.int64(), lambda: draw.randint(0, 9) * 10**12),
    "float": (pyarrow.float32(), lambda: draw.randint(0, 2**20) / 4),
    "double": (pyarrow.float64(), draw.random),
    "flag": (pyarrow.bool_(), lambda: draw.random() < 0.5),
    "unit price": (pyarrow.decimal128(12, 2), lambda: decimal.Decimal(draw.randint(-(10**9), 10**9)) / 100),
    "plan": (pyarrow.string(), lambda: draw.choice(["", "free", "prö"])),
    "text": (pyarrow.string(), lambda: f"text {draw.random()}"),
    "bytes": (pyarrow.binary(), lambda: draw.randbytes(draw.randint(0, 9))),
    "day": (pyarrow.date32(), lambda: datetime.date.fromordinal(draw.randint(700_000, 800_000))),
    "clock": (pyarrow.timestamp("us"), lambda: datetime.datetime(2024, 1, 1) + datetime.timedelta(draw.random())),
    "list": (pyarrow.list_(pyarrow.int32()), lambda: [1, None][: draw.randint(0, 2)]),
}
SCHEMA = pyarrow.schema([("id", pyarrow.int64()), *((name, kind) for name, (kind, _) in VALUES.items())])
versions = {}


def load(number, keys):
    rows = [
        {"id": key} | {name: make() if draw.random() > 0.1 else None for name, (_, make) in VALUES.items()}
        for key in keys
    ]
    versions.update({(row["id"], number): row for row in rows})
    table = pyarrow.Table.from_pylist(rows, SCHEMA).append_column("seq", [[number] * len(rows)])
    pyarrow.parquet.write_table(table, f"in/{number}.parquet")
    return subprocess.run([sys.argv[1], "load"], capture_output=True, text=True, check=False)


def check(loaded):
    assert loaded.returncode == 0, loaded.stderr
    table = DeltaTable(DIMENSION)
    for reader, rows in {
        "deltalake": pyarrow.table(table.scan()).to_pylist(),
        "polars": polars.read_delta(DIMENSION).to_dicts(),
        "pyarrow": pyarrow.parquet.read_table(table.file_uris()).to_pylist(),
        "duckdb": duckdb.read_parquet(table.file_uris()).to_arrow_table().to_pylist(),
    }.items():
        found = {(row["id"], row["valid_from"]): {name: row[name] for name in SCHEMA.names} for row in rows}
        assert len(rows) == len(versions) and found == versions, reader
        assert sum(row["is_current"] for row in rows) == KEYS, reader
    assert polars.read_delta(JOURNAL).height == len(versions)


Path("in").mkdir()
Path("scd.toml").write_text(
    '[feeds.source]\npath = "in"\nformat = "rows"\nkey = "id"\nsequence = "seq"\n[dimensions.dim]\nfeed = "source"\ntype = 2\n'
)
load(10, range(KEYS))
check(load(20, range(0, KEYS, 7)))

for path in (DIMENSION, JOURNAL):
    DeltaTable(path).optimize.z_order(["plan"])
    DeltaTable(path).create_checkpoint()
    DeltaTable(path).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False, full=True)
check(load(15, range(0, KEYS, 5)))

before = DeltaTable(DIMENSION).version()
load(30, range(0, KEYS, 11))
DeltaTable(DIMENSION).restore(before)
DeltaTable(DIMENSION).delete("id = 3")
check(load(40, range(5)))

DeltaTable(JOURNAL).delete("id = 3")
refused = load(50, range(5))
assert refused.returncode == 1 and "RESTORE" in refused.stderr, refused.stderr

# PyArrow's threads now and then abort an interpreter that is shutting down.
os._exit(0)
