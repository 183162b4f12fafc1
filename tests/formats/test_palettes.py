"""Reading and writing palette files."""

import csv
import json
import struct
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from coloraide import Color
from PIL import Image

from quantize import UsageError, quantize
from quantize.color.cmyk import convert_cmyk_to_srgb
from quantize.core.rgba import format_hex, parse_color
from quantize.formats.palettes import read_palette
from tests.images import (
    SWAPPED_PRIMARIES_ICC,
    get_colors,
    make_photo,
    make_sprite,
    save_image,
    to_rgba,
)

DATA_FORMATS = ["gpl", "hex", "pal", "act", "ase", "css", "json"]
EXPECTED_CODES = ["#ff0000", "#0a141e", "#ffffff"]
RGB_BYTES = bytes([255, 0, 0, 10, 20, 30, 255, 255, 255])
TEXT_SAMPLES = {
    "gpl": "GIMP Palette\nName: Три 色\nColumns: 3\n# note\n255   0   0\tRød 7\n 10 20 30\n255 255 255 #fff\n",
    "pal": "JASC-PAL\n0100\n3\n255 0 0\n10 20 30\n255 255 255\n",
    "hex": "# my colors\n#Palette: x\nff0000\n#0a141e  night // dark\n// last\n#fff\n",
    "txt": "; paint.net Palette File\nFFFF0000\nFF0A141E ; night\nffffffff\n",
    "css": ":root {\n/* --old: #123; */ --größe: 4px; --weight: 400;\n--a: red;\n--b: rgb(10, 20, 30);\n--c: #fff }\n",
}
TEXT_TRANSFORMS = [
    lambda text: text,
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r").rstrip(),
    lambda text: "\n" + text.replace("\n", " \t\n\n"),
    lambda text: text.replace(" ", "\t").upper(),
    str.lower,
]


def read_codes(source):
    return [format_hex(color) for color in read_palette(source).colors]


def write_and_read_codes(name, data):
    Path(name).write_bytes(data)
    return read_codes(name)


def encode_riff(*chunks):
    body = b"PAL " + b"".join(
        struct.pack("<4sI", kind, len(data)) + data + bytes(len(data) % 2) for kind, data in chunks
    )
    return b"RIFF" + struct.pack("<I", len(body)) + body


def encode_aco(version, *swatches):
    """Return an .aco section. Each swatch is a color space and up to four values."""
    name = struct.pack(">I", 4) + "Rød\0".encode("utf-16-be") if version == 2 else b""
    records = (np.array([*swatch, 0, 0, 0][:5]).astype(">u2").tobytes() for swatch in swatches)
    return struct.pack(">2H", version, len(swatches)) + b"".join(
        record + name for record in records
    )


def encode_ase(model, *values):
    block = b"\0\1\0\0" + model + struct.pack(f">{len(values)}fH", *values, 2)
    return b"ASEF" + struct.pack(">2HIHI", 1, 0, 1, 1, len(block)) + block


def make_indexed_image(indices, table):
    image = Image.fromarray(np.uint8([indices]), "P")
    image.putpalette(table)
    return image


ACO_SWATCHES = [(0, 65535, 0, 0), (0, 2570, 5139, 7711), (0, 65535, 65535, 65535)]
RIFF_DATA_CHUNK = (b"data", b"\0\3\3\0" + bytes([255, 0, 0, 0, 10, 20, 30, 4, 255, 255, 255, 1]))


@pytest.mark.parametrize("format", [*DATA_FORMATS, "png", "svg"])
@pytest.mark.parametrize("k", [1, 7, 256])
def test_round_trip_reproduces_output(cli, format, k):
    cli(f"in.png --k {k} -o first.png --save-palette p.{format}")
    cli(f"in.png --use-palette p.{format} -o second.png")
    assert Path("first.png").read_bytes() == Path("second.png").read_bytes()


@pytest.mark.parametrize("format", ["hex", "css", "json"])
def test_alpha_survives_round_trip(format):
    result = quantize(make_sprite(), 9)
    result.save_palette(f"p.{format}")
    assert quantize(make_sprite(), use_palette=f"p.{format}").encode() == result.encode()


