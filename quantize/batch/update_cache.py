"""Records how each output was made, so that `--update` can tell whether it is current.

An output is current only if a record shows the same input file, options and output file. Without
a usable record it is made again, which is always safe. The records are JSON in an SQLite database
in the cache directory, which concurrent runs share.
"""

import json
import os
import sqlite3
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from quantize import __version__
from quantize.batch.model import UP_TO_DATE, Job, JobResult, PlannedOutput, RunSettings
from quantize.core.cache_directory import compute_checksum, get_cache_directory
from quantize.core.errors import QuantizeError
from quantize.core.paths import resolve_path
from quantize.core.results import (
    Distortion,
    FitRecord,
    ImageDescription,
    PaletteEntry,
    PaletteSummary,
    Record,
    SuccessRecord,
    UnprocessedRecord,
)

DATABASE_NAME = "records.db"
MAX_PAGE_COUNT = 1 << 16  # 256 MB, about 150,000 outputs of 16 colors
BUSY_TIMEOUT_SECONDS = 30
RETRY_INTERVAL_SECONDS = 0.01
CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
SCHEMA = """
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS outputs (path BLOB UNIQUE, record BLOB);
"""
SELECT_RECORD = "SELECT CAST(record AS BLOB) FROM outputs WHERE path = ?1"
SWAP_RECORD = f"REPLACE INTO outputs SELECT ?1, ?2 WHERE ({SELECT_RECORD}) IS ?3 RETURNING 1"
COUNT_PAGES = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
DELETE_OLDEST_QUARTER = """
    DELETE FROM outputs WHERE rowid IN (
        SELECT rowid FROM outputs ORDER BY rowid LIMIT (SELECT 1 + count(*) / 4 FROM outputs)
    ) RETURNING 1
"""


class OutputRecord(NamedTuple):
    """How one output was made. It has no `result` while process `process_id` is making it."""

    input_path: str  # absolute, with links resolved
    input_signature: str
    fingerprint: str
    process_id: int
    output_signature: str | None = None
    result: Record | None = None


class UpdateCache:
    """The records of one run's outputs. It must be used and closed by one thread."""

    def __init__(self) -> None:
        self._database = _Database()
        self._pending: dict[str, tuple[str, OutputRecord]] = {}  # by each path that may be written

    def check_output(
        self, job: Job, output: PlannedOutput, run: RunSettings
    ) -> PlannedOutput | JobResult:
        """Return the recorded result if the output is current, or else `output`.

        That has `is_current` set if a report needs more than the record holds.
        """
        record = _decode_record(self._database.read(str(output.path)))
        if not (record and record.result and isinstance(job.source, str)):
            return output
        path = _get_written_path(record, output)
        actual = (
            resolve_path(job.source),
            get_file_signature(job.source),
            _compute_fingerprint(job, output, run),
            get_file_signature(path),
        )
        if actual != (*record[:3], record.output_signature):
            return output
        result = record.result
        if isinstance(result, SuccessRecord) and (
            run.renders_html or (run.counts_colors and result.summary.distinct_color_count is None)
        ):
            return output._replace(is_current=True)
        if isinstance(result, UnprocessedRecord) and run.saves_palette:
            return output
        return JobResult(result._replace(input=job.name, output=path, reason=UP_TO_DATE))

    def find_unmodified_output(self, output: PlannedOutput) -> str | None:
        """Return the path of `output` that an earlier run wrote, if it has not changed since."""
        record = _decode_record(self._database.read(str(output.path)))
        if not (record and record.output_signature):
            return None
        path = _get_written_path(record, output)
        return path if get_file_signature(path) == record.output_signature else None

    def claim_output(
        self, job: Job, output: PlannedOutput, run: RunSettings, may_replace: bool
    ) -> None:
        """Record that this process is making `output`, except under `--check`.

        Unless `may_replace` is true, raise QuantizeError if the output belongs to another input.
        """
        if not isinstance(job.source, str):
            return
        path = str(output.path)
        fingerprint = _compute_fingerprint(job, output, run)
        signature = get_file_signature(job.source)
        claim = OutputRecord(resolve_path(job.source), str(signature), fingerprint, os.getpid())
        is_claimed = False
        while not is_claimed:
            stored = self._database.read(path)
            record = _decode_record(stored)
            if record and not may_replace and _is_owned_by_other_input(record, claim, output):
                raise QuantizeError(
                    f"would share the output {path} with {record.input_path}; "
                    "give their directory to keep its tree, or use --force to replace it"
                )
            if run.check:
                return
            is_claimed = self._database.compare_and_swap(path, stored, _encode_record(claim))
        self._pending |= dict.fromkeys(output.paths, (path, claim))

    def record_result(self, result: JobResult) -> None:
        """Complete the claim on the file that `result` wrote, if there is one."""
        path = result.record.output
        if path and (pending := self._pending.pop(path, None)):
            key, claim = pending
            signature = get_file_signature(path)
            record = claim._replace(output_signature=signature, result=result.record)
            self._database.compare_and_swap(key, _encode_record(claim), _encode_record(record))

    def close(self) -> None:
        self._database.close()


