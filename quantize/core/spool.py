"""Spools the frames of a long animation to a temporary file, so memory use stays bounded.

`SpooledFrames` reads a frame on each access, so every pass costs I/O. Never modify such a frame:
it may be shared, and the file is not updated. The functions also accept lists of in-memory frames.
"""

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedRandom
from typing import Any, Self, overload
lazy import tempfile

import numpy as np
from numpy.typing import NDArray
lazy import deflate
lazy from isal import igzip_lib

from quantize.core.errors import QuantizeError, describe_error
from quantize.core.parallel import map_parallel
from quantize.core.progress import Progress, report_progress

IN_MEMORY_BYTES = 48 << 20  # default size above which arrays are spooled
BATCH_PIXELS = 1 << 21  # enough work for a few threads
# Screen content compresses 10 to 100 times, and fast; natural video 2 times at best, and slowly.
MIN_COMPRESSION_RATIO = 4
PROBE_COUNT = 8  # blocks of an array that are compressed to estimate its ratio
PROBE_BYTES = 4096

# Strong references to the last arrays loaded, because adjacent frames are read repeatedly.
_recent_arrays: deque[NDArray[Any]] = deque(maxlen=6)


class LazyArray[Array: NDArray[Any]]:
    """An array that `loader` produces on demand, cached for as long as it is referenced."""

    __slots__ = ("_loader", "_reference", "_value_range", "shape")

    def __init__(self, shape: tuple[int, ...], loader: Callable[[], Array]) -> None:
        self.shape, self._loader = shape, loader
        self._reference: weakref.ref[Array] | None = None
        self._value_range: tuple[int, int] | None = None

    def load(self) -> Array:
        array = self._reference() if self._reference else None
        if array is None:
            array = self._loader()
            self._reference = weakref.ref(array)
            _recent_arrays.append(array)
        return array

    def __reduce__(self) -> tuple[Callable[..., LazyArray[Array]], tuple[object, Array]]:
        """Pickle the array's values. Unpickling writes them to a new spool file."""
        return SpoolFile.append, (_FILE_PLACEHOLDER, self.load())

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return `self`: the array is never modified, so copies share it."""
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def min(self) -> int:
        return self._get_value_range()[0]

    def max(self) -> int:
        return self._get_value_range()[1]

    def _get_value_range(self) -> tuple[int, int]:
        if self._value_range is None:
            array = self.load()
            self._value_range = int(array.min()), int(array.max())
        return self._value_range


class SpooledFrames[Array: NDArray[Any]](Sequence[Array]):
    """A sequence that loads frames on access. A list of its items, or of views, loads them all."""

    def __init__(self, lazy_frames: Sequence[LazyArray[Array]]) -> None:
        self.lazy_frames = lazy_frames

    def __len__(self) -> int:
        return len(self.lazy_frames)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> SpooledFrames[Array]: ...
    def __getitem__(self, index: int | slice) -> Array | SpooledFrames[Array]:
        if isinstance(index, slice):
            return SpooledFrames(self.lazy_frames[index])
        return self.lazy_frames[index].load()


class SpoolFile:
    """An append-only temporary file of arrays, closed when the last of them is unreferenced.

    With `reports_progress`, each read reports the array's position as the frame being quantized.
    """

    def __init__(self, reports_progress: bool = False) -> None:
        self._file, self._lock = open_temporary_file(), threading.Lock()
        self._offsets = [0]
        self._reports_progress = reports_progress
        weakref.finalize(self, _release_file, self._file)

    def append[Array: NDArray[Any]](self, array: Array) -> LazyArray[Array]:
        """Write `array`, compressed if worthwhile, and return a lazy array that reads it."""
        data = _compress_bytes(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        with self._lock, translate_spool_errors():
            index = len(self._offsets) - 1
            self._file.seek(self._offsets[index])
            self._file.write(data)
            self._file.flush()  # raises here if the disk is full
            self._offsets.append(self._offsets[index] + len(data))
        return LazyArray(array.shape, partial(self._read_array, index, array.shape, array.dtype))

    def _read_array(self, index: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Read array `index`, decompress it if necessary, and report progress if enabled."""
        start, end = self._offsets[index : index + 2]
        data = bytearray(end - start)  # kernels accept only writable arrays
        remaining = memoryview(data)
        while remaining:
            if not (byte_count := self._read_into(remaining, end - len(remaining))):
                raise QuantizeError("the temporary file that holds its frames was truncated")
            remaining = remaining[byte_count:]
        if len(data) < (size := math.prod(shape) * dtype.itemsize):
            data = deflate.deflate_decompress(data, size)  # faster than ISA-L, which compressed it
        if self._reports_progress:
            report_progress(Progress("quantizing", index + 1, len(self._offsets) - 1))
        return np.ndarray(shape, dtype, data)

    def _read_into(self, buffer: memoryview, offset: int) -> int:
        """Read from `offset` and return the byte count. Forked processes share a file position."""
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:  # Windows, which does not fork
            self._file.seek(offset)
            return self._file.readinto(buffer)