@pytest.mark.parametrize("transform", TEXT_TRANSFORMS)
@pytest.mark.parametrize("format", TEXT_SAMPLES)
def test_whitespace_case_and_line_endings_are_ignored(format, transform):
    Path(f"p.{format}").write_bytes(transform(TEXT_SAMPLES[format]).encode())
    assert read_codes(f"p.{format}") == EXPECTED_CODES


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("p.hex", b"#ff0000, #0a141e, #ffffff"),
        ("p.txt", b"255,0,0\n10 20 30\nwhite"),
        ("p.txt", b'"255","0","0"\n"10";"20";"30"\n"255","255","255","White"'),
        ("p.hex", b"; Paint.NET Palette File\nFFFF0000\nFF0A141E\nFFFFFFFF"),
        ("p.css", b"a{--a:red;--z:999999;--b:#0a141e!important;--n:fade;--c:/* x */#fff}"),
        ("p.css", b'a{--a:red;--s:"; --x: #123; /*";--b:#0a141e;--u:url(a;--y:#123;);--c:#fff}'),
        ("p.css", b"a{--a:RED;--s:#000 0 1px;--b:rgb(10.2 20 30);--h:0xabc;--c:hsl(9deg 0% 100%)}"),
        ("p.json", b'{"input": "a", "status": "failed"}\n{"palette": ["red", "#0a141e", "fff"]}'),
        ("p.json", b'["red", [10, 20, 30], {"hex": "#fff"}]'),
        ("p.json", b'{"name": "x", "author": "", "colors": ["ff0000", "0a141e", "ffffff"]}'),
        ("p.act", RGB_BYTES.ljust(768, b"\0") + b"\0\3\xff\xff"),
        ("p.pal", encode_riff(RIFF_DATA_CHUNK)),
        ("p.pal", encode_riff((b"note", b"odd"), RIFF_DATA_CHUNK, (b"note", b"more"))),
        ("p.pal", TEXT_SAMPLES["pal"].encode().ljust(768)),
        ("p.pal", TEXT_SAMPLES["gpl"].encode().ljust(768)),
        ("p.aco", encode_aco(1, *ACO_SWATCHES)),
        ("p.aco", encode_aco(2, *ACO_SWATCHES)),
        ("p.aco", encode_aco(1) + encode_aco(2, *ACO_SWATCHES)),
        ("P.ACO", encode_aco(1, *ACO_SWATCHES) + encode_aco(2, *ACO_SWATCHES)),
    ],
)
def test_format_variants_are_read(name, data):
    assert write_and_read_codes(name, data) == EXPECTED_CODES


@pytest.mark.parametrize("format", ["gpl", "pal", "act", "ase"])
def test_formats_without_alpha_store_the_rgb_of_a_translucent_color(format):
    quantize(np.uint8([[(16, 32, 48, 128)]])).save_palette(f"p.{format}")
    assert read_palette(f"p.{format}").colors == (0xFF302010,)


def test_ase_blocks_beyond_declared_count_are_read():
    assert write_and_read_codes("p.ase", encode_ase(b"Gray", 0) + encode_ase(b"Gray", 1)[12:]) == [
        "#000000",
        "#ffffff",
    ]


@pytest.mark.parametrize(("name", "size"), [("p.hex", 16_000_000), ("p.json", 500_000_001)])
def test_oversized_file_is_rejected_before_parsing(name, size):
    with open(name, "wb") as file:
        file.truncate(size)
    with pytest.raises(UsageError, match="MB, too large"):
        read_palette(name)


@pytest.mark.parametrize(
    ("name", "line"), [("p.hex", b"000000\n"), ("p.csv", b"a,#000000\n"), ("p.css", b"--a:red;")]
)
def test_parsing_stops_at_color_limit(name, line):
    assert len(write_and_read_codes(name, line * 4096)) == 4096
    for data in (line * 4097, line * 5000 + b'--a:#z;,"'):
        with pytest.raises(UsageError, match="over 4,096 colors"):
            write_and_read_codes(name, data)


