"""The hints about what another engine has done to a table work."""

import re
from pathlib import Path

import duckdb
import pyarrow
import pytest
from deltalake import DeltaTable, Field, TableFeatures, write_deltalake
from tables import altered_column, commit, metadata, read

JOINED = "[feeds.towns]\n[dimensions.joined]\njoin = [{ feed = 'towns', on = { id = 'id' }, prefix = 'town_' }]"
FACTS = (
    "[feeds.orders]\n[facts.sales]\nfeed = 'orders'\ntime = 'seq'\nkeys.sk = { dimension = 'dim', on = { id = 'id' } }"
)


def values(table):
    return sorted(read(table)["v"].to_pylist())


def restore(project):
    DeltaTable(project.dimension).restore(0)


def add_invariant(table):
    with altered_column(table, "v") as v:
        v["metadata"]["delta.invariants"] = '{"expression": {"expression": "v < 1"}}'


def drop_invariant(project):
    with altered_column(project.dimension, "v") as v:
        del v["metadata"]["delta.invariants"]


def set_append_only(table, value):
    DeltaTable(table).alter.set_table_properties({"delta.appendOnly": value})


def partition(table):
    write_deltalake(table, read(table), mode="overwrite", schema_mode="overwrite", partition_by="is_current")


def map_columns(table):
    altered = metadata(table)
    altered["configuration"]["delta.columnMapping.mode"] = "name"
    commit(table, {"metaData": altered})


def add_feature(table):
    DeltaTable(table).alter.add_feature(TableFeatures.DomainMetadata, allow_protocol_versions_increase=True)


def drop_feature(project):
    """As ALTER TABLE ... DROP FEATURE does."""
    commit(project.dimension, {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}})


# What is done to the dimension, a part of the hint, and what that says to do.
ALTERATIONS = [
    (add_invariant, "take it off the column", drop_invariant),
    (add_invariant, "RESTORE the table", restore),
    (
        lambda table: DeltaTable(table).alter.add_constraint({"small": "v < 1"}),
        "DROP CONSTRAINT small",
        lambda project: DeltaTable(project.dimension).alter.drop_constraint("small"),
    ),
    (
        lambda table: set_append_only(table, "true"),
        "delta.appendOnly = false",
        lambda project: set_append_only(project.dimension, "false"),
    ),
    (
        lambda table: DeltaTable(table).alter.add_columns(Field("notes", "string")),
        "`scd rebuild dim`",
        lambda project: project.run("rebuild", "dim"),
    ),
    (partition, "RESTORE the table", restore),
    (map_columns, "RESTORE the table", restore),
    (add_feature, "drop that feature", drop_feature),
]


@pytest.mark.parametrize(("alter", "hint", "remedy"), ALTERATIONS)
def test_an_alteration_that_stops_the_load(project, alter, hint, remedy):
    project.load({"id": 1, "v": 0})
    alter(project.dimension)
    assert hint in project.load({"id": 1, "v": 1}, code=1)
    remedy(project)
    project.run("load")
    assert values(project.dimension) == [0, 1]
    project.run("verify")


def test_a_table_of_another_engine_in_the_dimension_s_place(project):
    theirs = pyarrow.table({"id": [1], "v": [0], "starts": [0], "ends": pyarrow.nulls(1, "int64")})
    write_deltalake(project.dimension, theirs)
    assert "name a new folder" in project.run("query", "SELECT 1", "--output", "warehouse/dim/", code=1)
    assert "use it as a `bootstrap`" in project.load({"id": 1, "v": 1}, code=1)
    bootstrap = "bootstrap = { path = 'warehouse/dim', valid_from = 'starts', valid_to = 'ends' }"
    project.configure(feed=bootstrap, dimension="location = 'mine'")
    project.run("load")
    assert values(project.folder / "mine") == [0, 1]


@pytest.mark.parametrize(
    ("command", "hint", "remedy"),
    [
        ("status --check", "`scd load` repairs it", "load"),
        ("verify dim", "`scd load` repairs what another engine changed", "load"),
        ("rebuild sales", "`scd load dim` repairs it", "load dim"),
    ],
)
def test_rows_that_were_deleted_from_a_dimension(project, command, hint, remedy):
    project.configure(dimension=FACTS)
    project.load({"id": 1, "v": 0}, {"id": 2, "v": 1})
    DeltaTable(project.dimension).delete("id = 2")
    assert hint in project.run(*command.split(), code=1)
    project.run(*remedy.split())
    project.run(*command.split())
    assert values(project.dimension) == [0, 1]


@pytest.mark.parametrize("command", ["as-of dim 9 --known-at 2030-01-02", "verify joined"])
def test_a_journal_whose_files_were_merged(project, command):
    project.configure(dimension=JOINED)
    project.load({"id": 1, "v": 0})
    project.load({"id": 1, "v": 1})
    DeltaTable(project.journal).optimize.compact()
    assert "run `scd load`, which sorts them again" in project.run(*command.split(), code=1)
    project.run("load")
    project.run(*command.split())


def test_changes_that_were_deleted_from_a_journal(project):
    project.load({"id": 1, "v": 0}, {"id": 2, "v": 1})
    DeltaTable(project.journal).delete("id = 2")
    assert "RESTORE the journal" in project.run("verify", code=1)
    assert "RESTORE the journal to the last version that scd wrote" in project.load({"id": 2, "v": 2}, code=1)
    DeltaTable(project.journal).restore(0)
    project.run("load")
    project.run("verify")
    assert values(project.dimension) == [0, 1, 2]


def test_the_manual_s_export_mends_a_dbt_snapshot(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "scd.toml").write_text(
        "[feeds.source]\npath = 'in'\nformat = 'extract'\nkey = 'id'\n"
        "bootstrap = { path = 'customers.parquet', valid_from = 'dbt_valid_from', valid_to = 'dbt_valid_to' }\n"
        "[dimensions.dim]\nfeed = 'source'\ntype = 2\n"
    )
    # The second row flags the key as deleted. The key then returns with its old time, which ends that row.
    duckdb.sql("""
        CREATE TABLE customers_snapshot AS
        SELECT 1 AS id, md5(v::text) AS dbt_scd_id, dbt_valid_from AS dbt_updated_at, * FROM (
            VALUES (0, DATE '2024-03-01', DATE '2024-03-09'), (1, '2024-03-09', '2024-03-01'), (2, '2024-03-01', NULL)
        ) AS versions (v, dbt_valid_from, dbt_valid_to);
        COPY customers_snapshot TO 'customers.parquet'
    """)
    assert "docs/dbt.md has an export that mends it" in project.run("load", code=1)
    manual = (Path(__file__).parents[2] / "docs/dbt.md").read_text()
    duckdb.sql(re.search(r"This DuckDB export.*?```sql(.*?)```", manual, re.DOTALL)[1])
    project.run("load")
    assert values(project.dimension) == [2]
