"""Delta's Change Data Feed has every row that changed, and no other."""

import random
from collections import Counter

import pyarrow
import pytest
from deltalake import DeltaTable
from tables import properties, read

ENABLED = {"delta.enableChangeDataFeed": "true"}
FEED = "delete_when = \"op = 'delete'\"\ntruncate_when = \"op = 'truncate'\""
TYPES = {"type 1": "type = 1", "type 2": "type = 2", "type 3": "type = 3\nprevious = ['plan']"}
TYPES |= {f"{name} with vectors": f"{TYPES[name]}\ndeletion_vectors = true" for name in ["type 1", "type 2"]}
KEYS = 200


class Consumer:
    """Keeps a copy of a table by `scd_id`, from its change feed alone."""

    def __init__(self, table):
        self.table = table
        self.version = DeltaTable(table).version()
        self.rows = {row["scd_id"]: row for row in read(table).to_pylist()}

    def catch_up(self):
        """Applies the new commits, checks the copy against the table, and counts the changes by their type."""
        table, present, counts = DeltaTable(self.table), read(self.table), Counter()
        names = present.column_names
        self.rows = {scd_id: {name: row.get(name) for name in names} for scd_id, row in self.rows.items()}
        for version in range(self.version + 1, table.version() + 1):
            changes = pyarrow.table(table.load_cdf(starting_version=version, ending_version=version).read_all())
            change_types = changes["_change_type"].to_pylist()
            self.apply(list(zip(change_types, changes.select(names).to_pylist(), strict=True)))
            counts.update(change_types)
        self.version = table.version()
        assert len(self.rows) == len(present)
        assert self.rows == {row["scd_id"]: row for row in present.to_pylist()}
        return counts

    def apply(self, changes):
        def ids(change_type):
            return {row["scd_id"] for found, row in changes if found == change_type}

        assert ids("update_preimage") == ids("update_postimage")
        assert not ids("delete") & ids("insert"), "rows were deleted and inserted again"
        old = {}
        for change_type, row in changes:
            if change_type in ("delete", "update_preimage"):
                old[row["scd_id"]] = self.rows.pop(row["scd_id"])
                assert row == old[row["scd_id"]]
        for change_type, row in changes:
            if change_type in ("insert", "update_postimage"):
                assert row["scd_id"] not in self.rows
                assert row != old.get(row["scd_id"]), "an update changed nothing"
                self.rows[row["scd_id"]] = row


def change(key, seq, plan="free", city="Ash", seen=0, op="update"):
    return {"id": key, "seq": seq, "plan": plan, "city": city, "seen": seen, "op": op}


def configure(project, options, noise=("seen",)):
    project.configure(FEED, f"noise = {list(noise)}\n{options}")


def start(project, options):
    """Gives each key two versions, and returns a consumer of the changes after those."""
    configure(project, options)
    project.load(*(change(key, 10) for key in range(KEYS)))
    project.load(*(change(key, 20, plan="pro") for key in range(KEYS)))
    DeltaTable(project.dimension).alter.set_table_properties(ENABLED)
    return Consumer(project.dimension)


@pytest.fixture(params=TYPES)
def options(request):
    return TYPES[request.param]


def test_one_change_gives_three_rows(project):
    consumer = start(project, "")
    project.load(change(1, 30, plan="team"))
    assert consumer.catch_up() == {"update_preimage": 1, "update_postimage": 1, "insert": 1}
    assert properties(project.dimension)["delta.deletedFileRetentionDuration"] == "interval 7 days"


@pytest.mark.parametrize("from_the_start", [True, False])
def test_the_configuration_turns_it_on(project, from_the_start):
    option = 'properties = { "delta.enableChangeDataFeed" = "true" }'
    configure(project, option if from_the_start else "")
    project.load(*(change(key, 10) for key in range(KEYS)))
    consumer = Consumer(project.dimension)
    configure(project, option)
    project.load(change(1, 30, plan="team"))
    assert consumer.catch_up() == {"update_preimage": 1, "update_postimage": 1, "insert": 1}
    assert properties(project.dimension)["delta.deletedFileRetentionDuration"] == "interval 7 days"
    assert DeltaTable(project.dimension).protocol().min_writer_version == 4


