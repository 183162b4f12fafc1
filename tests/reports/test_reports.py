"""Comparisons and the HTML report."""

import base64
import csv
import html
import http.server
import io
import json
import os
import re
import threading
import urllib.parse
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from coloraide import Color
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from quantize.core.text import format_bytes, format_count
from quantize.measure.similarity import compute_ciede2000
from quantize.reports.html import batch, playback, single
from quantize.reports.html.components import format_percent
from quantize.reports.html.markup import render_html
from scripts import paintings
from tests.files import make_gif, make_gif_image
from tests.images import (
    SWAPPED_PRIMARIES_ICC,
    compute_squared_errors,
    get_colors,
    make_photo,
    make_sprite,
    open_image,
    read_frames,
    save_image,
    to_rgba,
)


def compute_ssim(first, second):
    """Mean SSIM (Wang et al., 2004) over 7 x 7 windows and channels, with sample covariances."""
    x, y = (
        sliding_window_view(image.astype(float), (7, 7), (0, 1)).reshape(-1, 49)
        for image in (first, second)
    )
    mean_x, mean_y = x.mean(axis=1), y.mean(axis=1)
    covariance = ((x - mean_x[:, None]) * (y - mean_y[:, None])).sum(axis=1) / 48
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    luminance = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    structure = (2 * covariance + c2) / (x.var(axis=1, ddof=1) + y.var(axis=1, ddof=1) + c2)
    return (luminance * structure).mean()


def compute_reference_ciede2000(space, first, second):
    """ColorAide's CIEDE2000 for each pair of colors in `space`."""
    pairs = zip(first.reshape(-1, 3).tolist(), second.reshape(-1, 3).tolist(), strict=True)
    return np.array([Color(space, a).delta_e(Color(space, b), method="2000") for a, b in pairs])


@pytest.mark.parametrize("other", [make_photo(5), to_rgba(make_photo())[..., :3] & 0xE0])
def test_compare_agrees_with_independent_metrics(cli, other):
    report = cli(f"compare in.png {save_image('other.png', other)} --json").report
    differences = compute_reference_ciede2000("srgb", make_photo() / 255, other / 255)
    assert report["ssim"] == pytest.approx(compute_ssim(make_photo(), other))
    assert report["ciede2000"]["mean"] == pytest.approx(differences.mean(), abs=0.01)
    assert report["ciede2000"]["p99"] == pytest.approx(np.percentile(differences, 99), rel=0.01)


def test_ciede2000_matches_reference_for_all_hues():
    first, second = np.random.default_rng(0).uniform([0, -100, -100], 100, (2, 2000, 3))
    assert np.allclose(
        compute_ciede2000(first.T, second.T), compute_reference_ciede2000("lab-d65", first, second)
    )


@pytest.mark.parametrize("settings", [{}, {"icc_profile": SWAPPED_PRIMARIES_ICC}])
def test_compare_matches_reported_distortion(cli, settings):
    report = cli(f"{save_image('sprite.png', make_sprite(), **settings)} -o out.png --json").report
    assert cli("compare sprite.png out.png --json").report["distortion"] == pytest.approx(
        report["distortion"]
    )


def test_compare_handles_identical_tiny_and_mismatched_images(cli):
    tiny = save_image("tiny.png", make_photo(0, 3, 3))
    report = cli(f"compare {tiny} {tiny} --json").report
    assert (report["distortion"]["psnr"], report["ssim"], report["ciede2000"]["p99"]) == (
        None,
        None,
        0,
    )
    assert "3x3 where the original is 64x48" in cli(f"compare in.png {tiny}", code=1).stderr


def test_renderer_escapes_values_in_text_attributes_and_lists():
    value = "<a href='x'>\"&\x1b"
    expected = "&lt;a href=&#x27;x&#x27;&gt;&quot;&amp;\\x1b"
    rendered = render_html(t'<p title="{value}">{value}{[value]}</p>')
    assert rendered == f'<p title="{expected}">{expected}{expected}</p>'


def test_renderer_embeds_nested_templates_and_applies_format_specs():
    items = [t"<li>{value}</li>" for value in ("<", "&amp;")]
    rendered = render_html(t"<ul>{items}</ul>{t'<b>{0.5:.0%}</b>'}{'<'!r}")
    assert rendered == "<ul><li>&lt;</li><li>&amp;amp;</li></ul><b>50%</b>&#x27;&lt;&#x27;"


