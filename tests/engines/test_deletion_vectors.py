"""Other engines read a table with deletion vectors, and their upkeep does not harm it."""

import polars
import pyarrow
import pytest
from deltalake import DeltaTable
from samples import KEYS, as_versions, changes
from tables import assert_same_rows, log_entries, read, read_actions

READERS = {"deltalake": read, "polars": lambda table: polars.read_delta(table).to_arrow()}


def has_vectors(table):
    return any("deletionVector" in action.get("add", {}) for action in read_actions(log_entries(table)[-1]))


def test_other_engines_read_marked_rows_as_deleted(project, subtests):
    project.configure(dimension="deletion_vectors = true")
    loaded = []

    def load(seq, step):
        loaded.append(changes("with_list", seq, step))
        project.load_parquet(loaded[-1])

    def check():
        expected = as_versions(pyarrow.concat_tables(loaded))
        for name, reader in READERS.items():
            with subtests.test(reader=name, loads=len(loaded)):
                versions = reader(project.dimension)
                assert_same_rows(versions, expected, ["id", "valid_from"])
                assert sum(versions["is_current"].to_pylist()) == KEYS

    load(10, step=1)
    # Past a checkpoint, with a late load, and with enough small files to be merged.
    for seq in [*range(20, 33), 15]:
        load(seq, step=100 + seq)
        assert has_vectors(project.dimension)
    check()

    DeltaTable(project.dimension).create_checkpoint()
    DeltaTable(project.dimension).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False, full=True)
    load(40, step=97)
    assert has_vectors(project.dimension)
    check()

    before = DeltaTable(project.dimension).version()
    load(50, step=89)
    DeltaTable(project.dimension).restore(before)
    load(60, step=83)
    check()

    DeltaTable(project.dimension).delete("id = 3")
    load(70, step=79)
    check()


def test_a_reader_without_support_refuses_the_table(project):
    project.configure(dimension="deletion_vectors = true")
    project.load({"id": 1})
    with pytest.raises(Exception, match="deletionVectors"):
        DeltaTable(project.dimension).to_pyarrow_table()
