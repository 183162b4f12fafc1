"""Files from earlier releases are read completely. They must never be regenerated.

`stored/0.1.0` is from commit 5dba9fb: `opaque.*` and `report.json` from coffee.png at K=4,
`alpha.*` from `make_sprite()` at K=5, `indexed.*` from that sprite on white, and
`batch-report.json` from a corrupt file, coffee.png and rocket.jpg with a shared palette at K=3.

`stored/0.2.0` is from images of four stripes, in the colors of `STRIPES` or `ALPHA_STRIPES`, at
K=4. `named*` used a JSON palette of `NAMED_CODES` and `NAMES`. `batch-report.json` has a corrupt
file and two images with a shared palette.
"""

from pathlib import Path

import pytest

STORED_DIRECTORY = Path(__file__).parent / "stored"
COFFEE = ["#a13a18", "#c67b45", "#320c06", "#ebcbad"]
SPRITE = ["#00000000", "#669b7b78", "#847337", "#43b938", "#a0789c"]
SPRITE_WITHOUT_ALPHA = ["#669b7b", "#847337", "#43b938", "#a0789c"]
SPRITE_ON_WHITE = ["#fbfcfc", "#c6d5d2", "#887339", "#43bc36", "#94a894"]
STRIPES = ["#c72b3b", "#000000", "#f9f7f1", "#102030"]
ALPHA_STRIPES = ["#00000000", "#10203080", "#c72b3b", "#f9f7f1"]
STRIPES_WITHOUT_ALPHA = ["#102030", "#c72b3b", "#f9f7f1"]
NAMED_CODES = [f"#{20 * index:02x}{255 - 20 * index:02x}40" for index in range(12)]
PRINTABLE_NAMES = [
    "310 Black",
    "12 34 56",
    "#c72b3b red",
    "Name: x",
    "; // # y",
    '"Crème", 雪 🧵',
    "*/ --x: #123456; /*</style>",
    "it's url(a\\",
    "=1+1",
]
NAMES = [*PRINTABLE_NAMES, "tab\tline\nend\x1b\ud800", None, "\x01" * 200]
ESCAPED_NAMES = [*PRINTABLE_NAMES, r"tab\tline\nend\x1b\ud800", None, r"\x01" * 200]


def map_files(stem, suffixes, value):
    """Return a dictionary with `value` for `stem` with each of the space-separated `suffixes`."""
    return {f"{stem}.{suffix}": value for suffix in suffixes.split()}


EXPECTED_CODES = {
    **map_files("0.1.0/opaque", "gpl hex pal act ase css json png", COFFEE),
    **map_files("0.1.0/alpha", "hex css json png", SPRITE),
    **map_files("0.1.0/alpha", "gpl pal ase", SPRITE_WITHOUT_ALPHA),
    "0.1.0/alpha.act": ["#00000000", *SPRITE_WITHOUT_ALPHA],
    **map_files("0.1.0/indexed", "png gif bmp tiff", SPRITE_ON_WHITE),
    "0.1.0/report.json": COFFEE,
    "0.1.0/batch-report.json": ["#232f45", "#a84d25", "#ddac7f"],
    **map_files("0.2.0/opaque", "gpl hex pal act ase css json png svg", STRIPES),
    **map_files("0.2.0/alpha", "hex css json png svg", ALPHA_STRIPES),
    **map_files("0.2.0/alpha", "gpl pal ase", STRIPES_WITHOUT_ALPHA),
    "0.2.0/alpha.act": ["#00000000", *STRIPES_WITHOUT_ALPHA],
    **map_files("0.2.0/named", "gpl hex pal act ase css json png svg", NAMED_CODES),
    "0.2.0/indexed.png": STRIPES,
    "0.2.0/report.json": STRIPES,
    "0.2.0/batch-report.json": STRIPES,
    "0.2.0/alpha-report.json": ALPHA_STRIPES,
    **map_files("0.2.0/named-report", "json csv", NAMED_CODES),
    "0.2.0/named-batch-report.json": NAMED_CODES,
}
EXPECTED_NAMES = {
    **map_files("0.2.0/named", "gpl ase css", ESCAPED_NAMES),
    "0.2.0/named.json": NAMES,
    "0.2.0/named-report.json": NAMES,
    "0.2.0/named-report.csv": ESCAPED_NAMES,
    "0.2.0/named-batch-report.json": NAMES,
}
STORED_PATHS = {f"{path.parent.name}/{path.name}" for path in STORED_DIRECTORY.glob("*/*")}


@pytest.mark.parametrize("path", sorted({*EXPECTED_CODES, *STORED_PATHS}))
def test_stored_file_keeps_colors_order_alpha_and_names(cli, path):
    report = cli("in.png -o out.png --json --use-palette", STORED_DIRECTORY / path).report
    assert [entry["hex"] for entry in report["palette"]] == EXPECTED_CODES[path]
    expected_names = EXPECTED_NAMES.get(path, [None] * len(EXPECTED_CODES[path]))
    assert [entry["name"] for entry in report["palette"]] == expected_names
