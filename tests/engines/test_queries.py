"""Random queries give the rows that DuckDB gives.

SCD_SEEDS=0..50 tries other tables and queries, and SCD_CLUSTER names a scheduler to run them on.
"""

import json
import os
import random
import subprocess
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow
import pyarrow.parquet
import pytest
from deltalake import DeltaTable

SEEDS = range(*map(int, os.environ.get("SCD_SEEDS", "0..3").split("..")))
KEYS = 6000
DAYS = 6
QUERIES = 60
START = datetime(2024, 1, 1, tzinfo=UTC)
KEY_SHAPES = [["id"], ["code"], ["region", "id"]]
PLANS = ["free", "pro", "team", "a plan with a long name", "", None]


def change(chance, number, day):
    row = {
        "id": number - KEYS // 3,
        "code": f"k{number * 7919 % 100003}",
        "region": f"region {number % 5}",
        "plan": chance.choice(PLANS),
        "city": chance.choice([None, f"City {chance.randrange(40)}"]),
        # Long enough for the table to take several files.
        "email": f"{chance.getrandbits(400):0>200x}@example.com",
        "seats": chance.choice([None, chance.randrange(-3, 50)]),
        "active": chance.choice([True, False, None]),
        "gone": day > 0 and chance.random() < 0.1,
        # Some come a day or two late.
        "at": START + timedelta(days=day - chance.choice([0, 0, 0, 0, 1.5]), seconds=chance.randrange(86400)),
    }
    if day > 2:
        row["added_later"] = chance.choice(PLANS)
    return row


