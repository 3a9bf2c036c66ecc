"""Runs the binary, and turns its messages into log records and exceptions.

Only one pipe is in use at a time, and the rest goes to temporary files, so neither side can wait for the other.
"""

import json
import logging
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import pyarrow as pa

from ._errors import BY_KIND, ScdError, UsageError
from ._frames import Frame, write_stream

LOGGER = logging.getLogger("delta_scd")
USAGE_EXIT_CODE = 2
ENDING_SECONDS = 3


class Process:
    """One run of the binary. It is killed by `stop`, when this object is dropped, or when Python exits."""

    def __init__(self, command: list[str], stdin: int, stdout: IO[bytes] | int) -> None:
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed with the process)
        self._child = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=self._messages)
        self.stop = weakref.finalize(self, stop, self._child, self._messages)

    @contextmanager
    def input(self) -> Iterator[IO[bytes]]:
        """Standard input, which is closed after the block. If the block fails, the binary is killed first."""
        assert self._child.stdin
        try:
            yield self._child.stdin
            with suppress(BrokenPipeError):
                self._child.stdin.close()
        except BaseException:
            self.stop()
            raise

    @contextmanager
    def output(self) -> Iterator[IO[bytes]]:
        """Standard output. A failure in the block stops the binary, and gives way to the binary's own error."""
        assert self._child.stdout
        try:
            yield self._child.stdout
        except (pa.ArrowInvalid, OSError):
            # Output that is cut short means that the binary is ending. A scheduler's TimeoutError does not.
            try:
                with suppress(subprocess.TimeoutExpired):
                    self._child.wait(ENDING_SECONDS)
                    self.finish()
            finally:
                self.stop()
            raise
        except BaseException:
            self.stop()
            raise

    def finish(self) -> None:
        """Waits for the end, and raises the first error if the command has failed."""
        try:
            code = self._child.wait()
            self._messages.seek(0)
            lines = self._messages.readlines()
        finally:
            self.stop()
        error = report(lines, code)
        if error:
            raise error from None


def stop(child: "subprocess.Popen[bytes]", messages: IO[bytes]) -> None:
    """A load may be killed at any moment, and loses nothing by it."""
    child.kill()
    child.wait()
    for file in (child.stdin, child.stdout, messages):
        if file:
            with suppress(BrokenPipeError):
                file.close()


def report(lines: list[bytes], code: int) -> ScdError | None:
    """Logs the binary's messages, except for the error that the command has failed with."""
    error = None
    plain_text = ""
    for line in lines:
        try:
            event = json.loads(line)
        except ValueError:
            # A mistake in the arguments is reported before `--log-format` is known.
            plain_text += line.decode(errors="replace")
            continue
        if event["level"] != "ERROR":
            LOGGER.log(logging.WARNING if event["level"] == "WARN" else logging.INFO, "%s", event["message"])
            continue
        found = BY_KIND.get(event.get("kind"), ScdError)(event["message"], event.get("hint"))
        if error or code == 0:
            LOGGER.error("%s", found)
        else:
            error = found
    if error or code == 0:
        return error
    if code == USAGE_EXIT_CODE:
        return UsageError(plain_text.strip().removeprefix("error: "))
    ending = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
    return ScdError(f"scd {ending}\n{plain_text}".strip())


def run(command: list[str], data: Frame | None = None) -> pa.Table:
    """Runs a command with a small result to its end."""
    with tempfile.TemporaryFile() as result:
        if data is None:
            process = Process(command, subprocess.DEVNULL, result)
        else:
            batches = pa.RecordBatchReader.from_stream(data)
            process = Process(command, subprocess.PIPE, result)
            with process.input() as pipe:
                write_stream(batches, pipe)
        process.finish()
        result.seek(0)
        return pa.ipc.open_stream(result.read()).read_all()