class _FilePlaceholder:
    """Unpickles as an empty spool file: one per pickle, since `pickle` memoizes by identity."""

    def __reduce__(self) -> tuple[type[SpoolFile], tuple[()]]:
        return SpoolFile, ()


_FILE_PLACEHOLDER = _FilePlaceholder()


class SpoolWriter[Array: NDArray[Any]]:
    """Collects arrays in memory, and moves them all to a `SpoolFile` above `max_memory_bytes`."""

    def __init__(self, max_memory_bytes: float, reports_progress: bool = False) -> None:
        self._free_bytes, self._reports_progress = max_memory_bytes, reports_progress
        self._buffered: list[Array] = []
        self._spooled: list[LazyArray[Array]] = []
        self._file: SpoolFile | None = None

    def add(self, array: Array) -> None:
        self._buffered.append(array)
        self._free_bytes -= array.nbytes
        if self._free_bytes < 0:
            self._file = self._file or SpoolFile(self._reports_progress)
            self._spooled += map(self._file.append, self._buffered)
            self._buffered.clear()

    def get_arrays(self) -> Sequence[Array]:
        return SpooledFrames(self._spooled) if self._file else self._buffered


def open_temporary_file() -> BufferedRandom:
    """Open an anonymous file, which the system deletes however the process exits."""
    with translate_spool_errors():
        return tempfile.TemporaryFile()


@contextmanager
def translate_spool_errors() -> Iterator[None]:
    """Convert an `OSError` from a temporary file to a `QuantizeError`."""
    try:
        yield
    except OSError as error:
        raise QuantizeError(
            f"cannot keep its frames in a temporary file: {describe_error(error)}; "
            "use --resize, --fps or --trim, or set TMPDIR"
        ) from error


def _release_file(file: BufferedRandom) -> None:
    _recent_arrays.clear()
    with suppress(OSError):  # closing retries a write that failed on a full disk
        file.close()