def strip_tags(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def list_row_names(page):
    return [strip_tags(name) for name in re.findall('<th scope="row">(.*?)(?:<br>|</th>)', page)]


def test_batch_page_escapes_names_and_starts_with_failures(cli):
    save_image("set/<img src=x onerror=alert(1)>.png", np.uint8([[0]]))
    save_image("set/rough.png", make_photo())
    Path("set/zero.png").touch()
    cli("set -o out --report r.html", code=1)
    page = Path("r.html").read_text()
    assert "<img src=x" not in page
    assert page.index("zero.png") < page.index("<form") < page.index("<img")
    assert list_row_names(page) == ["zero.png", "rough.png", "<img src=x onerror=alert(1)>.png"]


@pytest.mark.parametrize(
    "image", [make_photo(), make_sprite(), np.zeros((1, 1, 4), np.uint8), np.uint8([[7]])]
)
def test_page_is_self_contained(cli, image):
    report = cli(f"{save_image('p.png', image)} -o out.png --report r.html --json").report
    page = Path("r.html").read_text()
    assert page.count("src=") == page.count('src="data:image/webp') == 4
    assert all(f'data-copy="{entry["hex"]}"' in page for entry in report["palette"])


def test_batch_page_shows_savings_and_crops_of_lowest_scores(cli):
    for seed in range(7):
        save_image(f"set/{seed}.png", make_photo(seed))
    cli("set -o out --quality 60 --report r.html --report r.json")
    records = json.loads(Path("r.json").read_text())
    records.sort(key=lambda record: record["ssimulacra2"])
    saved = sum(record["bytes"]["input"] - record["bytes"]["output"] for record in records)
    head, _, table = Path("r.html").read_text().partition("<table")
    assert f"<h1>Saved {format_bytes(saved)} (" in head
    names = [strip_tags(name) for name in re.findall("<b>(.*?)</b>", head)]
    assert names == [record["input"].removeprefix("set/") for record in records[:5]]
    scores = [f"{record['ssimulacra2']:.1f}" for record in records]
    assert re.findall(r"SSIMULACRA2 ([\d.]+)", table) == scores


def test_rows_beyond_size_limit_have_no_images(cli, monkeypatch):
    monkeypatch.setattr(batch, "MAX_ILLUSTRATED_BYTES", 1200)
    Path("palette.gpl").write_text("GIMP Palette\n0 0 0 <u>Soot\n255 255 255 Snow\n")
    for name in "abc":
        save_image(f"set/{name}.png", np.uint8([[0, 0, 255]]))
    cli("set -o out --use-palette palette.gpl --report r.html")
    page = Path("r.html").read_text()
    assert (page.count('<th scope="row">'), page.count("<img")) == (3, 1)
    assert page.count("#000000 &lt;u&gt;Soot (2 pixels)") == 2


@pytest.mark.parametrize("left", [0, 1500, 2936])
def test_crop_of_large_image_contains_its_error(cli, left):
    pixels = np.zeros((48, 3000, 3), np.uint8)
    pixels[:, left : left + 64] = make_photo()
    save_image("set/wide.png", pixels)
    cli("set -o out --use-palette black,white --report r.html")
    page = Path("r.html").read_text()
    start = int(re.search(r"from x = (\d+), y = 0", page)[1])
    original = to_rgba(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1])))
    assert np.array_equal(original[..., :3], pixels[:, start : start + 1024])
    assert original[..., :3].sum() > 0.9 * pixels.sum()  # the error is only sampled


def test_svg_palette_has_escaped_names_and_pixel_counts(cli):
    names = ["</text><a>&", "Crème\x1b\uffff"]
    colors = [
        {"hex": code, "name": name} for code, name in zip(("#000", "#fff"), names, strict=True)
    ]
    Path("palette.json").write_text(json.dumps(colors))
    save_image("art.png", np.uint8([[0, 0, 255]]))
    cli("art.png -o out.png --use-palette palette.json --save-palette s.svg")
    labels = ElementTree.parse("s.svg").iterfind("{*}text")
    assert [label.text for label in labels] == [
        *("</text><a>&", "#000000", "2 pixels, 66.7%"),
        *("Crème\\x1b\ufffd", "#ffffff", "1 pixel, 33.3%"),
    ]


@pytest.fixture
def mock_commons():
    """A local mock of Wikimedia Commons that serves an error page for NGC 4414."""
    requests, jpeg = [], Path(save_image("served.jpg", make_photo())).read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<html>Sorry" if "NGC" in self.path else jpeg)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/", requests
        server.shutdown()


