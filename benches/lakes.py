"""The jobs of peers.py in two lakes that mark the rows which they replace. It takes the same arguments.

PEER   ducklake  DuckDB deletes and inserts in a DuckLake table, which is Parquet with delete files
       sail      DuckDB prepares the changes, and Sail merges them into Delta with deletion vectors

A table takes only one load after its first, since DuckDB reads Sail's files without their vectors.
"""

import json
import os
import sys
import time
from pathlib import Path

from deltalake import DeltaTable

from peers import COLUMNS, KEY, ROW, SHAPE, db, each_key, first_rows, stage

REPLACED = f"SELECT {KEY} FROM versions WHERE lsn = -1"
COUNTS = "SELECT count(*), sum(CASE WHEN is_current THEN 1 ELSE 0 END) FROM {}"


def kept_versions(kind: int) -> str:
    return f"SELECT {ROW} FROM versions" + ("" if kind == 2 else " WHERE is_current")


class DuckLake:
    def __init__(self, table: Path) -> None:
        from duckdb_extensions import import_extension

        import_extension("ducklake")
        db.sql("LOAD ducklake")
        table.mkdir(exist_ok=True)
        self.table = table

    def attach(self) -> None:
        db.sql(
            f"ATTACH 'ducklake:{self.table}/catalog.duckdb' AS lake (DATA_PATH '{self.table}/data', OVERRIDE_DATA_PATH true)"
        )

    def create(self, source: Path) -> None:
        self.attach()
        db.sql(f"CREATE TABLE lake.dim AS {first_rows(source)}")

    def apply(self, kind: int, source: Path) -> None:
        self.attach()
        db.sql("CREATE VIEW current AS FROM lake.dim WHERE is_current")
        stage(source)
        db.begin()
        db.sql(f"DELETE FROM lake.dim WHERE is_current AND ({KEY}) IN ({REPLACED})")
        db.sql(f"INSERT INTO lake.dim {kept_versions(kind)}")
        db.commit()

    def finish(self) -> list[int]:
        return list(db.sql(COUNTS.format("lake.dim")).fetchall()[0])


class Sail:
    def __init__(self, table: Path) -> None:
        os.environ |= {"TZ": "UTC", "RUST_LOG": "error"}
        from pysail.spark import SparkConnectServer
        from pyspark.sql import SparkSession

        self.table = table
        self.server = SparkConnectServer(ip="127.0.0.1")
        self.server.start()
        _, port = self.server.listening_address
        self.spark = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
        self.run("SELECT 1")

    def run(self, sql: str) -> list[list[int]]:
        return [list(row) for row in self.spark.sql(sql).collect()]

    def create(self, source: Path) -> None:
        self.run(f"""
            CREATE TABLE dim USING DELTA LOCATION '{self.table}' TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')
            AS SELECT {KEY}, {COLUMNS}, TIMESTAMP '2026-01-01 00:00:00' AS valid_from,
                      CAST(NULL AS TIMESTAMP) AS valid_to, true AS is_current
            FROM parquet.`{source}`""")

    def apply(self, kind: int, source: Path) -> None:
        db.sql(f"CREATE VIEW current AS FROM read_parquet({DeltaTable(self.table).file_uris()})")
        stage(source)
        staged = self.table.with_name("staged.parquet")
        # A row with a key in `old_...` deletes its match, and one without is inserted.
        db.sql(f"""COPY ({kept_versions(kind)} UNION ALL BY NAME SELECT {each_key("{0} AS old_{0}")} FROM ({REPLACED}))
                   TO '{staged}'""")
        self.run(f"CREATE TABLE dim USING DELTA LOCATION '{self.table}'")
        values = ", ".join(f"s.{name}" for name in ROW.split(", "))
        self.run(f"""
            MERGE INTO dim t USING (SELECT * FROM parquet.`{staged}`) s ON {each_key("t.{0} = s.old_{0}", " AND ")} AND t.is_current
            WHEN MATCHED THEN DELETE
            WHEN NOT MATCHED AND s.old_{next(iter(SHAPE.key))} IS NULL THEN INSERT ({ROW}) VALUES ({values})""")
        staged.unlink()

    def finish(self) -> list[int]:
        (counts,) = self.run(COUNTS.format("dim"))
        self.spark.stop()
        self.server.stop()
        return counts


def main() -> None:
    kind = int(sys.argv[2])
    source = Path(sys.argv[4])
    table = Path(sys.argv[5]).resolve()
    lake = DuckLake(table) if sys.argv[1] == "ducklake" else Sail(table)
    started = time.perf_counter()
    if source.name == "initial.parquet":
        lake.create(source)
    else:
        lake.apply(kind, source)
    seconds = time.perf_counter() - started
    rows, current = lake.finish()
    print(json.dumps({"seconds": round(seconds, 3), "rows": rows, "current": current}))


if __name__ == "__main__":
    main()
