"""Do one of the benchmark's jobs the way a skilled engineer would with today's tools.

    peers.py PEER TYPE SHAPE INPUT TABLE

PEER   merge    DuckDB prepares the changes and delta-rs MERGE applies them (the usual recipe)
       rewrite  DuckDB rewrites the current rows and delta-rs commits the files (hand-tuned)
       native   UPDATE and INSERT in DuckDB's own file format (not Delta: a reference point)
TYPE   1 or 2
SHAPE  one of workload.SHAPES
INPUT  a file from workload.py; initial.parquet comes first and creates TABLE

Prints the seconds spent after start-up and the table's row counts. These recipes keep
no journal and no surrogate key, and assume that changes arrive once and in order.
"""

import json
import sys
import time
import uuid
from pathlib import Path

import duckdb
import pyarrow  # noqa: F401  (imported here so that its start-up is not timed)
from deltalake import DeltaTable, write_deltalake
from deltalake.transaction import AddAction, RemoveAction

from workload import SHAPES

SHAPE = SHAPES[sys.argv[3]]
TYPES = SHAPE.types
COLUMNS, KEY = ", ".join(TYPES), ", ".join(SHAPE.key)
ROW = f"{KEY}, {COLUMNS}, valid_from, valid_to, is_current"
DAY_ONE = "TIMESTAMPTZ '2026-01-01 00:00:00+00'"
DAY_TWO = "TIMESTAMPTZ '2026-01-02 00:00:00+00'"

db = duckdb.connect()
db.sql("SET enable_progress_bar = false; SET preserve_insertion_order = false; SET TimeZone = 'UTC'")


def each_key(template: str, separator: str = ", ") -> str:
    return separator.join(template.format(name) for name in SHAPE.key)


def stage(source: Path) -> None:
    """Fill `versions` with what replaces the `current` rows of every key that changed."""
    if source.suffix == ".jsonl":
        key = ", ".join(f"{name} {kind}" for name, (kind, _) in SHAPE.key.items())
        image = ", ".join(f"{name} {kind}" for name, kind in TYPES.items())
        event = {
            "before": f"STRUCT({key})",
            "op": "VARCHAR",
            "after": f"STRUCT({key}, {image})",
            "source": "STRUCT(ts_ms BIGINT, lsn BIGINT)",
        }
        events = f"read_ndjson('{source}', columns = {event})"
        if SHAPE.has_schema:
            payload = {"payload": f"STRUCT({', '.join(f'{name} {kind}' for name, kind in event.items())})"}
            events = f"(SELECT payload.* FROM read_ndjson('{source}', columns = {payload}))"
        db.sql(f"""CREATE TEMP TABLE changes AS
            SELECT {each_key("coalesce(after.{0}, before.{0}) AS {0}")}, {", ".join(f"after.{c}" for c in TYPES)},
                   make_timestamptz(source.ts_ms * 1000) AS valid_from, source.lsn, op = 'd' AS deleted
            FROM {events}""")
    else:
        rows = f"'{source}'" if source.suffix == ".parquet" else f"read_csv('{source}', types = {TYPES})"
        db.sql(f"""CREATE TEMP TABLE changes AS
            WITH differing AS MATERIALIZED (
                SELECT coalesce(a.id, b.id) AS id
                FROM (SELECT id, hash({COLUMNS}) AS h FROM {rows}) a
                FULL JOIN (SELECT id, hash({COLUMNS}) AS h FROM current) b ON a.id = b.id
                WHERE a.h IS DISTINCT FROM b.h)
            SELECT d.id, {COLUMNS}, {DAY_TWO} AS valid_from, 1 AS lsn, e.id IS NULL AS deleted
            FROM differing d LEFT JOIN {rows} e ON d.id = e.id""")
    db.sql(f"""CREATE TEMP TABLE versions AS
        WITH events AS (
            SELECT {KEY}, {COLUMNS}, valid_from, -1 AS lsn, false AS deleted FROM current SEMI JOIN changes USING ({KEY})
            UNION ALL FROM changes),
        kept AS (
            SELECT *, hash(deleted, {COLUMNS}) AS h FROM events
            QUALIFY h IS DISTINCT FROM lag(h) OVER (PARTITION BY {KEY} ORDER BY lsn))
        SELECT *, lead(valid_from) OVER (PARTITION BY {KEY} ORDER BY lsn) AS valid_to, valid_to IS NULL AS is_current
        FROM kept QUALIFY NOT deleted AND NOT (lsn = -1 AND is_current)""")


def write_files(table: Path, query: str, is_current: bool) -> list[AddAction | RemoveAction]:
    folder = table / f"is_current={str(is_current).lower()}"
    folder.mkdir(parents=True, exist_ok=True)
    written = db.sql(f"""COPY (SELECT * EXCLUDE is_current FROM ({query})) TO '{folder}'
        (FORMAT parquet, PER_THREAD_OUTPUT, APPEND, RETURN_STATS,
         FILENAME_PATTERN '{uuid.uuid4()}-{{uuid}}')""").fetchall()
    return [
        AddAction(str(Path(path).relative_to(table)), size, {"is_current": str(is_current).lower()},
                  int(time.time() * 1000), True, json.dumps({"numRecords": rows}))
        for path, rows, size, *_ in written
    ]  # fmt: skip


