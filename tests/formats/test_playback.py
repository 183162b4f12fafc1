"""Animations as Chromium decodes them."""

from pathlib import Path

import numpy as np
import pytest

from quantize import quantize
from tests.images import make_photo, read_frames, to_rgba
from tests.reports.test_browser import browser  # noqa: F401 (a fixture)

pytestmark = pytest.mark.browser
DECODE_SCRIPT = """async ([bytes, type]) => {
    const decoder = new ImageDecoder({data: new Uint8Array(bytes), type}), frames = [];
    await decoder.tracks.ready;
    await decoder.completed;
    for (let frameIndex = 0; frameIndex < decoder.tracks.selectedTrack.frameCount; frameIndex++) {
        const {image} = await decoder.decode({frameIndex});
        const size = [image.displayWidth, image.displayHeight];
        const context = new OffscreenCanvas(...size).getContext("2d");
        context.drawImage(image, 0, 0);
        frames.push([[...context.getImageData(0, 0, ...size).data], image.duration / 1000]);
        image.close();
    }
    return frames;
}"""


@pytest.mark.parametrize("fps", [7, 29.97, 60, 120])
@pytest.mark.parametrize("format", ["gif", "png", "webp"])
def test_chromium_decodes_the_source_duration_and_the_same_pixels(browser, tmp_path, format, fps):  # noqa: F811
    scenes = [to_rgba(make_photo(seed, 24, 60)) for seed in (1, 2)]
    frames = [scenes[index // 15][:, index : index + 30] for index in range(30)]
    path = Path(tmp_path, f"out.{format}")
    quantize(frames + frames[-1:] * 10, fps=fps, format=format).save(path)
    (tmp_path / "page.html").touch()
    page = browser.new_page()
    page.goto((tmp_path / "page.html").as_uri())
    decoded = page.evaluate(DECODE_SCRIPT, [[*path.read_bytes()], f"image/{format}"])
    assert sum(duration_ms for _, duration_ms in decoded) == pytest.approx(
        40_000 / fps, abs=min(1000 / fps, 10)
    )
    for (actual, _), (expected, _) in zip(decoded, read_frames(path), strict=True):
        assert np.array_equal(actual, expected.ravel())