def get_file_signature(path: str) -> str | None:
    """Return a string that changes whenever the file does, or None if it cannot be read.

    The status change time reveals a write or a replacement that kept the modification time.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _compute_fingerprint(job: Job, output: PlannedOutput, run: RunSettings) -> str:
    """Return a hash of everything besides the input that determines an output's contents."""
    settings = job.format, output.settings_hash, run.palette_format, run.skip_if_larger
    return compute_checksum(ascii((__version__, *settings)).encode()).hex()


def _get_written_path(record: OutputRecord, output: PlannedOutput) -> str:
    """Return the path of the result, or of the original's copy if that was written instead."""
    is_copy = isinstance(record.result, UnprocessedRecord)
    return str((is_copy and output.copy_path) or output.path)


def _is_owned_by_other_input(
    record: OutputRecord, claim: OutputRecord, output: PlannedOutput
) -> bool:
    """Return whether the output is, or is becoming, the result of another existing input."""
    other = record.input_path
    if other == claim.input_path or not os.path.exists(other):
        return False
    if os.path.samefile(other, claim.input_path):
        return False
    if record.result is None:
        return _is_other_running_process(record.process_id)
    return record.output_signature == get_file_signature(_get_written_path(record, output))


def _is_other_running_process(process_id: int) -> bool:
    if sys.platform == "win32" or process_id == os.getpid():  # on Windows, signal 0 is Ctrl-C
        return False
    try:
        os.kill(process_id, 0)
    except OSError:
        return False
    return True


def _encode_record(record: OutputRecord) -> bytes:
    return json.dumps(record).encode()


def _decode_record(data: bytes | None) -> OutputRecord | None:
    """Return the record in the JSON `data`, or None if it is absent or malformed."""
    try:
        *fields, result = json.loads(data or b"")
        return OutputRecord(*fields)._replace(result=result and _decode_result(result))
    except TypeError, ValueError:
        return None


def _decode_result(fields: list[Any]) -> Record:
    if len(fields) == len(UnprocessedRecord._fields):
        return UnprocessedRecord(*fields)
    result = SuccessRecord(*fields)
    summary, description = PaletteSummary(*fields[1]), ImageDescription(*fields[2])
    summary = summary._replace(
        entries=[PaletteEntry(*entry) for entry in summary.entries],
        distortion=Distortion(*summary.distortion),
        fit=FitRecord(*summary.fit),
    )
    description = description._replace(notes=tuple(description.notes))
    return result._replace(summary=summary, description=description)


class _Database:
    """A bounded map from output paths to bytes. If it is unusable, it behaves as an empty one."""

    def __init__(self) -> None:
        directory = get_cache_directory("outputs")
        self._path: Path | None = directory and directory / DATABASE_NAME
        self._connection: sqlite3.Connection | None = None  # opened after any worker has forked

    def read(self, path: str) -> bytes | None:
        rows = self._execute(SELECT_RECORD, _encode_key(path))
        return rows[0][0] if rows else None

    def compare_and_swap(self, path: str, expected: bytes | None, data: bytes) -> bool:
        """Store `data` for `path`. Return False if another process has replaced `expected`."""
        return self._execute(SWAP_RECORD, _encode_key(path), data, expected) != []

    def close(self) -> None:
        """Delete the oldest records while there are more than MAX_PAGE_COUNT pages, and close."""
        while self._connection and (self._execute(COUNT_PAGES) or []) > [(MAX_PAGE_COUNT,)]:
            if not self._execute(DELETE_OLDEST_QUARTER):
                break
        self._disconnect()

    def _execute(self, statement: str, *values: bytes | None) -> list[tuple[Any, ...]] | None:
        """Return the rows of `statement`, or None if the database is unusable.

        A corrupt database is replaced with an empty one.
        """
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        while self._path and time.monotonic() < deadline:
            try:
                if self._connection is None:
                    self._connection = sqlite3.connect(
                        self._path, timeout=BUSY_TIMEOUT_SECONDS, autocommit=True
                    )
                    self._connection.executescript(SCHEMA)
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                self._disconnect()
                name = error.sqlite_errorname
                if name.startswith("SQLITE_BUSY"):  # SQLite does not wait for a WAL's creation
                    time.sleep(RETRY_INTERVAL_SECONDS)
                elif not (name.startswith(CORRUPTION_ERRORS) and _delete_database(self._path)):
                    break
        self._path = None
        return None

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _delete_database(path: Path) -> bool:
    """Delete a database with its write-ahead log, and return whether that succeeded."""
    with suppress(OSError):
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        return True
    return False


def _encode_key(path: str) -> bytes:
    return os.fsencode(resolve_path(path))
