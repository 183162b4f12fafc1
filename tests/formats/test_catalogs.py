"""Catalogs that a spreadsheet exported as delimited text."""

import re
from pathlib import Path

import pytest

from quantize import UsageError
from quantize.core.rgba import format_hex
from quantize.formats.palettes import read_palette

EXPECTED_CODES = ["#000000", "#b01e2d"]
NUMBERED_NAMES = ("310 Black", "321 Red")
NAMES = ("Black", "Red")


def read_catalog(text, suffix="csv"):
    """Write `text` to a file, and return its hex codes and names."""
    Path(f"p.{suffix}").write_bytes(text.encode())
    palette = read_palette(f"p.{suffix}")
    return [*map(format_hex, palette.colors)], palette.names


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", " ; "])
@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("Number,Name,Hex\n310,Black,#000000\n321,Red,#b01e2d", NUMBERED_NAMES),
        (
            "\ufeffHex codes,,\r\n,,\r\nName,No.,HEX\r\nBlack,310,000000\r\n,,\r\nRed,321,B01E2D",
            NUMBERED_NAMES,
        ),
        ("Threads\n\nNummer,Farbe,Wert\n310,Black,#000000\n321,Red,#b01e2d", NUMBERED_NAMES),
        ("#,Name,B,G,R,Price\n310,Black,0,0,0,1.5\n321,Red,45,30,176.0,2", NUMBERED_NAMES),
        (
            "Floss#,Description,Red,Green,Blue,RGB code\n310,Black,0,0,0,0\n321,Red,176,30,45,B01E2D",
            NUMBERED_NAMES,
        ),
        ("Name,L,a,b,R,G,B\nBlack,0,0,0,0,0,0\nRed,38,57,30,176,30,45", NAMES),
        ('Color,RGB\nBlack,"0, 0, 0"\nRed,"176, 30, 45"', NAMES),
        ("Name,Hex\nBlack,'000000\nName,Hex\nRed,b01e2d", NAMES),
        ("No,Name,Hex\n,Black,#000000\n321,Red,#b01e2d", ("Black", "321 Red")),
        ("Red,Green,Blue\n0,0,0\n176,30,45", ()),
        ("310,Black,#000000\n321,Red,#b01e2d", NUMBERED_NAMES),
        ("310,Black,0,0,0\n321,Red,176,30,45", NUMBERED_NAMES),
        ("#310,#000000\n#321,#b01e2d", ("#310", "#321")),
        ("100310,000000\n100321,b01e2d", ("100310", "100321")),
        ("Black,#000000\nRed,#b01e2d", NAMES),
        ("Black,000000\nRed,b01e2d", NAMES),
        ("0,0,0,Black\n176,30,45,Red", NAMES),
        ("Hex\n000000\nb01e2d", ()),
        ("000000,b01e2d", ()),
    ],
)
def test_catalog_is_read_by_header_or_color_column(text, expected_names, delimiter, suffix):
    text = re.sub(r",(?! )", delimiter, text)
    assert read_catalog(text, suffix) == (EXPECTED_CODES, expected_names)


def test_delimiter_declaration_and_quoted_cells_are_read():
    text = 'sep=|\nName|Hex\n"Jet | ""black""\nmatte"|="000000"\nRed, dark|#b01e2d'
    assert read_catalog(text) == (EXPECTED_CODES, ('Jet | "black"\nmatte', "Red, dark"))


@pytest.mark.parametrize("alphas", [("255", "128"), ("1", "0.5"), ("100%", "50%")])
def test_alpha_column_is_read(alphas):
    text = "R,G,B,A\n0,0,0,{}\n176,30,45,{}".format(*alphas)
    assert read_catalog(text) == (["#000000", "#b01e2d80"], ())


@pytest.mark.parametrize("suffix", ["csv", "txt"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "1,0,0,0,Black\n2,176,30,45,Red",
            "line 1: it is ambiguous which of the numbers '1, 0, 0, 0'",
        ),
        ("Name,Fill,Border\nInk,#000000,#111111", "line 1: both 'Fill' and 'Border'"),
        ("Name,Old hex,New hex\nInk,000000,111111", "line 1: both 'Old hex' and 'New hex'"),
        ("Name,H,S,L\nRed,200,50,50", "line 1: no column of 'Name, H, S, L'"),
        ("Number,Color\n310,Black\n321,Red", "line 1: no column"),
        ("Name,Hex\nBlack,#000000\n\nRed,", "line 4: 'Red' has no color"),
        ("Name,Hex\nNavy,800", "line 2: '800' could be a number"),
        ("Name,Hex\nRed,1.10E+05", "line 2: '1.10E+05' is not a color"),
        ("Name,Hex\nRed,ffb01e2d", "line 2: 'ffb01e2d' could have its alpha first or last"),
        ("Name,Hex\nBrick,Red,#b01e2d", "line 2: has 3 cells but the header has 2"),
        ("a,#000000\nb,#111111\nc,Red,#b01e2d", "line 3: 'Red' is not a hex code"),
        ("Black,#00000g\nRed,#b01e2d", "line 1: 'Black #00000g' has no valid color"),
        ("Hex,R,G,B\n#b01e2d,176,30,46", "line 2: '#b01e2d' differs from"),
        ("R,G,B\n0.5,0,1", "line 2: expected red, green and blue as integers"),
        ("R,G,B\n1,0,0", "1 could mean 255"),
        ("R,G,B,A\n9,9,9,100", "line 2: alpha 100 could be out of 100 or 255"),
        ('Hex,Name\n#000000,"Black\n#b01e2d,Red', "line 2: not valid CSV"),
    ],
)
def test_ambiguous_catalog_error_names_line_and_value(text, message, suffix):
    with pytest.raises(UsageError, match=re.escape(message)):
        read_catalog(text, suffix)
