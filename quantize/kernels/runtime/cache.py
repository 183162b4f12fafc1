"""The disk cache of object files. A corrupt or unusable cache only costs a compilation.

Its contents are executed, so a file that another user could have written is ignored.
"""

import stat
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from quantize.core.atomic import write_atomically
from quantize.core.cache_directory import compute_checksum, get_cache_directory, is_write_protected
from quantize.kernels.runtime import loader

CHECKSUM_BYTES = 8


def read_object(name: str) -> bytes | None:
    """Return the object file of the kernel `name`, or None if it is missing, corrupt or unsafe."""
    if directory := get_directory():
        with suppress(OSError):
            path = directory / name
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and is_write_protected(status):
                stored = path.read_bytes()
                code = stored[CHECKSUM_BYTES:]
                if stored[:CHECKSUM_BYTES] == compute_checksum(name.encode() + code):
                    return code
    return None


def write_object(name: str, code: bytes) -> None:
    """Store `code` as the object file of the kernel `name`, ignoring file system errors."""
    if directory := get_directory():
        with suppress(OSError):
            path = directory / name
            path.unlink(missing_ok=True)  # a replacement would inherit the old file's owner
            write_atomically(path, [compute_checksum(name.encode() + code), code])
            path.chmod(0o600)


@cache
def get_directory() -> Path | None:
    """Return the cache directory for this source code and CPU, or None if none is usable."""
    return get_cache_directory(_compute_key())


def _compute_key() -> str:
    """Return a checksum of everything that the machine code depends on."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources += [
        Path(spec.origin).with_name("_version.py")  # cheaper to read than the package to import
        for spec in map(find_spec, ("numba", "llvmlite"))
        if spec and spec.origin
    ]
    system = f"{sys.version} {np.__version__} {loader.get_host_identity()}"
    return compute_checksum(b"".join([*map(Path.read_bytes, sources), system.encode()])).hex()
