"""The methods of `Project`, their errors, and the processes behind them."""

import os
import pickle
import pty
import re
import signal
import subprocess
import sys
import threading
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import delta_scd

ENDLESS = "SELECT * FROM generate_series(1, 1000000000000)"


def cities(rows):
    return rows.read_all()["city"].to_pylist()


def test_questions_take_numbers_dates_and_times(project):
    project.load(data=pa.table({"id": [-5, 7], "city": ["Oslo", "Bern"]}), as_of=date(2024, 3, 1))
    noon = datetime(2024, 3, 2, 12, tzinfo=UTC)
    summary = project.load("dim", data=pa.table({"id": [-5, 7], "city": ["Riga", "Bern"]}), as_of=noon)
    assert summary.select(["dimension", "new_versions"]).to_pylist()[1] == {"dimension": "dim", "new_versions": 1}

    assert cities(project.history("dim", -5)) == ["Oslo", "Riga"]
    assert cities(project.history("dim", 8)) == []
    assert cities(project.history("dim", where="-7 = -id")) == ["Bern"]
    assert cities(project.as_of("dim", date(2024, 3, 2), -5)) == ["Oslo"]
    assert cities(project.as_of("dim", noon, -5, known_at=date(2031, 1, 1))) == ["Riga"]
    assert pl.DataFrame(project.diff("dim", date(2024, 3, 1), noon)).rows() == [("changed", -5, "city", "Oslo", "Riga")]
    assert pl.DataFrame(project.audit("dim", -5))["outcome"].to_list() == ["opened", "opened"]
    assert pl.DataFrame(project.audit("dim", since=noon))["id"].to_list() == [-5]
    assert project.status(check=True)["dimension"].to_pylist() == [None, "dim"]


def test_a_key_of_several_types(make_project):
    project = make_project("format = 'extract'\nkey = ['id', 'day', 'at']")
    key = {"id": 1, "day": date(2024, 3, 1), "at": datetime(2024, 3, 1, 9, 30, 0, 5, tzinfo=UTC)}
    project.load(data=pa.Table.from_pylist([key | {"city": "Oslo"}]))
    assert cities(project.history("dim", *key.values())) == ["Oslo"]


def test_text_stays_text(project):
    keys = ["-5", "--help", "--", "-", "a b; 'c' $HOME", "é\n"]
    project.load(data=pa.table({"id": keys, "city": keys}))
    for key in keys:
        assert cities(project.history("dim", key)) == [key]
        assert cities(project.as_of("dim", "now", key)) == [key]
    assert cities(project.query("-- a comment\nSELECT 'Oslo' AS city")) == ["Oslo"]
    assert cities(project.query(f"/* {'long ' * 100_000} */ SELECT 'Oslo' AS city")) == ["Oslo"]
    with pytest.raises(delta_scd.UsageError, match="no feed or dimension `--help`"):
        project.load("--help")


def test_failures_are_exceptions_with_their_hints(project, make_project):
    project.load(data=pa.table({"id": [1, 2, 3]}), as_of="2024-03-01")
    with pytest.raises(delta_scd.InputError) as failure:
        project.load(data=pa.table({"id": [1]}))
    assert "would delete 2 of 3 keys" in failure.value.message
    assert "--allow-deletes" in failure.value.hint
    assert str(pickle.loads(pickle.dumps(failure.value))).endswith(f"\nhint: {failure.value.hint}")
    assert project.status()["state"][0].as_py() == "failing"
    with pytest.raises(delta_scd.ScdError, match="source: failing"):
        project.status(check=True)
    assert project.load(data=pa.table({"id": [1]}), allow_deletes=True)["deletes"][1].as_py() == 2

    with pytest.raises(delta_scd.QueryError, match="Divide by zero"):
        project.query("SELECT id / 0 FROM dim")
    with pytest.raises(delta_scd.UsageError, match="hint: choose from dim"):
        project.history("other", 1)
    with pytest.raises(delta_scd.UsageError, match="at least 16MiB"):
        make_project(memory="1").status()
    with pytest.raises(delta_scd.UsageError, match="missing.toml"):
        delta_scd.Project("missing.toml").query("SELECT 1")
    with pytest.raises(TypeError, match="__arrow_c_stream__"):
        project.load(data=[{"id": 1}])


def test_each_kind_of_error_has_its_exception():
    source = (Path(__file__).parents[2] / "src/error.rs").read_text()
    kinds = re.findall(r"^    (\w+),$", source.split("pub enum ErrorKind {")[1].split("}")[0], re.MULTILINE)
    assert kinds == list(delta_scd._errors.BY_KIND)


