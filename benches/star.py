"""Times a star schema: a dimension joined from three feeds, and a fact table with its surrogate keys.

    python benches/star.py --scd target/release/scd --data target/bench-data [--keys N]

There are `--keys` customers, each with an address and a segment, and ten times as many orders over a year.
A night brings changes to a tenth of the customers, 1% of them late, and orders for a fifth. Then the
segment that a fifth of the customers share is renamed. The peer is DuckDB, which works the join and the
keys out anew from the same files and writes plain Parquet. Both must report the same revenue.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb

from contenders import Timing, measure
from report import line, table

YEAR_START = "TIMESTAMPTZ '2025-01-01 00:00:00+00'"
YEAR_END = "TIMESTAMPTZ '2026-01-01 00:00:00+00'"
DAY_MICROS = 86_400 * 10**6
FEEDS = ["customers", "addresses", "segments", "orders"]

CONFIG = """
[defaults.feed]
format = "rows"
key = ["id"]
time = "changed_at"

[feeds.customers]
path = "customers/in/"

[feeds.addresses]
path = "addresses/in/"

[feeds.segments]
path = "segments/in/"

[feeds.orders]
path = "orders/in/"
time = "ordered_at"

[dimensions.dim_customer]
feed = "customers"
type = 2
deletion_vectors = VECTORS
join = [
  { feed = "addresses", on = { id = "customer_id" }, columns = ["street", "city"] },
  { feed = "segments", on = { segment_id = "id" }, prefix = "segment_" },
]

[facts.fact_orders]
feed = "orders"
time = "ordered_at"
deletion_vectors = VECTORS
keys.customer_sk = { dimension = "dim_customer", on = { customer_id = "id" } }
"""

# It is tuned to this input, which has no deletes, repeats or changed orders. Its ids are hashes, which saves a
# sort, and it finds versions by hash joins, which are faster than ASOF joins for so few versions of a key.
RECIPE = """
CREATE TEMP MACRO until(time) AS coalesce(time, TIMESTAMPTZ 'infinity');
CREATE TEMP VIEW customers AS
    SELECT *, until(lead(changed_at) OVER (PARTITION BY id ORDER BY changed_at)) AS ended_at FROM 'customers/in/*.parquet';
CREATE TEMP VIEW addresses AS
    SELECT *, until(lead(changed_at) OVER (PARTITION BY id ORDER BY changed_at)) AS ended_at FROM 'addresses/in/*.parquet';
CREATE TEMP VIEW segments AS
    SELECT *, until(lead(changed_at) OVER (PARTITION BY id ORDER BY changed_at)) AS ended_at FROM 'segments/in/*.parquet';
