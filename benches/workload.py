"""The benchmark's input: a customer table in several shapes, and the changes that follow it.

Changes are 50% noise that only touches last_viewed_*, 40% real updates, 7% inserts and 3% deletes.
Each file is written once into the data folder and then reused.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

START = "TIMESTAMPTZ '2026-01-01 00:00:00+00'"
TYPES = {
    "first_name": "VARCHAR", "last_name": "VARCHAR", "email": "VARCHAR", "phone": "VARCHAR",
    "street": "VARCHAR", "city": "VARCHAR", "country": "VARCHAR", "postcode": "VARCHAR",
    "plan": "VARCHAR", "seats": "BIGINT", "credit_limit": "DOUBLE", "newsletter": "BOOLEAN",
    "joined_year": "BIGINT",
}  # fmt: skip
NOISE = {"last_viewed_by": "VARCHAR", "last_viewed_ms": "BIGINT"}


@dataclass(frozen=True)
class Shape:
    """`key` gives each key column's type and its value for customer number `c`."""

    key: dict[str, tuple[str, str]] = field(default_factory=lambda: {"id": ("BIGINT", "c")})
    extra_columns: int = 0
    key_share: float = 1.0
    spread: str = "even"
    has_schema: bool = False

    @property
    def types(self) -> dict[str, str]:
        return TYPES | {f"x{n}": "BIGINT" if n % 2 else "VARCHAR" for n in range(self.extra_columns)}


SHAPES = {
    "plain": Shape(),
    "uuid-key": Shape(key={"id": ("VARCHAR", "md5(c::VARCHAR)::UUID::VARCHAR")}),
    "composite-key": Shape(key={"tenant": ("VARCHAR", "'tenant-' || c % 997"), "id": ("BIGINT", "c // 997")}),
    "150-columns": Shape(extra_columns=134, key_share=0.2),
    "rising-keys": Shape(spread="recent"),
    "hot-key": Shape(spread="one"),
    "schema-wrapper": Shape(has_schema=True),
}


def row(shape: Shape, edit: str, view: str) -> str:
    """The columns of customer `c` after the real change `edit` and the view `view`."""

    def pick(salt: int, size: int, version: str = "0") -> str:
        return f"(hash(c * 256 + {salt} + 1e12::BIGINT + {version} * 1e14::BIGINT) % {size})::BIGINT"

    def edited(share: int) -> str:
        return f"(CASE WHEN {edit} % 3 = {share} THEN {edit} % 9973 + 1 ELSE 0 END)"

    key = ", ".join(f"{value} AS {name}" for name, (_, value) in shape.key.items())
    extra = "".join(
        f"{pick(20 + n, 10 ** (1 + n % 5))} {'' if n % 2 else '|| chr(118)'} AS x{n}, "
        for n in range(shape.extra_columns)
    )
    return f"""
        {key},
        'First' || {pick(1, 5000)} AS first_name,
        'Last' || {pick(2, 40000)} AS last_name,
        left(md5(c::VARCHAR), 12) || '@example.com' AS email,
        CASE WHEN {pick(3, 10)} > 0 THEN '+1-555-' || {pick(4, 10**7)} END AS phone,
        {pick(5, 9000, edited(0))} || ' Street ' || {pick(6, 20000, edited(0))} AS street,
        'City' || {pick(7, 3000, edited(0))} AS city,
        'C' || {pick(8, 60)} AS country,
        lpad({pick(9, 99999, edited(0))}::VARCHAR, 5, '0') AS postcode,
        ['free', 'pro', 'team', 'enterprise'][1 + {pick(10, 4, edited(1))}] AS plan,
        1 + {pick(11, 500, edited(1))} AS seats,
        {pick(12, 10**7, edited(2))} / 100 AS credit_limit,
        {pick(13, 2)} = 0 AS newsletter,
        2005 + {pick(14, 20)} AS joined_year,
        {extra}
        'agent' || {pick(15, 200, view + " % 9973")} AS last_viewed_by,
        {pick(16, 10**9, view + " % 9973")} AS last_viewed_ms"""


def connect_schema(shape: Shape) -> str:
    """The schema that Kafka Connect puts in front of every record."""
    names = {"VARCHAR": "string", "BIGINT": "int64", "DOUBLE": "double", "BOOLEAN": "boolean"}
    source = dict.fromkeys(["version", "connector", "name", "snapshot", "db", "schema", "table"], "VARCHAR")
    columns = {name: kind for name, (kind, _) in shape.key.items()} | shape.types | NOISE

    def fields(types: dict[str, str]) -> list[dict[str, object]]:
        return [{"type": names[kind], "optional": True, "field": name} for name, kind in types.items()]

    parts = {"before": columns, "after": columns, "source": source | dict.fromkeys(["ts_ms", "txId", "lsn"], "BIGINT")}
    structs = [
        {"type": "struct", "fields": fields(own), "optional": True, "field": name} for name, own in parts.items()
    ]
    return json.dumps(
        {"type": "struct", "fields": structs + fields({"op": "VARCHAR", "ts_ms": "BIGINT"})}, separators=(",", ":")
    )


