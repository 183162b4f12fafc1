"""Arrays in a temporary file."""

import copy
import errno
import io
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from quantize import QuantizeError, quantize
from quantize.core import progress, spool
from quantize.core.parallel import map_parallel
from quantize.measure import usage


def make_plot(index, height=120, width=160):
    pixels = np.full((height, width, 3), 255, np.uint8)
    rows = height / 2 + height / 3 * np.sin(np.arange(width) / 20 + index / 5)
    pixels[rows.astype(int), np.arange(width)] = index % 20, 100, 200
    return pixels


def make_noise(seed):
    return np.random.default_rng(seed).integers(0, 2**32, (90, 70), np.uint32)


@pytest.fixture
def reads(monkeypatch):
    """Return a list that receives one progress event per spool read."""
    monkeypatch.setattr(progress, "listeners", [(events := []).append])
    return events


@pytest.fixture
def file(monkeypatch):
    file = spool.open_temporary_file()
    monkeypatch.setattr(spool, "open_temporary_file", lambda: file)
    return file


def test_arrays_round_trip():
    arrays = [
        make_noise(0),
        make_plot(0),
        make_plot(1)[::2, 5:],
        np.empty(0, np.uint16),
        np.ones(1, np.uint8),
    ]
    stored = spool.store_arrays(arrays * 20, max_memory_bytes=30_000)
    assert spool.is_spooled(stored)
    for actual, expected in zip(
        map_parallel(stored.__getitem__, range(100), 4), arrays * 20, strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert np.array_equal(stored[1::5][-1], make_plot(0))


def test_arrays_within_memory_limit_are_not_spooled():
    array = make_noise(0)
    assert spool.store_arrays([array], max_memory_bytes=array.nbytes)[0] is array


def test_plots_are_compressed(file):
    stored = spool.store_arrays(map(make_plot, range(10)), max_memory_bytes=0)
    assert file.tell() < spool.count_elements(stored) / 20


def test_poorly_compressible_array_is_stored_raw(file):
    stored = spool.store_arrays([make_noise(0) >> 16], max_memory_bytes=0)
    file.seek(0)
    assert file.read() == stored[0].tobytes()


def test_shapes_recent_frames_and_cached_extremes_need_no_read(reads):
    stored = spool.store_arrays(
        map(make_noise, range(30)), max_memory_bytes=0, reports_progress=True
    )
    assert (spool.count_elements(stored[10:]), len(reads)) == (20 * 90 * 70, 0)
    assert not any(np.array_equal(stored[index], stored[index - 1]) for index in range(1, 30))
    assert len(reads) == 30
    assert [frame.min() for frame in spool.get_lazy_frames(stored)] == [
        make_noise(index).min() for index in range(30)
    ]
    assert [frame.max() for frame in spool.get_lazy_frames(stored)] == [
        make_noise(index).max() for index in range(30)
    ]
    assert len(reads) == 60


def test_reads_report_no_progress_by_default(reads):
    assert np.array_equal(spool.store_arrays([make_noise(0)], max_memory_bytes=0)[0], make_noise(0))
    assert not reads


def test_full_disk_error_names_cause_and_tmpdir(monkeypatch):
    class FullDiskFile(io.BytesIO):
        def flush(self):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool, "open_temporary_file", FullDiskFile)
    with pytest.raises(QuantizeError, match=r"no space left on device.*TMPDIR"):
        spool.store_arrays([make_noise(0)], max_memory_bytes=0)


@pytest.mark.parametrize("format", ["gif", "png", "webp"])
@pytest.mark.parametrize("options", [{"k": 4}, {"k": 4, "dither": "bayer"}, {}])
def test_peak_memory_is_independent_of_frame_count(monkeypatch, format, options):
    def measure_peak(count):
        tracemalloc.start()
        try:
            result = quantize(
                map(make_plot, range(count)), fps=10, format=format, jobs=1, **options
            )
            assert result.encode()
            assert result.report["frames"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "BATCH_PIXELS", 1 << 16)
    monkeypatch.setattr("quantize.formats.write.gif.BATCH_PIXELS", 1 << 16)
    monkeypatch.setattr("quantize.rate_distortion.deflate.MAX_CACHED_PIXELS", 0)
    monkeypatch.setattr("quantize.rate_distortion.frame_reference.MAX_CACHED_PIXELS", 0)
    monkeypatch.setattr("quantize.formats.write.png_search.MAX_SAMPLE_PIXELS", 1 << 16)
    measure_peak(8)  # loads the modules and kernels
    assert (
        measure_peak(120) - measure_peak(60) < 60 * 120 * 160 / 2
    )  # half a byte for each added pixel


def test_dominant_colors_are_the_same_in_several_passes(monkeypatch, reads):
    frames = [make_noise(seed) % 50 for seed in range(20)]
    indices = [(make_noise(20 + seed) % 37).astype(np.uint8) for seed in range(20)]
    expected = usage.find_dominant_colors(frames, indices, 37)
    stored = spool.store_arrays(frames, max_memory_bytes=0, reports_progress=True)
    assert np.array_equal(usage.find_dominant_colors(stored, indices, 37), expected)
    assert len(reads) == 20
    monkeypatch.setattr(usage, "MAX_SINGLE_PASS_PAIRS", 100)
    assert np.array_equal(usage.find_dominant_colors(stored, indices, 37), expected)
    assert len(reads) > 100


def test_truncated_file_raises_an_error(file):
    frames = spool.store_arrays([make_noise(0)], max_memory_bytes=0)
    file.truncate(100)
    with pytest.raises(QuantizeError, match="truncated"):
        frames[0]


def test_frames_are_read_without_preadv(monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    assert np.array_equal(
        spool.store_arrays(map(make_noise, range(3)), max_memory_bytes=0)[1], make_noise(1)
    )


FORKED_READERS = """
import os
import numpy as np
from quantize.core import spool

expected = np.random.default_rng(0).integers(0, 2**32, (50, 64, 64), np.uint32)
frames = spool.store_arrays(expected, max_memory_bytes=0)
for _ in range(4):
    if not os.fork():
        is_equal = (np.array_equal(frames[n % 50], expected[n % 50]) for n in range(10_000))
        os._exit(not all(is_equal))
print([os.wait()[1] for _ in range(4)])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_readers_get_the_stored_frames(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # a fork warns if there are other threads
    output = subprocess.check_output([sys.executable, "-c", FORKED_READERS], text=True)
    assert output.strip() == "[0, 0, 0, 0]"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("max_memory_bytes", [0, 1 << 30])
@pytest.mark.parametrize(
    "options", [{"k": 4}, {"k": 4, "dither": "bayer"}, {}, {"quality": 70, "format": "png"}]
)
def test_copied_result_equals_the_original(monkeypatch, clone, max_memory_bytes, options):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", max_memory_bytes)
    result = quantize((make_plot(index, 30, 40) for index in range(8)), fps=10, **options)
    copied = clone(clone(result))
    expected = result.encode(), result.encode("webp"), result.report, result.indices.tolist()
    del result
    assert (
        copied.encode(),
        copied.encode("webp"),
        copied.report,
        copied.indices.tolist(),
    ) == expected


def test_unpickled_frames_share_one_new_file(monkeypatch):
    pickled = pickle.dumps(spool.store_arrays(map(make_noise, range(5)), max_memory_bytes=0))
    files = [spool.open_temporary_file()]
    monkeypatch.setattr(spool, "open_temporary_file", files.pop)
    frames = pickle.loads(pickled)
    assert not files
    assert np.array_equal(frames, [*map(make_noise, range(5))])