def test_json_report_can_exceed_size_limit_of_other_formats():
    assert (
        write_and_read_codes(
            "p.json", json.dumps([{"palette": EXPECTED_CODES}]).encode().ljust(17_000_000)
        )
        == EXPECTED_CODES
    )


@pytest.mark.parametrize("format", ["hex", "json"])
def test_largest_palette_with_appended_transparent_entry_survives_round_trip(format):
    result = quantize(make_sprite(), use_palette=[f"#{index * 4000:06x}" for index in range(4096)])
    assert len(result.palette) == 4097
    result.save_palette(f"p.{format}")
    assert np.array_equal(
        quantize(make_sprite(), use_palette=f"p.{format}").palette, result.palette
    )


@pytest.mark.parametrize("text", ["hsl(0, 200%, 50%)", "rgb(256 0 0)", "rgba(0, 0, 0, 128)"])
def test_out_of_range_component_is_rejected(text):
    with pytest.raises(ValueError, match="out of range"):
        parse_color(text)


@pytest.mark.parametrize(
    "options",
    [
        {"use_palette": {"red": "#c72b3b"}},
        {"pin": {"red": "#c72b3b"}},
        {"use_palette": "255 128 100, red"},
    ],
)
def test_ambiguous_option_value_is_rejected(options):
    with pytest.raises(UsageError, match=r"must be|hex codes or levels"):
        quantize(make_photo(), **options)


def test_raw_table_has_8_bit_or_6_bit_levels():
    assert (
        write_and_read_codes("p.pal", RGB_BYTES.ljust(768, b"\0"))
        == EXPECTED_CODES + ["#000000"] * 253
    )
    assert write_and_read_codes("p.pal", b"\xf0\xe0\xd0" * 256) == ["#f0e0d0"] * 256
    assert write_and_read_codes("p.pal", bytes([63, 21, 0]) * 256) == ["#ff5500"] * 256


@pytest.mark.parametrize(
    ("name", "data", "code"),
    [
        ("p.aco", encode_aco(1, (1, 21845, 65535, 32896)), "#008000"),
        ("p.aco", encode_aco(1, (2, 0, 65535, 65535, 65535)), "#00aeef"),
        ("p.aco", encode_aco(1, (7, 10000, 0, 0)), "#ffffff"),
        ("p.aco", encode_aco(1, (7, 2957, 6829, -11203)), "#0000ff"),
        ("p.aco", encode_aco(1, (8, 2000)), "#cccccc"),
        ("p.ase", encode_ase(b"CMYK", 1, 0, 0, 0), "#00aeef"),
        ("p.ase", encode_ase(b"CMYK", 1, 0, 1, 0), "#00a650"),
        ("p.ase", encode_ase(b"LAB ", 1, 0, 0), "#ffffff"),
        ("p.ase", encode_ase(b"LAB ", 0, 0, 0), "#000000"),
        ("p.ase", encode_ase(b"Gray", 0.2), "#333333"),
    ],
)
def test_color_spaces_are_converted_to_srgb(name, data, code):
    assert write_and_read_codes(name, data) == [code]


def test_lab_swatch_matches_source_color():
    random = np.random.default_rng(0)
    for code in ["#020305", *(f"#{random.bytes(3).hex()}" for _ in range(50))]:
        lightness, a, b = Color(code).convert("lab").coords()
        assert write_and_read_codes("p.ase", encode_ase(b"LAB ", lightness / 100, a, b)) == [code]


