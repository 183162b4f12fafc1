"""Image file directories (IFDs), the tagged structure of TIFF files and EXIF blocks."""

import io
import math
import struct
from collections.abc import Container, Iterator, Mapping
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
HEADER = b"II*\0\0\0\0\0"  # its last four bytes are the offset of the first directory
MAX_ENTRIES = 0xFFFF

# Field types.
SHORT = 3
LONG = 4
RATIONAL = 5
BYTES = 7

# Tags that point to a directory.
EXIF = 34665
GPS = 34853
INTEROPERABILITY = 40965

# By field type: the bytes in a component, and the components in a value (2 in a rational).
_TYPE_SIZES = {
    **dict.fromkeys((1, 2, 6, 7), (1, 1)),
    **dict.fromkeys((3, 8), (2, 1)),
    **dict.fromkeys((4, 9, 11, 13), (4, 1)),
    **dict.fromkeys((5, 10), (4, 2)),
    **dict.fromkeys((12, 16, 17, 18), (8, 1)),
}


class Field(NamedTuple):
    """The type and the values of one tag."""

    type: int
    data: bytes  # little-endian

    @classmethod
    def from_integers(cls, type: int, components: ArrayLike) -> Field:
        """Return a field of `type` with the unsigned integers `components`."""
        return cls(type, np.array(components, f"<u{_TYPE_SIZES[type][0]}").tobytes())


type Fields = Mapping[int, Field | Fields]  # by tag


class Directory:
    """A directory whose values are read on demand. A truncated structure raises `struct.error`."""

    def __init__(self, file: IO[bytes], offset: int | None = None) -> None:
        """Parse the entry table at `offset`, or that of the file's first directory."""
        self._file, self._file_size = file, file.seek(0, io.SEEK_END)
        file.seek(0)
        header = file.read(16)
        order = self._byte_order = "<" if header.startswith(b"II") else ">"
        formats = ("Q", "Q", "2H2Q") if b"+" in header[2:4] else ("I", "H", "2H2I")  # BigTIFF first
        self._pointer, self._count, self._entry = (struct.Struct(order + code) for code in formats)
        pointer_size = self._pointer.size
        self.offset = offset or self._pointer.unpack_from(header, pointer_size)[0]
        (entry_count,) = self._count.unpack(self._read_bytes(self.offset, self._count.size))
        offset = self.offset + self._count.size
        self._table = self._read_bytes(offset, min(entry_count, MAX_ENTRIES) * self._entry.size)
        self.next_offset = int.from_bytes(
            file.read(pointer_size), "little" if order == "<" else "big"
        )
        self.table_span = slice(self.offset, offset + len(self._table) + pointer_size)
        self._entries: dict[int, tuple[int, int, int]] = {}  # by tag: type, offset and byte count
        for tag, field_type, value_count, pointer in self._entry.iter_unpack(self._table):
            offset += self._entry.size
            component_bytes, component_count = _TYPE_SIZES.get(field_type, (0, 0))
            length = component_bytes * component_count * value_count
            start = pointer if length > pointer_size else offset - pointer_size
            self._entries[tag] = (field_type if component_bytes else BYTES, start, length)

    def __iter__(self) -> Iterator[int]:
        return iter(self._entries)

    def __contains__(self, tag: int) -> bool:
        return tag in self._entries

    def get_span(self, tag: int) -> slice:
        """Return the byte range of the values of `tag` in the file."""
        _, start, length = self._entries[tag]
        return slice(start, start + length)

    def encode_table_without(self, tags: Container[int]) -> bytes:
        """Return the bytes for `table_span` without the entries of `tags`, padded with zeros."""
        entries = [row for row in self._entry.iter_unpack(self._table) if row[0] not in tags]
        table = b"".join(self._entry.pack(*row) for row in entries)
        encoded = self._count.pack(len(entries)) + table + self._pointer.pack(self.next_offset)
        return encoded + bytes(len(self._table) - len(table))

    def read_field(self, tag: int) -> Field:
        """Return the field of `tag`, which is empty if the tag is missing."""
        field_type, start, length = self._entries.get(tag, (BYTES, 0, 0))
        dtype = f"{self._byte_order}u{_TYPE_SIZES[field_type][0]}"
        return Field.from_integers(
            field_type, np.frombuffer(self._read_bytes(start, length), dtype)
        )

    def read_integers(self, tag: int) -> list[int]:
        """Return the components of `tag` as unsigned integers."""
        field_type, data = self.read_field(tag)
        return np.frombuffer(data, f"<u{_TYPE_SIZES[field_type][0]}").tolist()

    def read_integer(self, tag: int, default: int = 0) -> int:
        """Return the first component of `tag`, or `default` if it has none."""
        return next(iter(self.read_integers(tag)), default)

    def iter_children(self, tag: int) -> Iterator[Directory]:
        """Yield the directories that `tag` points to."""
        return (Directory(self._file, offset) for offset in self.read_integers(tag) if offset)

    def read_tree(
        self, tag: int, pointer_tags: tuple[int, ...] = (EXIF, INTEROPERABILITY)
    ) -> Field | Fields:
        """Return the field of `tag` or, for one of `pointer_tags`, the fields of its directory.

        `pointer_tags` is in nesting order, which bounds the recursion.
        """
        if tag not in pointer_tags:
            return self.read_field(tag)
        nested_tags = pointer_tags[pointer_tags.index(tag) + 1 :]
        children = self.iter_children(tag)
        return {key: child.read_tree(key, nested_tags) for child in children for key in child}

    def iter_chain(self) -> Iterator[Directory]:
        """Yield this directory and those linked after it, stopping at a cycle."""
        directory, visited_offsets = self, {0, self.offset}
        yield directory
        while directory.next_offset not in visited_offsets:
            visited_offsets.add(directory.next_offset)
            directory = Directory(self._file, directory.next_offset)
            yield directory

    def _read_bytes(self, offset: int, length: int) -> bytes:
        if offset + length > self._file_size:
            raise struct.error("a TIFF directory points past the end of the file")
        self._file.seek(offset)
        return self._file.read(length)


def append_aligned(file: bytearray, data: bytes) -> int:
    """Append `data` to `file` at an even offset, and return that offset."""
    file += bytes(len(file) % 2)
    file += data
    return len(file) - len(data)


def append_directory(file: bytearray, fields: Fields) -> int:
    """Append a directory to `file` and return its offset. The last 4 bytes link to the next."""
    entries = [struct.pack("<H", len(fields))]
    for tag, value in sorted(fields.items()):
        if not isinstance(value, Field):
            value = Field.from_integers(LONG, [append_directory(file, value)])
        inline = (
            value.data
            if len(value.data) <= 4
            else struct.pack("<I", append_aligned(file, value.data))
        )
        value_count = len(value.data) // math.prod(_TYPE_SIZES[value.type])
        entries.append(struct.pack("<2HI4s", tag, value.type, value_count, inline))
    return append_aligned(file, b"".join([*entries, bytes(4)]))


def serialize_fields(fields: Fields) -> bytes:
    """Return a little-endian TIFF structure with `fields` as its only top-level directory."""
    file = bytearray(HEADER)
    struct.pack_into("<I", file, 4, append_directory(file, fields))
    return bytes(file)


def parse_fields(data: bytes) -> Fields:
    """Return the fields of the first directory in `data`: the inverse of `serialize_fields`."""
    directory = Directory(io.BytesIO(data))
    return {tag: directory.read_tree(tag) for tag in directory}