def test_deletes_late_changes_and_truncates(project, options):
    consumer = start(project, options)
    for row, alters_rows in [
        (change(KEYS, 30), True),
        (change(1, 30, plan="pro", seen=1), False),
        (change(2, 30, op="delete"), True),
        (change(2, 40), True),
        (change(3, 15, plan="pro"), True),
        (change(3, 15, plan="pro"), False),
        (change(4, 15, op="delete"), True),
        (change(None, 35, op="truncate"), True),
        (change(5, 50), True),
        (change(None, 45, op="truncate"), True),
    ]:
        project.load(row)
        assert bool(consumer.catch_up()) == alters_rows, row


def test_random_changes(project, options):
    """There are enough loads for compaction and checkpoints."""
    draw = random.Random(1)
    consumer = start(project, f"{options}\nunknown_member = true\nuntracked = ['city']")
    for load in range(20):
        rows = [
            change(
                draw.randrange(KEYS + 20),
                seq=draw.randrange(30 + 10 * load),
                plan=draw.choice(["free", "pro", None]),
                city=draw.choice(["Ash", "Elm"]),
                op=draw.choices(["update", "delete", "truncate"], [200, 30, 1])[0],
            )
            for _ in range(draw.choice([1, 5, 100]))
        ]
        project.load(*rows)
        consumer.catch_up()


def test_a_rebuild_under_new_rules(project, options):
    consumer = start(project, options)
    project.load(*(change(key, 30, plan="pro", city="Elm", seen=1) for key in range(10)))
    consumer.catch_up()
    for rules, noise in [
        ("apply_when = \"city <> 'Elm'\"\nkeep = ['city']", ["seen"]),
        ("unknown_member = true", ["seen"]),
        ("", ["seen", "city"]),
        ("", []),
    ]:
        configure(project, f"{options}\n{rules}", noise)
        project.run("rebuild")
        assert consumer.catch_up(), (rules, noise)


def test_new_columns_and_a_retraction(project):
    consumer = start(project, "")
    project.load(change(1, 30) | {"score": 1})
    assert consumer.catch_up() == {"update_preimage": 1, "update_postimage": 1, "insert": 1}
    project.run("retract", "source", "--origin", "in/003.jsonl", "--yes")
    assert consumer.catch_up() == {"update_preimage": 1, "update_postimage": 1, "delete": 1}


@pytest.mark.parametrize("command", ["rebuild", "maintain"])
def test_upkeep_that_changes_nothing_gives_no_rows(project, options, command):
    consumer = start(project, options)
    for seq in range(30, 36):
        project.load(*(change(key, seq, city=f"city {seq}") for key in range(0, KEYS, 2)))
    consumer.catch_up()
    project.run(command)
    assert not consumer.catch_up()


# What another engine does, and the rows of the repair.
INTRUSIONS = {
    "delete": (lambda table: table.delete("id = 3 AND plan = 'pro'"), {"insert": 1}),
    "update": (
        lambda table: table.update({"city": "'Oak'"}, predicate="id = 3 AND plan = 'pro'"),
        {"update_preimage": 1, "update_postimage": 1},
    ),
    "optimize": (lambda table: table.optimize.z_order(["plan"]), {}),
}


@pytest.mark.parametrize("intrusion", INTRUSIONS)
def test_a_repair_gives_only_the_rows_that_it_puts_back(project, options, intrusion):
    consumer = start(project, options)
    before = dict(consumer.rows)
    intrude, repair = INTRUSIONS[intrusion]
    intrude(DeltaTable(project.dimension))
    consumer.catch_up()
    project.run("load")
    assert consumer.catch_up() == repair
    assert consumer.rows == before

    intrude(DeltaTable(project.dimension))
    consumer.catch_up()
    project.load(change(KEYS, 30))
    assert consumer.catch_up() == Counter(repair) + Counter(insert=1)