def _compress_bytes(data: memoryview) -> bytes | memoryview:
    """Return a deflate stream that is shorter than `data`, or else `data` itself."""
    starts = range(0, len(data), max(len(data) // PROBE_COUNT, PROBE_BYTES))
    probe = b"".join(data[start : start + PROBE_BYTES] for start in starts)
    if MIN_COMPRESSION_RATIO * len(igzip_lib.compress(probe, 1)) > len(probe):
        return data
    compressed = igzip_lib.compress(data, 1)
    return compressed if len(compressed) < len(data) else data


def is_spooled(frames: Sequence[NDArray[Any]]) -> bool:
    """Return whether `frames` are loaded on access."""
    return isinstance(frames, SpooledFrames)


def get_lazy_frames[Array: NDArray[Any]](
    frames: Sequence[Array],
) -> Sequence[Array | LazyArray[Array]]:
    """Return `frames` unloaded: `shape` and `size` read nothing, and `min` and `max` read once."""
    return frames.lazy_frames if isinstance(frames, SpooledFrames) else frames


def load_array[Array: NDArray[Any]](array: Array | LazyArray[Array]) -> Array:
    """Return `array` as an ndarray, loading it if it is lazy."""
    return array.load() if isinstance(array, LazyArray) else array


def count_elements(frames: Sequence[NDArray[Any]]) -> int:
    """Return the total size of `frames` without loading them."""
    return sum(frame.size for frame in get_lazy_frames(frames))


def derive_frames[Output: NDArray[Any]](
    frames: Sequence[NDArray[Any]],
    function: Callable[[int], Output],
    shapes: Iterable[tuple[int, ...]] | None = None,
) -> Sequence[Output]:
    """Return `function(index)` for each frame, evaluated on access if `frames` are spooled.

    `shapes` are those of the results, and default to those of `frames`.
    """
    if not is_spooled(frames):
        return [*map(function, range(len(frames)))]
    shapes = (frame.shape for frame in get_lazy_frames(frames)) if shapes is None else shapes
    return SpooledFrames([LazyArray(shape, partial(function, i)) for i, shape in enumerate(shapes)])


def split_batches(
    frames: Sequence[NDArray[Any]], min_frame_count: int = 1, batch_pixels: int = 0
) -> list[slice]:
    """Return slices of about `batch_pixels` pixels (0: `BATCH_PIXELS`); one if not spooled."""
    if not is_spooled(frames):
        return [slice(0, len(frames))]
    size = max(min_frame_count, (batch_pixels or BATCH_PIXELS) // get_lazy_frames(frames)[0].size)
    return [slice(start, min(start + size, len(frames))) for start in range(0, len(frames), size)]


def map_batches[Array: NDArray[Any], Output: NDArray[Any]](
    function: Callable[[Sequence[Array], slice], Iterable[Output]],
    frames: Sequence[Array],
    jobs: int,
    batch_pixels: int = 0,
) -> Sequence[Output]:
    """Call `function` with each loaded batch of `frames` and its slice, and store the results."""
    thread_count = jobs if is_spooled(frames) else 1  # only loading benefits from threads

    def iter_results() -> Iterator[Output]:
        for batch in split_batches(frames, jobs, batch_pixels):
            indices = range(batch.start, batch.stop)
            yield from function(map_parallel(frames.__getitem__, indices, thread_count), batch)

    return store_like(frames, iter_results())


def store_arrays[Array: NDArray[Any]](
    arrays: Iterable[Array], max_memory_bytes: float | None = None, reports_progress: bool = False
) -> Sequence[Array]:
    """Collect `arrays` with a `SpoolWriter`. `max_memory_bytes` defaults to `IN_MEMORY_BYTES`."""
    limit = IN_MEMORY_BYTES if max_memory_bytes is None else max_memory_bytes
    writer: SpoolWriter[Array] = SpoolWriter(limit, reports_progress)
    for array in arrays:
        writer.add(array)
    return writer.get_arrays()


def get_memory_limit(frames: Sequence[NDArray[Any]]) -> float:
    """Return the `max_memory_bytes` that spools derived data only if `frames` are spooled."""
    return 0 if is_spooled(frames) else math.inf


def store_like[Array: NDArray[Any]](
    frames: Sequence[NDArray[Any]], arrays: Iterable[Array]
) -> Sequence[Array]:
    """Collect `arrays` in a spool file if `frames` are spooled, and otherwise in a list."""
    return store_arrays(arrays, get_memory_limit(frames))


class FileContents:
    """An iterable of byte `chunks`, spooled if their total `size` exceeds `max_memory_bytes`."""

    def __init__(self, chunks: Iterable[bytes], max_memory_bytes: float = math.inf) -> None:
        arrays = (np.frombuffer(chunk, np.uint8) for chunk in chunks)
        self._chunks = store_arrays(arrays, max_memory_bytes)
        self.size = count_elements(self._chunks)

    def __iter__(self) -> Iterator[bytes]:
        return (chunk.tobytes() for chunk in self._chunks)

    def __bytes__(self) -> bytes:
        return b"".join(chunk.data for chunk in self._chunks)
