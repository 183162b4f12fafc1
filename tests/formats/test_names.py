"""The names of swatches, as read from palette files and as written to outputs."""

import csv
import json
import re
import struct
from pathlib import Path

import pytest

from quantize import quantize
from quantize.formats.palettes import read_palette

SPECIAL_NAMES = [
    "=1+1",
    "*/ body{color:red} /*</style>",
    "\x1b[2J[bold]\n9 9 9 x",
    "Écru \U0001f9f5\ud800",
]


def encode_aco(version):
    name = struct.pack(">I", 5) + "Rosé\0".encode("utf-16-be")
    return struct.pack(">7H", version, 1, 0, 0xFFFF, 0, 0, 0) + name * (version == 2)


@pytest.mark.parametrize(
    ("name", "data", "names"),
    [
        ("p.gpl", b"GIMP Palette\n1 2 3\t310 Black\n4 5 6 Untitled\n", ("310 Black", None)),
        ("p.gpl", b"GIMP Palette\nChannels: RGBA\n1 2 3 255 Ink\n", ("Ink",)),
        ("p.gpl", b"GIMP Palette\n1 2 3 " + b"x" * 300, ("x" * 300,)),
        ("p.hex", b"ff0000 ; was 00ff00\n", ("was 00ff00",)),
        ("p.txt", b"310 Jet Black #000000\nRed: #c72b3b\n", ("310 Jet Black", "Red")),
        ("p.txt", b'255,0,0,Brick,\n"1","2","3","Night sky";\n', ("Brick", "Night sky")),
        ("p.gpl", b"GIMP Palette\n1 2 3 #010203\n", ()),
        ("p.hex", b'#ff0000 Brick red\n00ff00,"Leaf"\n0000ff\n', ("Brick red", "Leaf", None)),
        ("p.css", b":root { --brand: #f00; --color-2: #00f }", ("brand", None)),
        ("p.json", b'[{"hex": "#f00", "name": "Fire"}, "#00f"]', ("Fire", None)),
        ("p.aco", encode_aco(1) + encode_aco(2), ("Rosé",)),
    ],
)
def test_names_are_read(name, data, names):
    Path(name).write_bytes(data)
    assert read_palette(name).names == names


@pytest.mark.parametrize("format", ["gpl", "ase", "json", "css"])
def test_names_survive_round_trip(format):
    Path("p.gpl").write_text(
        "GIMP Palette\n0 0 0 310 Noir \U0001f9f5\n9 9 9\n0 0 0 Twin\n", "utf-8"
    )
    quantize("in.png", use_palette="p.gpl").save_palette(f"saved.{format}")
    assert read_palette(f"saved.{format}").names == ("310 Noir \U0001f9f5", None, "Twin")


def test_special_characters_in_names_are_escaped(cli):
    codes = ["#000", "#fff", "#f00", "#00f"]
    swatches = [
        {"hex": code, "name": name} for code, name in zip(codes, SPECIAL_NAMES, strict=True)
    ]
    Path("p.json").write_text(json.dumps(swatches))
    files = " ".join(f"--save-palette out.{format}" for format in ("gpl", "css", "ase", "json"))
    stdout = cli(f"palette in.png --use-palette p.json --report out.csv {files}").stdout
    assert "\x1b" not in stdout
    assert len(stdout.splitlines()) == 7
    for format in ("gpl", "css", "ase"):
        assert read_palette(f"out.{format}").colors == read_palette("p.json").colors
    assert read_palette("out.json").names == tuple(SPECIAL_NAMES)
    stylesheet = Path("out.css").read_text("utf-8")
    assert "<" not in stylesheet
    assert "body" not in re.sub(r"/\*.*?\*/", "", stylesheet)
    rows = [*csv.DictReader(Path("out.csv").read_text("utf-8").splitlines())]
    assert (len(rows), rows[0]["name"]) == (4, "'=1+1")