def test_paintings_are_downloaded_once_and_failure_names_the_path(mock_commons, monkeypatch):
    base_url, requests = mock_commons
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"as art/ngc4414\.jpg"):
            paintings.download_paintings(Path("art"), base_url)
    assert [open_image(path).size for path in Path("art").iterdir()] == [(64, 48)] * 2
    assert len(requests) == 4
    assert all(path.endswith("?width=1280") and "quantize" in agent for path, agent in requests)


@pytest.mark.parametrize("format", ["gif", "webp"])
@pytest.mark.parametrize("indices", [(0, 0, 1, 1, 2), (1, 1, 1)])
def test_compare_aligns_merged_frames_by_time(cli, indices, format):
    Path("a.gif").write_bytes(
        make_gif(1, 1, *(make_gif_image([[index]], delay=0) for index in indices))
    )
    cli(f"a.gif -o b.{format}")
    assert cli(f"compare a.gif b.{format} --json").report["distortion"]["sse"] == 0


def test_cost_chart_is_normalized_by_sampled_pixels(cli):
    mse = cli("in.png --sample 10% --k 4 --report r.html --json").report["distortion"]["mse"]
    chart = Path("r.html").read_text().partition("Cost by iteration")[2]
    ticks = [
        float(tick.replace(",", "")) for tick in re.findall(r"anchor: end[^>]*>([\d,.]+)<", chart)
    ]
    assert mse / 2 < min(ticks) <= max(ticks) < 2 * mse


def test_thumbnail_of_dithered_image_preserves_mean_level(cli):
    save_image("set/gray.png", np.full((480, 640), 100, np.uint8))
    cli("set -o out --use-palette black,white --dither bayer --report r.html")
    (encoded,) = re.findall(r"base64,([^\"]+)", Path("r.html").read_text().partition("<table")[2])
    mean_level = to_rgba("out/gray.png")[..., 0].mean()
    assert np.abs(to_rgba(io.BytesIO(base64.b64decode(encoded)))[..., 0] - mean_level).mean() < 8


@pytest.mark.parametrize("arguments", ["in.png --k 1", "plain.png"])
def test_sweep_of_one_point_is_plotted(cli, arguments):
    save_image("plain.png", np.zeros((4, 4), np.uint8))
    cli(f"sweep {arguments} -o s.png")
    assert len(get_colors(to_rgba("s.png"))) > 2


@pytest.mark.parametrize("options", ["", "--shared-palette", "--quality 30"])
@pytest.mark.parametrize("names", ["a", "abc"])
def test_totals_are_per_k(cli, names, options):
    for seed, name in enumerate(names):
        save_image(f"set/{name}.png", make_photo(seed) & 0x80)  # at most 8 colors
    Path("set/aa.png").touch()
    run = cli(f"set -o out --k 2,16,32 {options} --report r.html --report r.json", code=1)
    records = [
        record for record in json.loads(Path("r.json").read_text()) if record["status"] == "ok"
    ]
    page = html.unescape(Path("r.html").read_text())
    assert f"{len(records)} results done, 1 failed\n" in run.stdout
    assert "<h1>Totals by K</h1>" in page
    for index, k in enumerate((2, 16, 32)):
        group = records[index::3]
        before, after = (
            sum(record["bytes"][key] for record in group) for key in ("input", "output")
        )
        mse = np.mean([record["distortion"]["mse"] for record in group])
        expected = (
            f"K = {k}: {format_count(len(names), 'file')}; {format_bytes(before)} -> {format_bytes(after)} "
            f"({after / before - 1:+.0%}); MSE {mse:,.1f}"
        )
        assert expected in run.stdout
        assert expected in page
        assert f"a.png, K = {k}" in list_row_names(page)


def test_palette_csv_has_a_k_column(cli):
    cli("palette in.png --k 2,3 --report r.csv")
    rows = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert [f"{row['k']}:{row['rank']}" for row in rows] == ["2:1", "2:2", "3:1", "3:2", "3:3"]


def decode_embedded_images(path):
    encoded = re.findall(r'base64,([^"]+)', Path(path).read_text())
    return [to_rgba(io.BytesIO(base64.b64decode(data))) for data in encoded]


def test_page_shows_the_input_before_the_gif_alpha_threshold(cli):
    pixels = np.full((8, 8, 4), 255, np.uint8)
    pixels[:, :2, 3] = 100, 200
    save_image("set/soft.png", pixels)
    cli("set/soft.png -o o.gif --report single.html")
    cli("set -o out --format gif --report batch.html")
    original, _, error_map, *_ = decode_embedded_images("single.html")
    assert np.array_equal(original, pixels)
    assert np.array_equal(decode_embedded_images("batch.html")[0], pixels)
    assert error_map[0, 0, :3].sum() > error_map[0, 1, :3].sum() > error_map[0, 2, :3].sum()