COPY (
    SELECT (hash(id, valid_from) >> 1)::BIGINT AS scd_id, * FROM (
        SELECT c.* EXCLUDE (changed_at, ended_at), a.street, a.city, s.label AS segment_label,
               greatest(c.changed_at, a.changed_at, s.changed_at) AS valid_from,
               least(c.ended_at, a.ended_at, s.ended_at) AS valid_to
        FROM customers c JOIN addresses a ON a.customer_id = c.id JOIN segments s ON s.id = c.segment_id)
    WHERE valid_from < valid_to
) TO 'dim_customer.parquet';
COPY (
    SELECT o.*, coalesce(d.scd_id, -1) AS customer_sk FROM 'orders/in/*.parquet' o
    LEFT JOIN 'dim_customer.parquet' d ON d.id = o.customer_id AND o.ordered_at >= d.valid_from AND o.ordered_at < d.valid_to
) TO 'fact_orders.parquet';
"""
RUN_RECIPE = """
import sys, duckdb
duckdb.connect(config={"memory_limit": sys.argv[1], "preserve_insertion_order": False, "temp_directory": "spill"}).sql(sys.argv[2])
"""
REVENUE = """
SELECT d.plan, CAST(sum(f.cents * d.seats) AS BIGINT) AS revenue FROM {facts} f JOIN {dimension} d ON d.scd_id = f.customer_sk
GROUP BY 1 ORDER BY 1
"""


@dataclass
class Step:
    """`queries` has what each feed gets."""

    name: str
    queries: dict[str, str]


def pick(salt: int, size: int, number: str = "n") -> str:
    return f"(hash({number} * 16 + {salt}) % {size})::BIGINT"


def customer(number: str, seats: str, time: str) -> str:
    return f"""
        {number} AS id, 'Name' || {pick(1, 40000, number)} AS name, left(md5({number}::VARCHAR), 12) || '@example.com' AS email,
        ['free', 'pro', 'team', 'enterprise'][1 + ({seats}) % 4] AS plan, {seats} AS seats,
        CASE WHEN {number} % 5 = 0 THEN 0 ELSE 1 + {pick(2, 99, number)} END AS segment_id, {time} AS changed_at"""


def orders(keys: int, first: int, count: int, start: str, days: int) -> str:
    return f"""
        SELECT {first} + n AS id, {pick(3, keys, f"({first} + n)")} AS customer_id, {pick(4, 10000)} AS cents,
               1 + {pick(5, 9)} AS items, {start} + to_microseconds(n * {days * DAY_MICROS // count}) AS ordered_at
        FROM range({count}) t(n)"""


def steps(keys: int, late_days: int) -> list[Step]:
    changes = keys // 10
    on_time = f"{YEAR_END} + to_microseconds(n * {DAY_MICROS // changes})"
    late = f"{YEAR_END} - to_microseconds(1 + {pick(6, late_days * DAY_MICROS)})"
    changed = customer(pick(7, keys), "1000 + n", f"CASE WHEN n % 100 = 0 THEN {late} ELSE {on_time} END")
    first = {
        "customers": f"SELECT {customer('n', f'1 + {pick(8, 500)}', YEAR_START)} FROM range({keys}) t(n)",
        "addresses": f"""SELECT n AS id, n AS customer_id, {pick(9, 9000)} || ' Street ' || {pick(10, 20000)} AS street,
                                'City' || {pick(11, 3000)} AS city, {YEAR_START} AS changed_at FROM range({keys}) t(n)""",
        "segments": f"SELECT n AS id, 'Segment ' || n AS label, {YEAR_START} AS changed_at FROM range(100) t(n)",
        "orders": orders(keys, 0, 10 * keys, YEAR_START, 365),
    }
    night = {
        "customers": f"SELECT {changed} FROM range({changes}) t(n)",
        "orders": orders(keys, 10 * keys, keys // 5, YEAR_END, 1),
    }
    renamed = {"segments": f"SELECT 0::BIGINT AS id, 'Renamed' AS label, {YEAR_END} + INTERVAL 2 DAY AS changed_at"}
    return [Step("First load", first), Step("Night", night), Step("Segment renamed", renamed)]


def deliver(step: Step, number: int, folder: Path) -> None:
    with duckdb.connect() as db:
        db.sql("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        for feed, query in step.queries.items():
            db.sql(f"COPY ({query}) TO '{folder / feed / 'in' / f'{number}.parquet'}'")


def check_revenue(scd: Path, folder: Path) -> None:
    sql = REVENUE.format(facts="fact_orders", dimension="dim_customer")
    _, output = measure([scd, "query", "--format", "json", sql], folder)
    ours = [(row["plan"], row["revenue"]) for row in json.loads(output)]
    sql = REVENUE.format(facts=f"'{folder}/fact_orders.parquet'", dimension=f"'{folder}/dim_customer.parquet'")
    theirs = duckdb.connect().execute(sql).fetchall()
    if ours != theirs:
        sys.exit(f"the revenue differs:\n{ours}\n{theirs}")


def run_step(arguments: argparse.Namespace, folder: Path) -> tuple[Timing, Timing]:
    ours, summary = measure([arguments.scd, "load", "--memory", arguments.memory], folder)
    print(summary, file=sys.stderr)
    theirs, _ = measure([sys.executable, "-c", RUN_RECIPE, arguments.peer_memory, RECIPE], folder)
    check_revenue(arguments.scd, folder)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scd", type=os.path.abspath, required=True, help="the binary")
    parser.add_argument("--data", type=Path, required=True, help="a folder for files that go at the end")
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--late-days", type=int, default=30, help="how far back a late change may lie")
    parser.add_argument("--memory", default="1GiB")
    parser.add_argument("--peer-memory", default="4GiB")
    parser.add_argument("--deletion-vectors", action="store_true")
    arguments = parser.parse_args()

    arguments.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.data.resolve()) as name:
        folder = Path(name)
        (folder / "scd.toml").write_text(CONFIG.replace("VECTORS", str(arguments.deletion_vectors).lower()))
        for feed in FEEDS:
            (folder / feed / "in").mkdir(parents=True)
        title = f"A star of {arguments.keys:,} customers: seconds (peak MiB)"
        table(title, "Step", "scd", "MB written", "DuckDB", "Times as fast")
        for number, step in enumerate(steps(arguments.keys, arguments.late_days)):
            deliver(step, number, folder)
            ours, theirs = run_step(arguments, folder)
            line(step.name, ours, ours.written, theirs, f"{theirs.seconds / ours.seconds:.1f}")


if __name__ == "__main__":
    main()
