import pytest

from quantize.core.text import format_bytes


@pytest.mark.parametrize(
    ("byte_count", "expected"),
    [(999, "999 B"), (1000, "1.0 kB"), (999_949, "999.9 kB"), (999_960, "1.0 MB")],
)
def test_byte_unit_is_chosen_after_rounding(byte_count, expected):
    assert format_bytes(byte_count) == expected