def fill(project, chance, key):
    """Loads the same changes into `dim`, whose files DuckDB can read as they are, and into `marked`."""
    project.configure(
        feed=f"key = {key}\ntime = 'at'\nsequence = 'at'\ndelete_when = 'gone'",
        dimension="unknown_member = true\n[dimensions.marked]\nunknown_member = true\ndeletion_vectors = true",
    )
    for day in range(DAYS):
        count = chance.choice([KEYS // 100, KEYS // 30, KEYS // 4])
        numbers = range(KEYS) if day == 0 else chance.choices(range(KEYS + 100 * day), k=count)
        rows = pyarrow.Table.from_pylist([change(chance, number, day) for number in numbers])
        pyarrow.parquet.write_table(rows, project.next_file("parquet"))
        project.run("load", "--memory", "16MiB", "--threads", "4")


class Generator:
    def __init__(self, chance, key, emails):
        self.chance = chance
        self.emails = emails
        self.key = ", ".join(key)
        self.same_key = " AND ".join(f"a.{name} = b.{name}" for name in key)

    def time(self):
        time = START + timedelta(hours=self.chance.randrange(-48, 24 * DAYS + 24))
        return f"'{time.isoformat()}'"

    def validity(self, time):
        return f"(valid_from <= {time} AND (valid_to IS NULL OR {time} < valid_to))"

    def number(self):
        return self.chance.randrange(-KEYS // 2, KEYS)

    def condition(self, depth=2):
        pick = self.chance.choice
        if depth > 0 and self.chance.random() < 0.5:
            left = self.condition(depth - 1)
            right = self.condition(depth - 1)
            return pick([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
        operator = pick(["=", "<>", "<", "<=", ">", ">="])
        nullable = pick(["id", "valid_to", "plan", "city", "added_later", "active"])
        time = self.time()
        return pick(
            [
                f"id {operator} {self.number()}",
                f"{self.number()} {operator} id",
                f"id {pick(['IN', 'NOT IN'])} ({', '.join(str(self.number()) for _ in range(5))})",
                f"code {operator} 'k{self.chance.randrange(100003)}'",
                f"region {operator} 'region {self.chance.randrange(5)}'",
                f"{pick(['plan', 'added_later'])} {operator} '{pick(PLANS[:-1])}'",
                f"seats {operator} {self.chance.randrange(50)}",
                f"{pick(['valid_from', 'valid_to'])} {operator} {time}",
                self.validity(time),
                f"{nullable} {pick(['IS NULL', 'IS NOT NULL'])}",
                f"email LIKE '%{self.chance.randrange(256):02x}@%'",
                f"email LIKE '%{self.chance.randrange(4096):03x}_@example%'",
                f"email = '{pick(self.emails)}'",
                f"city = 'City {self.chance.randrange(45)}'",
                pick(["is_current", "NOT is_current", "active", "true"]),
            ]
        )

    def window(self):
        pick = self.chance.choice
        value = pick(["plan", "seats", "city", "scd_id"])
        over = f"PARTITION BY {self.key} ORDER BY valid_from {pick(['', '', 'DESC'])}"
        whole = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
        return pick(
            [
                f"{pick(['lag', 'lead'])}({value}) OVER ({over})",
                f"{pick(['lag', 'lead'])}(seats, {pick([0, 2, -1])}, 99) OVER ({over})",
                f"row_number() OVER ({over})",
                f"{pick(['first_value', 'last_value'])}({value}) OVER ({over} {pick(['', whole])})",
                f"{pick(['count', 'min', 'max'])}({value}) OVER (PARTITION BY {self.key})",
                # These are left to DataFusion.
                f"count(*) FILTER (WHERE active) OVER (PARTITION BY {self.key})",
                f"first_value({value} IGNORE NULLS) OVER ({over} {whole})",
                f"sum(seats) OVER ({over})",
            ]
        )

    def aggregates(self):
        all_of_them = [
            "count(*)",
            "count(city)",
            "sum(seats)",
            "min(plan)",
            "max(scd_id)",
            "count(DISTINCT city)",
            "count(*) FILTER (WHERE is_current)",
            f"count(*) FILTER (WHERE {self.validity(self.time())})",
            f"count(*) FILTER (WHERE seats < {self.chance.randrange(50)} OR active)",
        ]
        chosen = self.chance.sample(all_of_them, self.chance.randrange(1, 4))
        return ", ".join(f"{aggregate} AS a{index}" for index, aggregate in enumerate(chosen))

    def join_of_facts(self, rows):
        """Each version stands for a fact, of its own key or of another."""
        pick = self.chance.choice
        fact_id = pick(["id", "id + 1", "seats", "id * 100000"])
        facts = f"""(SELECT scd_id AS fact, {fact_id} AS id, code, region, seats AS amount,
            {pick(["valid_from", "valid_to"])} AS happened FROM TABLE) a"""
        versions = pick(["TABLE b", f"(SELECT * {rows}) b"])
        sides = [f"{facts} {kind} {versions}" for kind in ["JOIN", "LEFT JOIN"]]
        sides += [f"{versions} {kind} {facts}" for kind in ["JOIN", "RIGHT JOIN"]]
        condition = pick(["true", self.validity("happened"), self.validity("happened"), "amount < b.seats"])
        join = f"FROM {pick(sides)} ON {self.same_key} AND {condition}"
        return pick(
            [
                f"SELECT fact, b.scd_id, b.plan {join}",
                f"SELECT b.plan, count(*) AS n, sum(amount) AS total {join} GROUP BY b.plan",
                f"SELECT count(*) AS n {join}",
            ]
        )

    def query(self):
        """The SQL, with TABLE for the dimension, and whether the order of its rows is defined."""
        pick = self.chance.choice
        rows = f"FROM TABLE WHERE {self.condition()}"
        groups = pick([self.key, f"plan, {self.key}", "plan", "city, active", "added_later, plan, seats", "email"])
        in_order = f"ORDER BY {self.key}, valid_from {pick(['', 'LIMIT 50'])}"
        few_rows = f"(SELECT * FROM TABLE WHERE id BETWEEN {(low := self.number())} AND {low + 30})"
        join = f"{few_rows} a {pick(['JOIN', 'LEFT JOIN'])} (SELECT * {rows}) b ON {self.same_key}"
        windows = f"SELECT scd_id, {self.window()} AS w1, {self.window()} AS w2 {rows}"
        sql = pick(
            [
                f"SELECT scd_id, plan, added_later {rows}",
                f"SELECT {self.aggregates()} {rows}",
                f"SELECT {groups}, {self.aggregates()} {rows} GROUP BY {groups}",
                f"SELECT {groups}, {self.aggregates()} {rows} GROUP BY {groups}",
                windows,
                f"SELECT w1, count(*) AS n FROM ({windows}) GROUP BY w1",
                f"SELECT scd_id FROM ({windows}) ORDER BY w1, scd_id LIMIT 100",
                f"SELECT scd_id, city {rows} {in_order}",
                f"SELECT scd_id {rows} ORDER BY id DESC NULLS LAST, scd_id LIMIT 7",
                f"SELECT a.scd_id AS one, b.scd_id AS other FROM {join}",
                self.join_of_facts(rows),
                self.join_of_facts(rows),
            ]
        )
        return sql, "LIMIT" in sql or sql.endswith(in_order)


def run_all(project, statements, threads):
    """One process answers them all, each with a JSON array."""
    command = [os.environ["SCD"], "query", "--format", "json", "--memory", "128MiB", "--threads", str(threads)]
    if "SCD_CLUSTER" in os.environ:
        command += ["--cluster", os.environ["SCD_CLUSTER"]]
    script = ";\n".join(statements)
    ran = subprocess.run(command, input=script, cwd=project.folder, capture_output=True, text=True, check=False)
    results = []
    rest = ran.stdout
    while rest.strip() and (ran.returncode == 0 or "]\n" in rest):
        rows, end = json.JSONDecoder().raw_decode(rest)
        results.append([tuple(row.values()) for row in rows])
        rest = rest[end:].lstrip()
    assert ran.returncode == 0, f"{statements[len(results)]}\n{ran.stderr}"
    return results


@pytest.mark.parametrize("seed", SEEDS)
def test_random_queries_agree_with_duckdb(project, seed):
    chance = random.Random(seed)
    key = KEY_SHAPES[seed % len(KEY_SHAPES)]
    fill(project, chance, key)
    assert any((project.folder / "warehouse/marked/_scd").glob("*.bin"))
    files = DeltaTable(project.dimension).file_uris()
    assert len(files) > 3
    reference = duckdb.connect()
    reference.sql(f"SET TimeZone = 'UTC'; CREATE TABLE dim AS FROM read_parquet({files}, union_by_name = true)")

    emails = reference.sql("SELECT email FROM dim WHERE scd_id % 100 = 1 ORDER BY 1").fetchall()
    generator = Generator(chance, key, [email for (email,) in emails])
    queries = [generator.query() for _ in range(QUERIES)]
    expected = [reference.sql(sql.replace("TABLE", "dim")).fetchall() for sql, _ in queries]
    for table, threads in [("dim", 2), ("marked", chance.choice([1, 3]))]:
        found = run_all(project, [sql.replace("TABLE", table) for sql, _ in queries], threads)
        for (sql, is_ordered), found_rows, expected_rows in zip(queries, found, expected, strict=True):
            arrange = list if is_ordered else lambda rows: sorted(rows, key=repr)
            is_same = arrange(found_rows) == arrange(expected_rows)
            assert is_same, f"on {table}: {sql}"
