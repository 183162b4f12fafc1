"""The HTML report in headless Chromium. Screenshots go to build/screenshots."""

import base64
import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pypdf
import pytest

from quantize.reports.html import single
from tests.images import ROOT, SAMPLES, make_photo, make_sprite, read_frames, save_image, to_rgba
from tests.reports.test_reports import SPECIAL_NAMES, make_noise, save_animation

pytestmark = pytest.mark.browser
MARKUP_NAME = "<img src=x onerror=alert(1)> & a rather long name, to see that it wraps.png"
LOCAL_SCHEMES = ("data:", "file:")
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)


def open_report(browser, has_fake_clock=False, **settings):
    """Return the page of r.html, and a list that collects its errors, dialogs and requests."""
    page, errors = browser.new_page(**settings), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.on(
        "request", lambda request: request.url.startswith(LOCAL_SCHEMES) or errors.append(request)
    )
    if has_fake_clock:
        page.clock.install(time=0)
        page.clock.pause_at(1000)
    page.goto(Path("r.html").resolve().as_uri())
    return page, errors


@pytest.mark.parametrize("kind", ["single", "animation", "batch"])
def test_page_fits_viewport_width(cli, browser, kind):
    shutil.copytree(SAMPLES, "set")
    os.rename("set/coffee.png", f"set/{MARKUP_NAME}")
    save_image("set/sprite.png", make_sprite())
    Path("set/empty.png").touch()
    if kind == "animation":
        save_animation(f"set/{MARKUP_NAME}", [make_photo(0), make_photo(1)])
    inputs = "set" if kind == "batch" else f"set/{MARKUP_NAME}"
    cli("-o out/ --report r.html", inputs, code=int(kind == "batch"))
    page, errors = open_report(browser)
    assert MARKUP_NAME in page.inner_text("main")
    for width in (1100, 768, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            path = ROOT / "build" / "screenshots" / f"{kind}-{scheme}-{width}.png"
            page.screenshot(path=path, full_page=True)
    assert errors == []


def test_slider_and_copy_button_work_by_keyboard(cli, browser):
    first_code = cli("in.png -o out.png --report r.html --json").report["palette"][0]["hex"]
    page, errors = open_report(browser, permissions=["clipboard-read", "clipboard-write"])
    for key in ("Tab", "Tab", "Tab", "ArrowRight", "Tab", "Enter"):
        page.keyboard.press(key)
    page.get_by_text(f"Copied {first_code}").wait_for()
    assert "51%" in page.get_attribute(".slider", "style")
    assert page.evaluate("navigator.clipboard.readText()") == first_code
    assert errors == []


def capture_pixels(element):
    return to_rgba(io.BytesIO(element.screenshot()))


@pytest.mark.parametrize("inputs", ["set/a.png", "set"])
@pytest.mark.parametrize(("zoom", "factor"), [("1:1", 1), ("2:1", 2)])
def test_zoomed_pair_shows_exact_pixels(cli, browser, inputs, zoom, factor):
    save_image("set/a.png", make_photo())
    cli(f"{inputs} -o out/ --k 4 --report r.html")
    page, errors = open_report(browser)
    page.get_by_label(zoom).check()
    (result,) = Path("out").iterdir()
    for side, path in ((".original", "set/a.png"), (".result", result)):
        expected = to_rgba(path).repeat(factor, axis=0).repeat(factor, axis=1)
        actual, (height, width) = capture_pixels(page.locator(f"{side} img")), expected.shape[:2]
        # A screenshot gains a row or column where its element starts between two pixels.
        assert any(
            np.array_equal(actual[top : top + height, left : left + width], expected)
            for top in (0, 1)
            for left in (0, 1)
        )
    assert errors == []


def test_large_image_is_cropped_at_full_size_and_panes_scroll_together(cli, browser):
    cli(f"{save_image('wide.png', make_photo(0, 20, 17_000))} --k 4 -o out.png --report r.html")
    page, errors = open_report(browser)
    page.get_by_label("1:1").check()
    assert "of 17000 \u00d7 20 pixels" in page.inner_text("main")
    assert page.locator(".result img:visible").bounding_box()["width"] == 800
    for scrolled_pane, synced_pane, left in (
        (".original", ".result", 100),
        (".result", ".original", 250),
    ):
        page.locator(f".crop {scrolled_pane} .pane").evaluate(f"pane => pane.scrollTo({left}, 0)")
        page.wait_for_function(
            f"() => document.querySelector('.crop {synced_pane} .pane').scrollLeft == {left}"
        )
    assert errors == []


@pytest.mark.parametrize(
    ("backdrop", "grays"), [("Black", {0}), ("White", {255}), ("Checks", {0xBB, 0xEE})]
)
def test_backdrop_is_visible_through_transparent_pixels(cli, browser, backdrop, grays):
    cli(
        f"{save_image('transparent.png', np.zeros((40, 40, 4), np.uint8))} -o out.png --report r.html"
    )
    page, _ = open_report(browser)
    page.get_by_label("1:1").check()
    page.get_by_label(backdrop).check()
    assert set(capture_pixels(page.locator(".result img"))[2:-2, 2:-2, :3].flat) == grays


def test_filter_shows_only_files_that_grew(cli, browser):
    save_image("set/shrinks.png", make_photo())
    save_image("set/grows.jpg", make_photo(0, 200, 200), quality=5)
    cli("set -o out --k 200 --dither floyd-steinberg --report r.html")
    page, _ = open_report(browser)
    assert "1 file grew" in page.inner_text("main")
    page.get_by_label("Show no others").check()
    assert page.locator("tbody .path:visible").all_inner_texts() == ["grows.jpg"]


def test_batch_palettes_show_color_codes(cli, browser):
    save_image("set/a.png", np.uint8([[[255, 0, 0], [0, 0, 255]]]))
    save_image("set/b.png", np.uint8([[[0, 255, 0]]]))
    cli("palette set --report r.html")
    page, _ = open_report(browser)
    codes = page.locator("code:visible").all_inner_texts()
    assert sorted(codes) == ["#0000ff", "#00ff00", "#ff0000"]


def test_long_palette_is_collapsed_on_screen_and_printed_in_color(cli, browser):
    report = cli("in.png --k 40 -o out.png --report r.html --json").report
    codes = [entry["hex"] for entry in report["palette"]]
    page, _ = open_report(browser, color_scheme="dark")
    assert page.locator("code:visible").count() == 0

    pdf_pages = pypdf.PdfReader(io.BytesIO(page.pdf(print_background=False))).pages
    assert all(code in "".join(pdf_page.extract_text() for pdf_page in pdf_pages) for code in codes)
    fills = {
        "#" + bytes(round(255 * value) for value in values).hex()
        for pdf_page in pdf_pages
        for values, operator in pdf_page.get_contents().operations
        if operator == b"rg"
    }
    assert fills >= {*codes, "#1f2328"}  # the light theme's text color

    assert page.locator("code:visible").count() == 0
    page.get_by_text("40 colors").click()
    assert page.locator("code:visible").all_inner_texts() == codes


def test_palette_names_are_rendered_as_text(cli, browser):
    Path("threads.gpl").write_text(f"GIMP Palette\n0 0 0 {MARKUP_NAME}\n255 255 255 Snow\n")
    save_image("art.png", np.uint8([[0, 0, 255]]))
    cli("art.png --use-palette threads.gpl -o out.png --report r.html")
    page, errors = open_report(browser)
    assert [item.split("\n") for item in page.locator(".palette li").all_inner_texts()] == [
        [MARKUP_NAME, "#000000", "2 pixels, 66.7%"],
        ["Snow", "#ffffff", "1 pixel, 33.3%"],
    ]
    assert errors == []


def capture_canvases(page):
    """Return the pixels of the player's original and result."""
    uris = page.locator("canvas").evaluate_all("all => all.map(canvas => canvas.toDataURL())")
    return [to_rgba(io.BytesIO(base64.b64decode(uri.partition(",")[2]))) for uri in uris]


def get_frame_index(page):
    return int(re.search(r"frame (\d+)", page.inner_text(".position"))[1]) - 1


def make_moving_square(has_background):
    """Return five frames. The fourth has the most error, and the first is empty or black."""
    frames = np.zeros((5, 48, 64, 4), np.uint8)
    if has_background:
        frames[0, ..., 3], frames[1:] = 255, to_rgba(make_photo() // 8)
    for index, side in enumerate((0, 8, 8, 30, 8)):
        frames[index, 5 : 5 + side, 8 * index : 8 * index + side] = 255
        frames[index, 5 : 5 + side, 8 * index : 8 * index + side, :3] = make_noise(side, side, 3)
    return frames


@pytest.mark.parametrize("has_background", [True, False])
def test_frame_control_shows_exact_frames_in_any_order(cli, browser, has_background):
    frames = make_moving_square(has_background)
    cli(f"{save_animation('clip.png', frames)} --k 8 -o out.png --report r.html")
    page, errors = open_report(browser, has_fake_clock=True)
    written = read_frames("out.png")
    for key, index in [
        *(("ArrowRight", 1), ("ArrowRight", 2), ("End", 4)),
        *(("ArrowLeft", 3), ("ArrowLeft", 2), ("Home", 0)),
    ]:
        page.get_by_role("slider", name="Frame").press(key)
        page.clock.run_for(100)
        assert get_frame_index(page) == index
        assert np.array_equal(capture_canvases(page), [frames[index], written[index][0]])
    page.get_by_role("button", name="Worst frame").press("Enter")
    assert np.array_equal(capture_canvases(page), [frames[3], written[3][0]])
    assert errors == []


def test_player_follows_frame_durations_and_pauses(cli, browser):
    frames = make_moving_square(True)
    save_animation("clip.png", frames, [200, 1000, 200, 400, 200])
    cli("clip.png --k 8 -o out.gif --report r.html")
    page, errors = open_report(browser, has_fake_clock=True)
    written = read_frames("out.gif")
    for elapsed_ms, index in [(100, 0), (200, 1), (800, 1), (200, 2), (600, 4), (200, 0), (200, 1)]:
        page.clock.run_for(elapsed_ms)
        assert np.array_equal(capture_canvases(page), [frames[index], written[index][0]])
    page.get_by_role("button", name="Pause").press("Space")
    page.clock.run_for(1200)
    assert get_frame_index(page) == 1
    page.get_by_role("button", name="Play").press("Space")
    page.clock.run_for(1100)
    assert get_frame_index(page) == 2
    assert errors == []


def test_player_starts_paused_on_the_worst_frame_under_reduced_motion(cli, browser):
    cli(f"{save_animation('clip.png', make_moving_square(True))} -o out.gif --report r.html")
    page, _ = open_report(browser, has_fake_clock=True, reduced_motion="reduce")
    page.clock.run_for(100)
    assert get_frame_index(page) == 3
    assert page.inner_text("[name=play]") == "Play"


def test_result_stays_exact_when_only_the_original_must_be_compressed(cli, browser, monkeypatch):
    monkeypatch.setattr(single, "MAX_BODY_BYTES", 0)
    frames = [make_photo(seed, 72, 96) for seed in range(20)]
    cli(f"{save_animation('clip.png', frames)} --k 4 -o out.gif --report r.html")
    page, _ = open_report(browser, has_fake_clock=True)
    assert "The result is lossless; the original is compressed" in page.inner_text(".player")
    page.get_by_role("slider", name="Frame").press("End")
    original, result = capture_canvases(page)
    assert np.array_equal(result, read_frames("out.gif")[-1][0])
    assert 0 < np.abs(original[..., :3].astype(int) - frames[-1]).mean() < 6


def test_links_open_the_input_and_the_output(cli, browser):
    for width, name in enumerate(SPECIAL_NAMES, 1):
        save_image(f"set/{name}", np.zeros((1, width), np.uint8))
    cli("set -o out --report set/r.html")
    page, widths = browser.new_page(), []
    for index in range(2 * len(SPECIAL_NAMES)):
        page.goto(Path("set/r.html").resolve().as_uri())
        page.locator("tbody a").nth(index).click()
        page.wait_for_url("**/*.png")
        widths.append(page.evaluate("document.images[0].naturalWidth"))
    assert sorted(widths) == sorted(2 * [*range(1, len(SPECIAL_NAMES) + 1)])


@pytest.fixture
def batch_report(cli):
    """Write r.html for a batch whose page is several screens long, and return the file names."""
    names = [f"Screenshot_of_the_harbor_at_dawn_{index}_final.png" for index in range(9)]
    for index, name in enumerate(names):
        save_image(f"a/long/shared/prefix/{name}", make_photo(index, 400, 600), compress_level=1)
    cli("a -o out --k 2 --effort fast --report r.html")
    return names


# The point of the pane's image at the middle of the pane, as fractions, and that middle's y.
PANE_CENTER_SCRIPT = """pane => {
    const [box, image] = [pane, pane.firstChild].map(element => element.getBoundingClientRect());
    const [x, y] = [box.left + pane.clientWidth / 2, box.top + pane.clientHeight / 2];
    return [(x - image.left) / image.width, (y - image.top) / image.height, y / innerHeight];
}"""


def test_zoom_keeps_the_position_in_the_image_and_in_the_page(batch_report, browser):
    page, errors = open_report(browser, viewport={"width": 800, "height": 500})
    pane = page.locator(".result .pane").nth(3)

    def select_zoom(label):
        """Click without Playwright's own scrolling, and return the center of `pane`."""
        box = page.get_by_label(label).bounding_box()
        page.mouse.click(box["x"] + 5, box["y"] + 5)
        assert page.get_by_label(label).is_checked()
        return pane.evaluate(PANE_CENTER_SCRIPT)

    pane.evaluate("pane => pane.scrollIntoView({block: 'center'})")
    assert select_zoom("2:1") == pytest.approx([0.5, 0.5, 0.5], abs=0.02)
    pane.evaluate("pane => pane.scrollBy(150, 0)")
    expected = pane.evaluate(PANE_CENTER_SCRIPT)
    assert select_zoom("1:1") == pytest.approx(expected, abs=0.02)
    select_zoom("Fit")
    assert select_zoom("2:1") == pytest.approx(expected, abs=0.02)
    assert errors == []


def test_sticky_controls_do_not_cover_the_focus(batch_report, browser):
    page, _ = open_report(browser, viewport={"width": 360, "height": 500})
    bar_height = page.locator(".controls").bounding_box()["height"]
    links = page.locator("tbody a")
    links.nth(3).focus()
    links.nth(2).evaluate("link => scrollBy(0, link.getBoundingClientRect().top - 5)")
    page.keyboard.press("Shift+Tab")
    assert links.nth(2).evaluate("link => link === document.activeElement")
    assert links.nth(2).bounding_box()["y"] >= bar_height


def test_names_take_one_line_at_tablet_width(batch_report, browser):
    page, _ = open_report(browser, viewport={"width": 768, "height": 1024})
    names = page.locator("tbody .path")
    assert sorted(names.all_inner_texts()) == batch_report
    assert names.evaluate_all("all => all.map(name => name.getClientRects().length)") == [1] * 9
