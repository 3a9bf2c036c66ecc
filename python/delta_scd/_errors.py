"""One exception for each kind of error that the binary reports, sorted by remedy."""


class ScdError(Exception):
    """A command failed. `message` says what went wrong and where, and `hint` what to do about it."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class UsageError(ScdError):
    """Correct `scd.toml` or the arguments."""


class InputError(ScdError):
    """Correct the input. Nothing of the failed batch was committed."""


class QueryError(ScdError):
    """Correct the SQL."""


class StorageError(ScdError):
    """Reading or writing failed, or a table is not as it should be."""


class DamagedError(ScdError):
    """A table's file is missing or has changed. Put it back, or rebuild the dimension."""


class GapError(ScdError):
    """A live source no longer has what comes next. Get that back, or declare a new epoch."""


class ConflictError(ScdError):
    """Another writer committed first. Trying again is safe."""


BY_KIND: dict[str, type[ScdError]] = {
    "Usage": UsageError,
    "Input": InputError,
    "Query": QueryError,
    "Storage": StorageError,
    "Damaged": DamagedError,
    "Gap": GapError,
    "Conflict": ConflictError,
}
