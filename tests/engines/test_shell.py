"""The shell of `scd query`, on a pseudo-terminal."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios

import pyarrow
import pytest

ROWS = 12
# It only keeps a broken test from hanging.
PATIENCE_SECONDS = 120
CTRL_C = "\x03"


class Shell:
    def __init__(self, folder, columns):
        self.process, self.terminal = pty.fork()
        if self.process == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, columns, 0, 0))
            os.chdir(folder)
            os.execve(os.environ["SCD"], ["scd", "query"], {"TERM": "xterm", "XDG_STATE_HOME": str(folder)})
        self.type("", until="scd> ")

    def type(self, keys, until):
        """Returns what is shown from then on, without its escape sequences, once that matches `until`."""
        os.write(self.terminal, keys.encode())
        received = b""
        shown = ""
        while not re.search(until, shown, re.DOTALL):
            assert select.select([self.terminal], [], [], PATIENCE_SECONDS)[0], f"no {until!r} in {shown!r}"
            received += os.read(self.terminal, 1 << 16)
            shown = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", received.decode(errors="ignore"))
        return shown


@pytest.fixture(params=[80, 200])
def shell(project, request):
    project.load(*({"id": number, "home city": "Oslo", "plan_name": "pro"} for number in range(100)))
    shell = Shell(project.folder, request.param)
    yield shell
    os.kill(shell.process, signal.SIGKILL)
    os.waitpid(shell.process, 0)


def test_tab_completes_keywords_tables_and_columns(shell):
    shell.type("sel\t", until="select")
    shell.type(" hom\t", until='"home city"')
    shell.type(", d.pl\t", until="plan_name|an_name")
    shell.type(" FR\t di\t d LIM\t 1;\n", until=r"Oslo +pro\n\(1 row\).*scd> ")
    shell.type(".sch\t jou\t\n", until="_change_id")


def test_a_long_result_comes_a_page_at_a_time(shell):
    prompt = "q: stop --"
    first_page = shell.type("SELECT id FROM dim ORDER BY id;\n", until=prompt)
    # The header takes two rows, and the prompt one.
    assert re.findall(r"(?m)^ *(\d+)$", first_page) == [str(number) for number in range(ROWS - 3)]
    assert re.findall(r"\d+", shell.type("\n", until=prompt)) == [str(ROWS - 3)]
    assert len(re.findall(r"\d+", shell.type(" ", until=prompt))) == ROWS - 1
    assert "error" not in shell.type("q", until="scd> ")
    shell.type("SELECT id FROM dim;\n", until=prompt)
    shell.type("a", until=r"\(100 rows\)")


def test_ctrl_c_stops_a_statement_and_not_the_shell(shell):
    # The first result shows that the line has been taken, so that Ctrl-C is a signal by then.
    shell.type("SELECT 1; SELECT max(value) FROM range(9000000000000000000);\n", until=r"\(1 row\)")
    shell.type(CTRL_C, until="interrupted.*scd> ")
    shell.type("SELECT count(*) FROM dim;\n", until=r"100\n\(1 row\)")


def test_the_hints_about_the_shell_s_commands_work(shell):
    shell.type(".schema\n", until=r"\.tables lists them.*scd> ")
    shell.type(".format yaml\n", until="choose table, csv, json, jsonl.*scd> ")
    shell.type(".format jsonl\n", until=r"jsonl\n.*scd> ")
    shell.type(".tables\n", until='"name":"dim".*scd> ')
    shell.type(".schema dim\n", until='"plan_name"')


def test_arrow_goes_to_a_pipe_and_not_to_a_terminal(project):
    command = [os.environ["SCD"], "query", "SELECT 1 AS n", "--format", "arrow"]
    _, terminal = pty.openpty()
    refused = subprocess.run(command, cwd=project.folder, stdout=terminal, stderr=subprocess.PIPE, check=False)
    assert b"pipe it to a program" in refused.stderr
    piped = subprocess.check_output(command, cwd=project.folder)
    assert pyarrow.ipc.open_stream(piped).read_all().to_pylist() == [{"n": 1}]
