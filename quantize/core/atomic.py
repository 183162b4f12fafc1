"""Atomic file replacement: a concurrent reader, a crash or a full disk sees no partial file."""

import errno
import io
import os
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import IO

from quantize.core.errors import QuantizeError, describe_error

ACL_ATTRIBUTE = "system.posix_acl_access"

_temporary_paths: set[str] = set()
_creation_lock = threading.Lock()


def write_file(path: str, contents: bytes | Iterable[bytes], template: str | None = None) -> None:
    """Create missing directories and call `write_atomically`; raise `QuantizeError` on failure."""
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        write_atomically(path, [contents] if isinstance(contents, bytes) else contents, template)
    except OSError as error:
        raise QuantizeError(f"cannot write {path}: {describe_error(error)}") from error


def write_atomically(
    path: str | os.PathLike[str], chunks: Iterable[bytes], template: str | None = None
) -> None:
    """Replace `path`, or the target of a symlink, with the concatenated `chunks`.

    The new file gets the permissions of the file `template`, or else of the replaced one.
    A device or a pipe is written directly, and so not atomically.
    """
    try:
        existing = os.stat(path)
    except FileNotFoundError:
        existing = None
    if existing and not stat.S_ISREG(existing.st_mode):
        with open(path, "wb") as device:  # /dev/null or a pipe must not be renamed over
            device.writelines(chunks)
        return
    existing = os.stat(template) if template else existing
    if os.path.islink(path):
        path = os.path.realpath(path)
    temporary_path = os.path.join(os.path.dirname(path), f".quantize-{os.urandom(6).hex()}.tmp")
    with _creation_lock:
        # Only the owner has access until the permissions are copied.
        opener = partial(os.open, mode=0o600 if existing else 0o666)
        file = open(temporary_path, "xb", opener=opener)  # noqa: SIM115
        _temporary_paths.add(temporary_path)
    try:
        with file:
            if existing:
                _copy_permissions(template or path, existing, temporary_path)
            file.writelines(chunks)
            if existing:  # otherwise a power failure could leave an empty file
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise
    finally:
        _temporary_paths.discard(temporary_path)


def write_all(stream: IO[bytes], data: bytes) -> None:
    """Write all of `data` to `stream`, retrying the partial writes of an unbuffered stream."""
    remaining = memoryview(data)
    while remaining:
        byte_count = stream.write(remaining)
        if byte_count is None and isinstance(stream, io.RawIOBase):
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        remaining = remaining[len(remaining) if byte_count is None else byte_count :]


def remove_temporary_files() -> None:
    """Remove the temporary files of writes in progress and block new writes. Call only at exit."""
    _creation_lock.acquire()
    for temporary_path in list(_temporary_paths):
        with suppress(OSError):
            os.unlink(temporary_path)


def _copy_permissions(source: str | os.PathLike[str], status: os.stat_result, path: str) -> None:
    """Copy the extended attributes, ownership and mode of `source` (with `status`) to `path`."""
    names = []
    if hasattr(os, "listxattr"):
        with suppress(OSError):  # unsupported on some file systems
            names = os.listxattr(source)
            os.removexattr(path, ACL_ATTRIBUTE)  # inherited from the directory
    for name in names:
        try:
            os.setxattr(path, name, os.getxattr(source, name))
        except OSError:
            if name == ACL_ATTRIBUTE:
                raise
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may change the owner
            os.chown(path, status.st_uid, -1)
        try:
            os.chown(path, -1, status.st_gid)
        except OSError:
            group_mode, other_mode = status.st_mode >> 3 & 7, status.st_mode & 7
            if ACL_ATTRIBUTE in names or group_mode != other_mode:
                raise PermissionError(errno.EPERM, "its group cannot be kept") from None
    os.chmod(path, stat.S_IMODE(status.st_mode))
