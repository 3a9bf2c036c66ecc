"""Rows from and to Polars, pandas and DuckDB, as each really exports and takes them."""

import io
import os
import subprocess
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import delta_scd

NOON_IN_OSLO = datetime(2024, 3, 1, 12, tzinfo=ZoneInfo("Europe/Oslo"))
LONG_TEXT = "longer than the twelve bytes that a view holds"


def current(project):
    rows = project.query("SELECT * EXCLUDE (scd_id, valid_from, valid_to, is_current) FROM dim WHERE is_current")
    return rows.read_all().sort_by("id").to_pylist()


def new_versions(summary):
    return summary["new_versions"][1].as_py()


def test_polars_types(project, tmp_path):
    values = {
        "id": (1, pl.UInt32),
        "text": (LONG_TEXT, pl.String),
        "category": ("pro", pl.Categorical),
        "choice": ("b", pl.Enum(["a", "b"])),
        "seen": (NOON_IN_OSLO, pl.Datetime("ns", "Europe/Oslo")),
        "local": (NOON_IN_OSLO.replace(tzinfo=None), pl.Datetime("ms")),
        "day": (date(2024, 3, 1), pl.Date),
        "clock": (time(9, 30), pl.Time),
        "wait": (timedelta(seconds=2), pl.Duration("ns")),
        "rent": (Decimal("10.50"), pl.Decimal(8, 2)),
        "large": (2**64 - 1, pl.UInt64),
        "logo": (LONG_TEXT.encode(), pl.Binary),
        "tags": (["a", LONG_TEXT], pl.List(pl.String)),
        "kinds": (["x", "y"], pl.List(pl.Categorical)),
        "pair": (["l", "r"], pl.Array(pl.String, 2)),
        "address": ({"town": LONG_TEXT}, pl.Struct({"town": pl.String})),
        "nothing": (None, pl.Null),
    }
    frame = pl.DataFrame([pl.Series(name, [value, None], dtype) for name, (value, dtype) in values.items()])
    frame = frame.with_columns(pl.col("id").fill_null(2))
    project.load(data=frame, as_of="2024-03-01")
    expected = {name: value for name, (value, _) in values.items()} | {"clock": "09:30:00", "wait": 2_000_000}
    assert current(project) == [expected, dict.fromkeys(values) | {"id": 2}]

    # Polars' own writers keep the string views.
    for day, write in enumerate([frame.write_ipc_stream, frame.write_ipc], start=2):
        for compression in ["uncompressed", "zstd"]:
            file = io.BytesIO()
            write(file, compression=compression, compat_level=pl.CompatLevel.newest())
            command = [os.environ["SCD"], "load", f"--as-of=2024-03-0{day}"]
            subprocess.run(command, input=file.getvalue(), cwd=tmp_path, check=True)
    assert pl.DataFrame(project.query("SELECT count(*) FROM journal.source")).item() == 2


def test_pandas_types(project):
    frame = pd.DataFrame(
        {
            "id": [1, 2],
            "text": ["a", None],
            "category": pd.Categorical(["pro", None]),
            "seats": pd.array([3, None], dtype="Int64"),
            "score": [0.5, float("nan")],
            "seen": pd.to_datetime(["2024-03-01 12:00:00.000001999", None]).tz_localize("Europe/Oslo"),
            "wait": pd.to_timedelta([2, None], unit="s").as_unit("s"),
            "nothing": [None, None],
            "no_category": pd.Categorical([None, None]),
        }
    )
    project.load(data=frame, as_of="2024-03-01")
    first = {"id": 1, "text": "a", "category": "pro", "seats": 3, "score": 0.5, "wait": 2_000_000}
    first["seen"] = NOON_IN_OSLO.replace(microsecond=1)
    assert current(project) == [dict.fromkeys(frame) | first, dict.fromkeys(frame) | {"id": 2}]

    frame["wait"] = frame["wait"].dt.as_unit("ns")
    assert new_versions(project.load(data=frame, as_of="2024-03-02")) == 0

    # A column without values says nothing of its type.
    project.load(data=frame.assign(nothing=[7, 8], text=float("nan")), as_of="2024-03-03")
    assert [(row["nothing"], row["text"]) for row in current(project)] == [(7, None), (8, None)]


def test_a_pandas_index_is_a_column_only_if_it_has_a_name(project):
    frame = pd.DataFrame({"id": [1, 2, 3], "city": ["Oslo", "Bern", "Riga"]})
    project.load(data=frame, as_of="2024-03-01")
    shuffled = frame.iloc[[2, 0, 1]]
    by_range = frame[["city"]].set_axis(pd.RangeIndex(1, 4, name="id"))
    for day, same in enumerate([shuffled, shuffled.set_index("id"), by_range], start=2):
        assert new_versions(project.load(data=same, as_of=date(2024, 3, day))) == 0
    assert current(project) == frame.to_dict("records")

    with pytest.raises(delta_scd.InputError, match="reset_index"):
        project.load(data=pa.table(by_range).slice(1))
    project.load(data=pa.table(by_range.reset_index()).slice(1))
    assert [row["id"] for row in current(project)] == [2, 3]