def first_rows(source: Path) -> str:
    return f"""SELECT {KEY}, {COLUMNS}, {DAY_ONE} AS valid_from, NULL::TIMESTAMPTZ AS valid_to, true AS is_current
               FROM '{source}'"""


def create(peer: str, source: Path, table: Path) -> None:
    rows = first_rows(source)
    if peer == "native":
        db.sql(f"CREATE TABLE store.dim AS {rows}; CHECKPOINT store")
    elif peer == "merge":
        write_deltalake(table, db.sql(rows).to_arrow_reader(), partition_by=["is_current"])
    else:
        schema = db.sql(f"{rows} LIMIT 0").to_arrow_table().schema
        delta = DeltaTable.create(table, schema, partition_by=["is_current"])
        delta.create_write_transaction(write_files(table, rows, True), "append", delta.schema(), ["is_current"])


def apply_native(kind: int) -> None:
    close = f"""UPDATE store.dim d SET valid_to = v.valid_to, is_current = false
               FROM versions v WHERE v.lsn = -1 AND {each_key("d.{0} = v.{0}", " AND ")} AND d.is_current"""
    drop = f"DELETE FROM store.dim WHERE ({KEY}) IN (SELECT {KEY} FROM versions WHERE lsn = -1)"
    db.sql(f"""BEGIN; {close if kind == 2 else drop};
               INSERT INTO store.dim SELECT {ROW} FROM versions WHERE lsn >= 0 AND (is_current OR {kind} = 2);
               COMMIT; CHECKPOINT store""")


def apply_merge(kind: int, delta: DeltaTable) -> None:
    if kind == 2:
        staged = f"SELECT {ROW}, {each_key('CASE WHEN lsn = -1 THEN {0} END AS merge_{0}')} FROM versions"
    else:
        staged = f"""SELECT {ROW}, {each_key("{0} AS merge_{0}")} FROM versions
                     QUALIFY row_number() OVER (PARTITION BY {KEY} ORDER BY lsn DESC) = 1"""
    matches, helpers = each_key("t.{0} = s.merge_{0}", " AND "), [f"merge_{name}" for name in SHAPE.key]
    merge = delta.merge(db.sql(staged).to_arrow_table(), f"{matches} AND t.is_current = true", "s", "t")
    if kind == 2:
        merge = merge.when_matched_update({"valid_to": "s.valid_to", "is_current": "false"})
        merge = merge.when_not_matched_insert_all(except_cols=helpers)
    else:
        merge = merge.when_matched_delete("NOT s.is_current").when_matched_update_all(except_cols=helpers)
        merge = merge.when_not_matched_insert_all("s.is_current", except_cols=helpers)
    merge.execute()


def apply_rewrite(kind: int, delta: DeltaTable, table: Path) -> None:
    kept = f"""SELECT {ROW} FROM current ANTI JOIN (SELECT {KEY} FROM versions WHERE lsn = -1) USING ({KEY})
               UNION ALL SELECT {ROW} FROM versions WHERE is_current"""
    files = write_files(table, kept, True)
    if kind == 2:
        files += write_files(table, f"SELECT {ROW} FROM versions WHERE NOT is_current", False)
    delta.create_write_transaction(files, "overwrite", delta.schema(), ["is_current"], [("is_current", "=", "true")])


def run(peer: str, kind: int, source: Path, table: Path) -> None:
    if peer == "native":
        table.mkdir(parents=True, exist_ok=True)
        db.sql(f"ATTACH '{table}/dim.duckdb' AS store")
    if source.name == "initial.parquet":
        create(peer, source, table)
    elif peer == "native":
        db.sql("CREATE VIEW current AS FROM store.dim WHERE is_current")
        stage(source)
        apply_native(kind)
    else:
        delta = DeltaTable(table)
        files = [path for path in delta.file_uris() if "is_current=true" in path]
        db.sql(
            f"CREATE VIEW current AS SELECT *, true AS is_current FROM read_parquet({files}, hive_partitioning = false)"
        )
        stage(source)
        apply_merge(kind, delta) if peer == "merge" else apply_rewrite(kind, delta, table)


def main() -> None:
    peer, kind, source, table = sys.argv[1], int(sys.argv[2]), Path(sys.argv[4]), Path(sys.argv[5]).resolve()
    started = time.perf_counter()
    run(peer, kind, source, table)
    seconds = time.perf_counter() - started
    rows = (
        "store.dim" if peer == "native" else f"read_parquet({DeltaTable(table).file_uris()}, hive_partitioning = true)"
    )
    total, current = db.sql(f"SELECT count(*), count(*) FILTER (is_current::BOOLEAN) FROM {rows}").fetchall()[0]
    print(json.dumps({"seconds": round(seconds, 3), "rows": total, "current": current}))


if __name__ == "__main__":
    main()