def make_noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def save_animation(path, frames, durations=40):
    """Save `frames` as an APNG. Pillow merges a frame that equals its predecessor."""
    first, *others = map(Image.fromarray, frames)
    Path(path).parent.mkdir(exist_ok=True)
    first.save(path, save_all=True, append_images=others, duration=durations, compress_level=1)
    return path


def decode_crop(path):
    """Return the pixels of the original and the result in the page's crop, and its region."""
    section = Path(path).read_text().partition('<div class="crop">')[2]
    original, result = (
        to_rgba(io.BytesIO(base64.b64decode(data)))
        for data in re.findall(r'base64,([^"]+)', section)[:2]
    )
    offset = re.search(r"from x = (\d+), y = (\d+)", section)
    left, top = map(int, offset.groups()) if offset else (0, 0)
    return original, result, np.s_[top : top + len(result), left : left + result.shape[1]]


@pytest.mark.parametrize(("channel_count", "k"), [(3, 256), (4, 4096)])
def test_page_of_noise_is_under_2_mb_with_an_exact_crop(cli, channel_count, k):
    save_image("noise.png", make_noise(640, 700, channel_count), compress_level=1)
    cli(f"noise.png --k {k} --effort fast -o out.png --report r.html")
    assert Path("r.html").stat().st_size < 2_000_000
    assert "This is a preview, reduced to" in Path("r.html").read_text()
    original, result, region = decode_crop("r.html")
    assert min(result.shape[:2]) >= 128
    assert np.array_equal(original, to_rgba("noise.png")[region])
    assert np.array_equal(result, to_rgba("out.png")[region])


def test_page_of_one_input_at_several_k_is_under_2_mb(cli):
    save_image("noise.png", make_noise(400, 500, 3), compress_level=1)
    cli("noise.png --k 2,8,64 --effort fast -o out/ --report r.html")
    page = Path("r.html").read_text()
    assert len(page.encode()) < 2_000_000
    left, top = map(int, re.search(r"from x = (\d+), y = (\d+)", page).groups())
    crop = decode_embedded_images("r.html")[0]
    assert np.array_equal(crop, to_rgba("noise.png")[top:, left:][: len(crop), : crop.shape[1]])


def test_swatches_come_first_only_on_a_palette_page(cli):
    cli("palette in.png --k 40 --report palette.html")
    cli("in.png -o out.png --report image.html")
    palette_page, image_page = (Path(f"{name}.html").read_text() for name in ("palette", "image"))
    assert palette_page.index("data-copy=") < palette_page.index("<dl>")
    assert "<details>" not in palette_page
    assert image_page.index('alt="Result"') < image_page.index("data-copy=")


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(0, "0.0%"), (1e-9, "<0.1%"), (0.001, "0.1%"), (0.9999, ">99.9%"), (1, "100.0%")],
)
def test_percentage_is_0_or_100_only_if_exact(fraction, expected):
    assert format_percent(fraction) == expected


def test_page_shows_a_tiny_fraction_and_explains_each_metric(cli):
    pixels = np.zeros((64, 64), np.uint8)
    pixels[0, 0] = 255
    cli(f"{save_image('dot.png', pixels)} --web -o out.png --report r.html")
    page = Path("r.html").read_text()
    assert "<code>#ffffff</code><small>&lt;0.1%</small>" in page
    explained = re.findall('<dt>([^<]+)</dt><dd>[^<]+</dd><dd class="muted">[^<]+', page)
    assert explained == ["SSIMULACRA2", "PSNR", "MSE", "Largest error"]


@pytest.mark.parametrize(("format", "expected"), [("gif", 2), ("webp", 2), ("png", 4)])
def test_page_gives_the_duration_and_the_frame_count_of_the_file(cli, format, expected):
    frames = [np.full((8, 8), level, np.uint8) for level in (0, 1, 2, 255)]
    save_animation("clip.png", frames, [100, 200, 300, 650])
    cli(f"clip.png --use-palette black,white -o out.{format} --report r.html")
    assert open_image(f"out.{format}").n_frames == expected
    assert f"<dd>1.25 s, {expected} frames</dd>" in Path("r.html").read_text()


def get_player_data(page, name):
    return [float(value) for value in re.search(f'data-{name}="([^"]*)"', page)[1].split()]