@pytest.mark.parametrize("views", [False, True])
def test_duckdb_types(project, views):
    connection = duckdb.connect()
    if views:
        connection.sql("SET arrow_output_version = '1.5'")
        connection.sql("SET produce_arrow_string_view = true; SET arrow_output_list_view = true")
    rows = connection.sql(
        f"""SELECT 1 AS id, '{LONG_TEXT}' AS text, 'b'::ENUM('a', 'b') AS choice, 5::HUGEINT AS huge, 10.50 AS rent,
            TIMESTAMPTZ '2024-03-01 12:00+01' AS seen, TIMESTAMP_NS '2024-03-01' AS local, ['a'] AS tags,
            MAP {{'k': 1}} AS pairs, {{'town': 'Oslo'}} AS address, NULL AS nothing"""
    )
    project.load(data=rows)
    assert current(project) == [
        {
            "id": 1,
            "text": LONG_TEXT,
            "choice": "b",
            "huge": 5,
            "rent": Decimal("10.50"),
            "seen": NOON_IN_OSLO,
            "local": datetime.fromisoformat("2024-03-01"),
            "tags": ["a"],
            "pairs": [("k", 1)],
            "address": {"town": "Oslo"},
            "nothing": None,
        }
    ]


def test_a_union_is_refused(project):
    with pytest.raises(delta_scd.InputError, match="`either` is a union"):
        project.load(data=duckdb.sql("SELECT 1 AS id, union_value(number := 7) AS either"))
    project.load(data=duckdb.sql("SELECT 1 AS id, union_value(number := 7)::TEXT AS either"))
    assert current(project) == [{"id": 1, "either": "7"}]


def test_change_events_in_a_frame(make_project):
    project = make_project("format = 'debezium'")
    events = [
        {"op": "c", "after": {"id": 1, "seen": NOON_IN_OSLO}, "source": {"lsn": 1, "ts_ms": 1709251200000}},
        {"op": "c", "after": {"id": 2, "seen": None}, "source": {"lsn": 2, "ts_ms": 1709251200000}},
        {"op": "d", "before": {"id": 2}, "source": {"lsn": 3, "ts_ms": 1709337600000}},
    ]
    project.load(data=pl.DataFrame(events).with_columns(pl.col("op").cast(pl.Categorical)))
    assert current(project) == [{"id": 1, "seen": NOON_IN_OSLO}]


def test_a_large_frame_is_sent_in_batches_of_its_own_size():
    frame = pl.select(id=pl.int_range(200_000)).with_columns(text=pl.format(LONG_TEXT + " {}", "id"))
    frame = frame.with_columns(tags=pl.concat_list("text"), address=pl.struct("text"))
    pipe = io.BytesIO()
    delta_scd._frames.write_stream(pa.RecordBatchReader.from_stream(frame), pipe)
    assert pipe.tell() < 1.5 * frame.estimated_size()
    sent = pa.ipc.open_stream(pipe.getvalue()).read_all()
    assert len(sent.to_batches()) > 2
    assert pl.DataFrame(sent).equals(frame)


READERS = {
    "polars": lambda rows: pl.DataFrame(rows).to_arrow(),
    "pandas": lambda rows: pa.table(pd.DataFrame.from_arrow(rows)),
    "duckdb": lambda rows: pa.table(duckdb.sql("SELECT * FROM rows")),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_each_takes_every_type_of_a_result(project, read):
    columns = {
        "arrow_cast('a', 'Utf8View')": "a",
        "arrow_cast('a', 'Dictionary(Int32, Utf8)')": "a",
        "[arrow_cast('a', 'Utf8View')]": ["a"],
        "named_struct('a', arrow_cast('b', 'Utf8View'))": {"a": "b"},
        "arrow_cast(1.5, 'Decimal32(4, 1)')": Decimal("1.5"),
        "arrow_cast(1.5, 'Decimal256(50, 1)')": "1.5",
        "INTERVAL '3 days'": "3 days",
        "TIMESTAMP '2024-03-01 11:00:00' AT TIME ZONE '+05:30'": datetime(2024, 3, 1, 5, 30, tzinfo=UTC),
        "TIMESTAMP '9999-12-31'": datetime.fromisoformat("9999-12-31"),
        "'{\"a\": 1}' -> 'a'": "1",
        "NULL": None,
    }
    selected = ", ".join(f"{sql} AS c{number}" for number, sql in enumerate(columns))
    [row] = read(project.query(f"SELECT {selected}")).to_pylist()
    assert list(row.values()) == list(columns.values())

    twice = read(project.query("SELECT * FROM (SELECT 1 AS id) a, (SELECT 2 AS id, 3 AS id_1) b"))
    assert twice.to_pylist() == [{"id": 1, "id_2": 2, "id_1": 3}]
    assert read(project.query("SELECT 1 AS id WHERE false")).column_names == ["id"]


FAILS_LATE = "SELECT 1 / (value - 90000) AS share FROM generate_series(1, 100000)"


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_late_failure_reaches_each(make_project, read):
    rows = make_project(threads=1).query(FAILS_LATE)
    with pytest.raises(Exception, match="Divide by zero"):
        read(rows)


def test_the_stream_of_a_failed_command_is_refused(project, tmp_path):
    command = [os.environ["SCD"], "query", "--format=arrow", "--threads=1", FAILS_LATE]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert ran.returncode == 1
    assert len(ran.stdout) > 100_000
    with pytest.raises(OSError, match="message body"):
        pa.ipc.open_stream(ran.stdout).read_all()
    with pytest.raises((pl.exceptions.PolarsError, OSError)):
        pl.read_ipc_stream(ran.stdout)