def test_warnings_are_logged(project, caplog):
    project.load(data=pa.table({"id": ["a", "b", "c"]}), as_of="2024-03-01")
    project.load(data=pa.table({"id": ["A", "b", "c"]}))
    assert [(record.name, record.levelname) for record in caplog.records] == [("delta_scd", "WARNING")]


def test_data_that_no_feed_takes_is_refused(make_project):
    project = make_project("format = 'extract'\npath = 'in/'")
    for count in [1, 1_000_000]:
        with pytest.raises(delta_scd.UsageError, match="none of the feeds"):
            project.load(data=pl.select(id=pl.int_range(count)))


def test_a_load_that_fails_early_reports_its_own_error(project):
    with pytest.raises(delta_scd.InputError, match="`id`"):
        project.load(data=pl.select(other=pl.int_range(10_000_000)))


@pytest.mark.parametrize("batches_before", [0, 2])
@pytest.mark.parametrize("failure", [KeyError, KeyboardInterrupt, BrokenPipeError])
def test_a_source_that_fails_loads_nothing(project, batches_before, failure):
    whole = pa.table({"id": [1, 2, 3]})
    project.load(data=whole, as_of="2024-03-01")

    def batches():
        yield from whole.to_batches(max_chunksize=1)[:batches_before]
        raise failure("the source is down")

    with pytest.raises((failure, pa.ArrowException, OSError), match="the source is down"):
        project.load(data=pa.RecordBatchReader.from_batches(whole.schema, batches()), allow_deletes=True)
    assert pl.DataFrame(project.query("SELECT count(*) FROM dim WHERE is_current")).item() == 3


def test_rows_are_read_once(project):
    rows = project.query("SELECT 1 AS id")
    assert rows.schema.names == ["id"]
    assert rows.read_all().num_rows == 1
    with pytest.raises(delta_scd.UsageError, match="read_all"):
        rows.read_all()
    with pytest.raises(pl.exceptions.ComputeError, match="read_all"):
        pl.DataFrame(rows)


def test_a_result_that_is_left_stops_its_command(project):
    project.query(ENDLESS)
    for batch in project.query(ENDLESS).batches():
        assert batch["value"][0].as_py() == 1
        break
    pa.RecordBatchReader.from_stream(project.query(ENDLESS)).read_next_batch()
    with project.query(ENDLESS) as rows:
        batches = rows.batches()
        next(batches)
    with pytest.raises(delta_scd.UsageError, match="closed"):
        next(batches)
    with project.query(ENDLESS) as rows:
        assert duckdb.sql("SELECT * FROM rows LIMIT 1").fetchall() == [(1,)]


def test_a_killed_command_is_no_short_result(project):
    rows = project.query(ENDLESS)
    rows._process._child.kill()
    with pytest.raises(delta_scd.ScdError, match="killed by signal 9"):
        rows.read_all()


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, TimeoutError])
def test_ctrl_c_or_a_timeout_stops_the_command(project, interruption):
    def on_signal(*_):
        raise interruption

    interrupt = threading.Timer(1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    usual = signal.signal(signal.SIGINT, on_signal)
    interrupt.start()
    with pytest.raises(interruption) as kept:
        project.query(f"SELECT sum(value % 7) FROM ({ENDLESS})")
    signal.signal(signal.SIGINT, usual)
    # Its traceback still holds the process, as a notebook's does.
    assert kept.traceback
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_python_exits_with_a_result_open(project, tmp_path):
    script = f"import delta_scd\nrows = delta_scd.Project().query('{ENDLESS}')\nprint(rows._process._child.pid)"
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert ran.stderr == b""
    with pytest.raises(ProcessLookupError):
        os.kill(int(ran.stdout), 0)


def test_the_module_runs_the_binary_which_writes_no_arrow_to_a_terminal(project, tmp_path):
    command = [sys.executable, "-m", "delta_scd", "load", "--format=arrow"]
    reading_end, terminal = pty.openpty()
    ran = subprocess.run(command, cwd=tmp_path, input=b"id\n1\n", stdout=terminal, stderr=subprocess.PIPE, check=False)
    os.close(reading_end)
    os.close(terminal)
    assert ran.returncode == 2
    assert b"not written to a terminal" in ran.stderr
    assert not (tmp_path / "warehouse").exists()


def test_a_load_without_data_serves_the_other_feeds(make_project, tmp_path):
    (tmp_path / "2024-03-01.csv").write_text("id\n7\n")
    project = make_project(
        "format = 'extract'\n[feeds.file]\npath = '*.csv'\nformat = 'rows'\n[dimensions.other]\nfeed = 'file'\ntype = 1"
    )
    project.load()
    assert pa.table(project.query("SELECT id FROM other")).to_pylist() == [{"id": "7"}]