@pytest.mark.parametrize("worst_index", [37, 38])
def test_preview_of_long_animation_includes_the_worst_frame(cli, monkeypatch, worst_index):
    monkeypatch.setattr(single, "MAX_BODY_BYTES", 0)
    frames = make_noise(60, 72, 96, 3) // 2
    frames[worst_index] *= 2
    durations = [40] * 10 + [3000] + [40] * 49
    cli(f"{save_animation('clip.png', frames, durations)} --k 16 -o out.gif --report r.html")
    page = Path("r.html").read_text()
    viewer = re.search("(?s)</form>(.*?)</section>", page)[1]
    assert len(viewer.encode()) <= single.MIN_VIEWER_BYTES
    indices = [*map(int, get_player_data(page, "frame-indices"))]
    assert f"only {len(indices)} of the original's 60 frames" in html.unescape(page)
    assert {0, 10} <= set(indices)  # frame 10 is displayed for half of the duration
    assert get_player_data(page, "start-times") == [sum(durations[:index]) for index in indices]

    written = [pixels for pixels, _ in read_frames("out.gif")]
    errors = [
        compute_squared_errors(to_rgba(frame), pixels).sum()
        for frame, pixels in zip(frames, written, strict=True)
    ]
    assert indices[int(*get_player_data(page, "worst-step"))] == np.argmax(errors) == worst_index
    original, result, region = decode_crop("r.html")
    assert np.array_equal(original[..., :3], frames[worst_index][region])
    assert np.array_equal(result, written[worst_index][region])


def test_player_is_reduced_to_its_pixel_limit(cli, monkeypatch):
    monkeypatch.setattr(playback, "MAX_PATCH_PIXELS", 600_000)
    frames = [np.full((300, 400), level, np.uint8) for level in (0, 100, 200)]
    cli(f"{save_animation('clip.png', frames)} -o out.gif --report r.html")
    size = re.search(r"every frame, reduced to (\d+) . (\d+) pixels", Path("r.html").read_text())
    assert 500_000 < 2 * 3 * int(size[1]) * int(size[2]) <= 600_000


def test_batch_page_shows_the_worst_frame_of_an_animation(cli):
    frames = [np.zeros((48, 64, 3), np.uint8), make_photo() // 4, make_photo()]
    save_animation("set/clip.png", frames)
    cli("set -o out --k 4 --report r.html")
    original, _, thumbnail = decode_embedded_images("r.html")
    assert np.array_equal(original[..., :3], frames[2])
    assert np.array_equal(thumbnail, read_frames("out/clip.png")[1][0])


def test_page_of_a_tiff_shows_its_worst_page(cli):
    second_page = Image.fromarray(make_photo(0, 30, 20))
    Image.new("RGB", (9, 9)).save("pages.tiff", save_all=True, append_images=[second_page])
    cli("pages.tiff --k 4 -o out.tiff --report r.html")
    assert "The worst page by MSE: 2 of" in Path("r.html").read_text()
    assert np.array_equal(decode_embedded_images("r.html")[0], to_rgba(second_page))


SPECIAL_NAMES = [
    *("a b.png", "a#b.png", "a?b.png", "100%25.png", "'a\"&amp;.png", "a\\b.png"),
    *("写真.png", "\udcff.png", "javascript:x.png"),
]


@pytest.mark.parametrize("report_path", ["set/r.html", "r.html", "reports/a/r.html"])
def test_batch_rows_have_relative_links_to_input_and_output(cli, report_path):
    for name in SPECIAL_NAMES:
        save_image(f"set/{name}", np.uint8([[0]]))
    Path("set/empty.png").touch()
    cli(f"{os.path.abspath('set')} -o out --report {report_path}", code=1)
    urls = re.findall('<a href="([^"]*)"', Path(report_path).read_text())
    assert all(re.fullmatch(r"[\w.%][\w.%/]*", url, re.ASCII) for url in urls)
    targets = [
        Path(report_path).parent / os.fsdecode(urllib.parse.unquote_to_bytes(url)) for url in urls
    ]
    expected = [*Path("set").glob("*.png"), *Path("out").iterdir()]
    assert sorted(map(Path.resolve, targets)) == sorted(map(Path.resolve, expected))


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["a&/b/c/x.png", "a&/b/cd/x2.png"], ["c/x.png", "cd/x2.png"]),
        (["a/a/x.png", "a/y.png"], ["a/x.png", "y.png"]),
        (["a/x.png", "b/a/y.png"], ["a/x.png", "b/a/y.png"]),
    ],
)
def test_row_names_omit_only_the_shared_directories(cli, paths, expected):
    for path in paths:
        save_image(path, np.uint8([[0]]))
    cli("palette --report r.html", *paths)
    assert list_row_names(Path("r.html").read_text()) == expected