class Workload:
    def __init__(self, folder: Path, keys: int, shape_name: str = "plain") -> None:
        self.shape_name, self.shape = shape_name, SHAPES[shape_name]
        self.keys = int(keys * self.shape.key_share)
        self.folder = folder / f"{shape_name}-{self.keys}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, name: str, query: str, options: str = "") -> Path:
        path = self.folder / name
        if not path.exists():
            partial = path.with_name(f"partial-{name}")
            with duckdb.connect(config={"temp_directory": str(self.folder / "spill")}) as db:
                db.sql("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                db.sql(f"COPY ({query}) TO '{partial}' {options}")
            partial.rename(path)
        return path

    def customers(self, salt: int) -> str:
        """Every customer number once, in no order. A large table is permuted, as sorting it takes long."""
        if self.keys <= 10_000_000:
            return f"(SELECT c FROM range({self.keys}) t(c) ORDER BY hash(c + {salt}))"
        return f"(SELECT (n * 2654435761 + {salt}) % {self.keys} AS c FROM range({self.keys}) t(n))"

    def initial(self, suffix: str = "parquet") -> Path:
        return self.write(f"initial.{suffix}", f"SELECT {row(self.shape, '-1', '0')} FROM {self.customers(0)}")

    def extract(self, suffix: str = "parquet") -> Path:
        """Every customer a day later: 1% changed, 20% only viewed, 0.1% gone."""
        edit, view = (
            "(CASE WHEN hash(c + 7) % 100 = 0 THEN c ELSE -1 END)",
            "(CASE WHEN hash(c + 8) % 5 = 0 THEN c ELSE 0 END)",
        )
        rows = f"SELECT {row(self.shape, edit, view)} FROM {self.customers(1)} WHERE hash(c + 9) % 1000 > 0"
        return self.write(f"extract.{suffix}", rows)

    def changes(self, count: int, day: int = 0, among: int | None = None) -> str:
        """A query for `count` changes: their number `n`, their `op`, and the row.

        On later days views go to even customers and updates to odd ones, so that a view stays noise
        without knowing the days before. `among` confines the changes to the first so many customers.
        """
        draw = "(hash(n * 2 + 1e12::BIGINT) % 100)"
        reach = among or {"even": self.keys, "recent": self.keys // 20, "one": 1}[self.shape.spread]
        chosen = f"(hash(n * 2 + 1 + 1e12::BIGINT) % {reach})::BIGINT + {0 if among else self.keys - reach}"
        if day:
            chosen = f"({chosen}) // 2 * 2 + (draw >= 50)::INT"
        inserts = "false" if self.shape.spread == "one" else "draw BETWEEN 90 AND 96"
        edit = (
            "CASE WHEN draw >= 50 THEN n END"
            if day
            else "max(n) FILTER (draw BETWEEN 50 AND 89) OVER (PARTITION BY c ORDER BY n)"
        )
        return f"""
            SELECT n, op, {row(self.shape, "edit", "n")} FROM (
                SELECT n, c, coalesce({edit}, -1) AS edit, CASE WHEN draw >= 97 THEN 'd' WHEN {inserts} THEN 'c' ELSE 'u' END AS op
                FROM (SELECT n, {draw} AS draw, CASE WHEN {inserts} THEN {self.keys} + n ELSE {chosen} END AS c
                      FROM range({day * count} + 1, {day * count + count} + 1) t(n))
                {"" if day else "ORDER BY n"})"""

    def debezium(self, name: str, changes: str) -> Path:
        key = ", ".join(f"'{column}': {column}" for column in self.shape.key)
        event = f"""
            SELECT CASE WHEN op = 'd' THEN {{{key}}} END AS before,
                   CASE WHEN op <> 'd' THEN struct_pack(*COLUMNS(* EXCLUDE (n, op))) END AS after,
                   {{'version': '3.6.3.Final', 'connector': 'postgresql', 'name': 'app', 'ts_ms': epoch_ms({START}) + n * 10,
                     'snapshot': 'false', 'db': 'app', 'schema': 'public', 'table': 'customers', 'txId': 1000 + n,
                     'lsn': 24000000 + n * 256}} AS source,
                   op, epoch_ms({START}) + n * 10 + 300 AS ts_ms
            FROM ({changes})"""
        if self.shape.has_schema:
            event = f"SELECT '{connect_schema(self.shape)}'::JSON AS schema, payload FROM ({event}) payload"
        return self.write(f"{name}.jsonl", event, "(FORMAT json)")

    def nightly(self) -> Path:
        return self.debezium("nightly", self.changes(self.keys // (5 if self.shape.spread == "one" else 10)))

    def trickle(self) -> Path:
        return self.debezium("trickle", self.changes(self.keys // 1000))

    def day(self, day: int) -> Path:
        return self.debezium(f"day-{day}", self.changes(self.keys // 10, day))

    def late_day(self, day: int) -> Path:
        """As `day`, but one change in a hundred is instead one that belongs before its key's change of the day before."""
        count = self.keys // 10
        late = f"SELECT * REPLACE (n - 1 AS n, seats + 1000 AS seats) FROM ({self.changes(count, day - 1)}) WHERE n % 100 = 0"
        return self.debezium(f"late-{day}", f"FROM ({self.changes(count, day)}) WHERE n % 100 > 0 UNION ALL {late}")

    def facts(self, count: int, days: int) -> Path:
        span = days * self.keys // 10 * 10
        return self.write(
            f"facts-{days}.parquet",
            f"""SELECT (hash(n) % {self.keys})::BIGINT AS customer_id, (hash(n + 1) % 10000)::BIGINT AS cents,
                       {START} + to_milliseconds((hash(n + 2) % {span})::BIGINT) AS ordered_at FROM range({count}) t(n)""",
        )

    def in_format(self, name: str) -> tuple[Path, str]:
        """The nightly changes in another format, with the feed options that read them."""
        columns = {"id": "BIGINT"} | TYPES | NOISE
        values, image = ", ".join(columns), f"struct_pack({', '.join(columns)})"
        time = f"({START} + to_milliseconds(n * 10))"
        stamp = f"strftime({time}, '%Y-%m-%d %H:%M:%S.%f')"

        def code(insert: str, update: str, delete: str) -> str:
            return f"CASE op WHEN 'c' THEN '{insert}' WHEN 'u' THEN '{update}' ELSE '{delete}' END"

        def each(spell: Callable[[str, str], str]) -> str:
            return ", ".join(spell(column, kind.lower()) for column, kind in columns.items())

        mysql, texts = (
            each(lambda name, kind: f"'{name}': '{kind}'"),
            each(lambda name, _: f"'{name}': {name}::VARCHAR"),
        )
        cells = each(lambda name, kind: f"json_object('name', '{name}', 'type', '{kind}', 'value', {name})")
        table = "'app' AS database, 'customers' AS table"
        rows = 'sequence = "n"\ntime = "at"\ndelete_when = "op = \'d\'"'
        suffix, select, options = {
            "rows-jsonl": ("jsonl", f"n, op, {stamp} AS at, {values}", rows),
            "rows-csv": ("csv", f"n, op, {stamp} AS at, {values}", rows),
            "maxwell": ("jsonl", f"""{table}, {code("insert", "update", "delete")} AS type, epoch({time})::BIGINT AS ts, n AS xid,
                                     true AS commit, 'bin.000001:' || n AS position, {image} AS data""", ""),
            "canal": ("jsonl", f"""[{{{texts}}}] AS data, {table}, epoch_ms({time}) AS es, false AS isDdl, {{{mysql}}} AS mysqlType,
                                   NULL AS old, {code("INSERT", "UPDATE", "DELETE")} AS type""", ""),
            "goldengate": ("jsonl", f"""'APP.CUSTOMERS' AS table, {code("I", "U", "D")} AS op_type, {stamp} AS op_ts,
                                        lpad(n::VARCHAR, 20, '0') AS pos, CASE WHEN op <> 'c' THEN {image} END AS before,
                                        CASE WHEN op <> 'd' THEN {image} END AS after""", ""),
            "wal2json": ("jsonl", f"""{code("I", "U", "D")} AS action, {stamp} || '+00' AS timestamp, '0/' || hex(n) AS lsn,
                                      'public' AS schema, 'customers' AS table, [{cells}] AS columns,
                                      [json_object('name', 'id', 'type', 'bigint', 'value', id)] AS identity""", ""),
            "dms": ("csv", f"""{code("I", "U", "D")} AS Op, {stamp} AS at, {values},
                               strftime({time}, '%Y%m%d%H%M%S') || lpad(n::VARCHAR, 21, '0') AS AR_H_CHANGE_SEQ""", 'time = "at"'),
            "sqlserver": ("csv", f"""'0x' || lpad(hex(n), 20, '0') AS "__$start_lsn", '0x' || lpad(hex(n), 20, '0') AS "__$seqval",
                                     {code("2", "4", "1")} AS "__$operation", '0xFFFF' AS "__$update_mask", {values},
                                     1 AS "__$command_id", {stamp} AS at""", 'time = "at"'),
            "iidr": ("csv", f"""{code("PT", "UP", "DL")} AS A_ENTTYP, {stamp} || '000000' AS A_TIMSTAMP, n AS A_CCID,
                                'CLERK' AS A_USER, {values}""", ""),
        }[name]  # fmt: skip
        path = self.write(
            f"{name}.{suffix}",
            f"SELECT {select} FROM ({self.changes(self.keys // 10)})",
            f"(FORMAT {suffix.removesuffix('l')})",
        )
        return path, f'format = "{name.split("-")[0]}"\n{options}'