def test_cmyk_conversion_matches_print():
    inks = np.array([[(0, 0, 0, 0), (0, 1, 1, 0)], [(0, 0.5, 0, 0), (1, 1, 1, 1)]])
    assert convert_cmyk_to_srgb(inks).tobytes().hex(" ", 3) == "ffffff ed1c24 f49ac1 000000"
    for ink in np.eye(4):
        ramp = convert_cmyk_to_srgb(np.linspace(0, 1, 101)[:, None] * ink).astype(int)
        assert (np.diff(ramp, axis=0) <= 0).all()


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("p.kpl", b"PK\3\4", "Krita"),
        ("p.ase", b"\x80\0\0\0\xe0\xa5".ljust(128, b"\0"), "Aseprite"),
        ("p.aseprite", b"\x80\0\0\0\xe0\xa5".ljust(128, b"\0"), "Aseprite"),
        ("p.ase", encode_ase(b"LAB ", float("nan"), 0, 0), "block 1"),
        ("p.aco", encode_aco(1, (0, 1, 2, 3), (3, 1, 2, 3)), "swatch 2 is in color space 3"),
        ("p.aco", encode_aco(1, *ACO_SWATCHES)[:-1], "swatch 3 of 3"),
        (
            "p.gpl",
            b"\xef\xbb\xbfGIMP Palette\r\n0 0 0\r\n1 2 3 \xe8",
            "line 3: byte 0xe8 is not UTF-8",
        ),
        ("p.ase", encode_ase(b"RGB ", 255, 0, 0), "block 1 has the value 255"),
        ("p.ase", encode_ase(b"RGB ", 1, 0, 0)[:-1], "block 1 is truncated"),
        ("p.act", bytes(768) + b"\1\1\xff\xff", "gives 257"),
        ("p.aco", encode_aco(1, (8, 10001)), "gray value 10001"),
        (
            "p.aco",
            encode_aco(1, *ACO_SWATCHES) + encode_aco(2, *ACO_SWATCHES)[:-3],
            "swatch 3 of 3",
        ),
        (
            "p.aco",
            encode_aco(2, *ACO_SWATCHES)[:-2] + b"\xd8\0",
            "swatch 3 has a name that is not valid",
        ),
        ("p.aco", b"text", "not a Photoshop"),
        ("p.pal", encode_riff(RIFF_DATA_CHUNK)[:-4], "ends before"),
        ("p.pal", encode_riff(), "ends before"),
        ("p.pal", b"RIFF\0\0\0\0WAVE", "not a palette"),
        ("p.pal", bytes(767), "768 bytes"),
        ("p.pal", b"JASC-PAL\n0100\n2\n1 2 3\n".ljust(768), "line 3"),
        ("p.pal", TEXT_SAMPLES["pal"].ljust(383).encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_invalid_binary_file_error_names_cause(name, data, cause):
    with pytest.raises(UsageError, match=cause):
        write_and_read_codes(name, data)


@pytest.mark.parametrize("format", ["png", "gif", "bmp", "tiff", "tga"])
def test_indexed_image_keeps_indices_and_unused_colors(cli, format):
    table = b"\1\2\3" + RGB_BYTES + b"\4\5\6"
    make_indexed_image([3, 1, 2, 1], table).save(f"p.{format}", optimize=False)
    assert read_codes(f"p.{format}") == ["#010203", *EXPECTED_CODES, "#040506"]
    cli(f"p.{format} --use-palette p.{format} -o out.png")
    with Image.open("out.png") as written:
        assert np.asarray(written).tolist() == [[3, 1, 2, 1]]


@pytest.mark.parametrize(
    ("name", "indices", "tail", "extra_codes"),
    [
        ("p.gif", [2, 1, 0], b"", []),
        ("p.gif", [3, 1, 0], bytes(3), ["#000000"]),
        ("p.tiff", [3, 1, 0], bytes(3), ["#000000"]),
        ("p.png", [2, 1, 0], bytes(3), ["#000000"]),
        ("p.png", [2, 1, 0], bytes(3 * 253), []),
        ("p.bmp", [2, 1, 0], b"\xff" * 3 * 13, []),
        ("p.png", [2, 1, 0], bytes(np.arange(3, 256, dtype=np.uint8).repeat(3)), []),
        ("p.png", [4, 1, 0], b"\xff\0\0\1\2\3", ["#ff0000", "#010203"]),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_table_padding_is_removed(name, indices, tail, extra_codes):
    make_indexed_image(indices, RGB_BYTES + tail).save(name, optimize=False)
    assert read_codes(name) == EXPECTED_CODES + extra_codes


def test_table_keeps_alpha_and_applies_profile():
    make_indexed_image([2, 1, 0], RGB_BYTES).save(
        "p.png", transparency=b"\x80\0", icc_profile=SWAPPED_PRIMARIES_ICC
    )
    assert read_codes("p.png") == ["#0000ff80", "#00000000", "#ffffff"]
    make_indexed_image([2, 1, 0], RGB_BYTES).save("p.gif", transparency=1, optimize=False)
    assert read_codes("p.gif") == ["#ff0000", "#00000000", "#ffffff"]


def test_one_bit_bitmap_starts_with_black():
    assert read_codes(save_image("p.bmp", np.array([[True, False]]))) == ["#000000", "#ffffff"]


def test_animation_uses_first_table_only_if_it_has_all_colors():
    first = make_indexed_image([2, 1], RGB_BYTES)
    for name, table in (("one.gif", RGB_BYTES), ("two.gif", b"\1\2\3")):
        first.save(
            name, save_all=True, append_images=[make_indexed_image([0, 0], table)], optimize=False
        )
    assert read_codes("one.gif") == EXPECTED_CODES
    assert read_codes("two.gif") == ["#ffffff", "#0a141e", "#010203"]


def test_color_list_and_rgb_image_are_read():
    assert read_codes("rgb(0 255 0), rgba(255, 0, 0, 1), hsl(240 100% 50% / 20%)") == [
        "#00ff00",
        "#ff0000",
        "#0000ff33",
    ]
    assert read_codes("red, rgb(10, 20, 30),FFF") == EXPECTED_CODES
    assert (
        read_codes(
            save_image("p.png", np.uint8([[(255, 0, 0), (10, 20, 30)], [(255, 0, 0), (255,) * 3]]))
        )
        == EXPECTED_CODES
    )


def test_report_uses_hex_field_instead_of_rgba():
    Path("r.json").write_text(
        '{"input": "in.png", "status": "ok", "k": 2, "palette": ['
        '{"hex": "#00000000", "rgba": [0, 0, 0, 0], "dominant_hex": "#00000000", "pixels": 1, "share": 0.5},'
        '{"hex": "#d75d1f", "rgba": [200, 100, 50, 255], "dominant_hex": "#d75d1f", "pixels": 1, "share": 0.5}]}'
    )
    assert read_codes("r.json") == ["#00000000", "#d75d1f"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.hex", "ff0000\n\n#gggggg\n", "line 3"),
        ("p.hex", "ff0000\n12345\n", "line 2"),
        ("p.txt", "255 0\n", "line 1"),
        ("p.gpl", "GIMP Palette\n1 2 3\n1 2 300\n", "line 3"),
        ("p.gpl", "GIMP Palette\n1 2\n", "line 2"),
        ("p.pal", "JASC-PAL\n0100\n2\n1 2 3\n", "line 3"),
        ("p.css", ":root {\n--a: #12;\n}", "line 2"),
        ("p.json", '{\n"palette": [,]}', "line 2"),
        ("p.txt", "1,2,3\n255,n/a,0\n", "line 2: expected red"),
        ("p.json", "[[300, 0, 0]]", "300 is over 255"),
        ("p.hex", "000000\n#ffoozz Brick\n", "line 2"),
        (
            "p.hex",
            "ffoozz\n000000\n",
            "line 1: expected one color and an optional name, not 'ffoozz'",
        ),
        ("p.hex", "310\n321\n", "line 1: '310' could be a number"),
        ("p.hex", "0xff102030\n", "line 1"),
        ("p.txt", "#ff000080\n", "line 1: '#ff000080' could be #rrggbbaa or #aarrggbb"),
        ("p.txt", "1 0 0\n0 1 1\n", "1 could mean 255"),
        ("p.txt", "1 0 0 0 Black\n", "line 1: expected one color"),
        pytest.param("p.gpl", "GIMP Palette\n1 2 3 " + "x" * 2001, "over 2,000", id="long name"),
        ("p.css", "a{\n--a:color-mix(in srgb,red,blue)}", "line 2: 'color-mix"),
        ("p.css", "a{--a: red\n--b: #fff;}", "line 1: 'red\\n--b: #fff' contains a second"),
        ("p.json", "[[255, 0, 0, 1]]", "1 could mean opaque"),
        ("p.json", '["#000", "310"]', "color 2: '310'"),
        ("p.json", '[{"palette": ["red"]}, {"palette": ["tan"]}]', "different palettes"),
        ("p.svg", '<svg><rect fill="#fff"/></svg>', "not a swatch sheet"),
        ("p.xlsx", "PK", "export its colors as .csv"),
        ("p.doc", "#ff0000,Brick\n", "neither an image nor a palette file (.gpl"),
        ("p.hex", "", "0 colors"),
        ("p.hex", "f\0f\0", "UTF-8"),
        ("p.act", "short", "768"),
    ],
)
def test_invalid_text_file_error_names_line(cli, name, text, cause):
    Path(name).write_text(text)
    assert cause in cli(f"in.png --use-palette {name}", code=2).stderr


@pytest.mark.parametrize("format", DATA_FORMATS)
def test_corrupt_file_raises_only_usage_error(format):
    quantize(make_photo(), 4).save_palette(f"p.{format}")
    original = np.fromfile(f"p.{format}", np.uint8)
    random, error_count = np.random.default_rng(0), 0
    for _ in range(300):
        corrupted = original[: random.integers(1, 2 * len(original))].copy()
        corrupted[random.integers(len(corrupted), size=2)] = random.choice(
            [*b"#,9- \n[", *random.bytes(7)], 2
        )
        corrupted.tofile(f"p.{format}")
        try:
            assert all(0 <= color < 2**32 for color in read_palette(f"p.{format}").colors)
        except UsageError:
            error_count += 1
    assert 0 < error_count < 300


def test_fixed_palette_keeps_order_and_unused_entries():
    result = quantize(np.uint8([[250, 3]]), use_palette=["lime", "black", "black", (255, 255, 255)])
    assert result.indices.tolist() == [[3, 1]]
    assert [entry["pixels"] for entry in result.report["palette"]] == [0, 1, 0, 1]
    assert quantize(make_sprite(), use_palette="red").palette.tolist() == [
        [255, 0, 0, 255],
        [0, 0, 0, 0],
    ]


def test_swatch_sheets_show_every_color(cli):
    result = cli("palette in.png --k 5 --json --save-palette p.png --save-palette p.svg")
    palette = result.report["palette"]
    assert {tuple(entry["rgba"]) for entry in palette} <= get_colors(to_rgba("p.png"))
    words = set(ElementTree.parse("p.svg").getroot().itertext())
    assert all({entry["hex"], f"{entry['share']:.1%}"} <= words for entry in palette)


def test_palette_command_omits_transparent_pixels_and_writes_no_image(cli):
    save_image("sprite.png", make_sprite())
    cli("palette in.png sprite.png --k 3 --report p.csv --report p.html")
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert list(rows[0])[:6] == ["input", "rank", "hex", "dominant_hex", "share", "k"]
    assert [row["rank"] for row in rows] == ["1", "2", "3"] * 2
    assert "#00000000" not in [row["hex"] for row in rows]
    assert sum(float(row["share"]) for row in rows) == pytest.approx(2)
    assert len(list(Path().glob("*.png"))) == 2


def test_palette_command_writes_separate_or_shared_palettes(cli):
    save_image("set/a.png", np.uint8([[0]]))
    save_image("set/deep/b.png", np.uint8([[255, 255]]))
    cli("palette set -o out --format gpl")
    assert (read_codes("out/a.gpl"), read_codes("out/deep/b.gpl")) == (["#000000"], ["#ffffff"])
    assert cli("palette set --shared-palette --json").report["colors"] == 2
    cli("palette set --shared-palette -o all.json --format json")
    assert [entry["share"] for entry in json.loads(Path("all.json").read_text())["palette"]] == [
        2 / 3,
        1 / 3,
    ]


def test_fast_effort_decodes_large_jpeg_at_half_size(cli):
    save_image("large.jpg", make_photo(0, 1100, 1200))
    draft, full = (
        cli(f"palette large.jpg --k 1 --json --effort {effort}").report
        for effort in ("fast", "normal")
    )
    assert "1/2 size" in draft["notes"][0]
    assert np.allclose(draft["palette"][0]["rgba"], full["palette"][0]["rgba"], atol=1)
