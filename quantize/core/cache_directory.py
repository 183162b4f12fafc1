"""The user's cache directory. Its contents are trusted, so others must not have write access."""

import os
import stat
import sys
import zlib
from contextlib import suppress
from pathlib import Path
lazy import grp
lazy import pwd


def get_cache_directory(name: str) -> Path | None:
    """Create and return the cache subdirectory `name`, or return None if it would be insecure."""
    home = os.path.expanduser("~")
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    override = os.environ.get("QUANTIZE_CACHE_DIR")
    if not (override or os.path.isabs(cache_home)):  # a user without a home directory
        return None
    with suppress(OSError):
        path = Path(os.path.realpath(override or os.path.join(cache_home, "kmeans-quantize")), name)
        # Whoever controls the ancestors of the home directory controls the user's programs.
        real_home = Path(os.path.realpath(home))
        trusted = real_home.parents if path.is_relative_to(real_home) else ()
        for directory in (*reversed(path.parents), path):
            if not directory.exists():
                directory.mkdir(0o700, exist_ok=True)
            is_parent = directory != path
            if directory not in trusted and not is_write_protected(directory.lstat(), is_parent):
                return None
        return path
    return None


def is_write_protected(status: os.stat_result, is_parent: bool = False) -> bool:
    """Return whether only this user and root can modify the file or directory with `status`.

    `is_parent` applies the weaker rules for an ancestor of the cache directory.
    """
    if sys.platform == "win32":  # it reports no owner or mode; a user's profile is private there
        return True
    if status.st_uid not in (os.geteuid(), 0):
        return False
    if is_parent and status.st_mode & stat.S_ISVTX:  # as in /tmp, others cannot move our entries
        return True
    if status.st_mode & stat.S_IWOTH:
        return False
    return not status.st_mode & stat.S_IWGRP or (is_parent and _is_own_group(status.st_gid))


def _is_own_group(group_id: int) -> bool:
    """Return whether `group_id` is the user's private group, which often has write access."""
    with suppress(KeyError):
        user, group = pwd.getpwuid(os.geteuid()).pw_name, grp.getgrgid(group_id)
        return {group.gr_name, *group.gr_mem} == {user}
    return False


def compute_checksum(data: bytes) -> bytes:
    """Return the CRC-32 and Adler-32 of `data` as 8 bytes."""
    return (zlib.crc32(data) << 32 | zlib.adler32(data)).to_bytes(8)
