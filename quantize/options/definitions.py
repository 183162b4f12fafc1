"""The options that apply to one image: name, type, range, default and help.

The command and the Python API both take them from here.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from quantize.core.choices import (
    MAX_K,
    MAX_PIXELS,
    Baseline,
    DitherName,
    Effort,
    Init,
    Method,
    SpaceName,
)
from quantize.core.errors import UsageError
from quantize.options import parsers
from quantize.options.parsers import (
    Parser,
    create_choice_list_parser,
    create_choice_parser,
    create_float_parser,
    create_int_parser,
)

MAX_REPEAT_COUNT = 100_000  # of restarts, swaps or iterations


class Option[Value](NamedTuple):
    name: str  # the Python keyword
    parser: Parser[Value]
    default: Value
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def default_text(self) -> str | None:
        """The default as a user would write it; None for a flag or if there is none."""
        if self.default in (None, ()) or not self.parser.metavar:
            return None
        if isinstance(self.default, tuple):  # one value, or a range
            return "-".join(dict.fromkeys(map(str, (self.default[0], self.default[-1]))))
        return (
            self.default
            if isinstance(self.default, str)
            else f"{self.default:,}".removesuffix(".0")
        )

    def parse(self, value: object) -> Value:
        """Return `value` as the option's type, or raise UsageError."""
        try:
            return self.parser.parse(value)
        except UsageError:
            raise
        except ValueError, TypeError:
            text = " ".join(map(str.strip, repr(value).splitlines()))  # an array's has several
            raise UsageError(f"{self.flag} must be {self.parser.expected}, not {text}") from None


def define_flag(name: str, help: str) -> Option[bool]:
    """Return an option that takes no value and is off by default."""
    return Option(name, parsers.FLAG, False, help)


_REPEAT_COUNT = create_int_parser(1, MAX_REPEAT_COUNT)

CROP = Option(
    "crop", parsers.CROP, None, "First crop to 640x360+100+50, or to a ratio such as 16:9"
)
RESIZE = Option("resize", parsers.SIZE, None, "First shrink to fit 800x600, 800x, x600 or 50%")
FPS = Option(
    "fps", create_float_parser(0.001, 1000, "N"), None, "Resample, or join images into -o FILE"
)
TRIM = Option("trim", parsers.TIME_RANGE, None, "Keep these seconds of a video or an animation")
SPEED = Option("speed", create_float_parser(0.001, 1000), 1.0, "Play this many times as fast")
HOLD = Option(
    "hold", create_float_parser(0, 3600, "SECONDS"), 0.0, "Add this time to the last frame"
)
BACKGROUND = Option("background", parsers.COLOR, None, "First flatten transparency onto this color")
ALPHA_THRESHOLD = Option(
    "alpha_threshold", create_int_parser(1, 255), None, "Alpha from N up is opaque, the rest is 0"
)
K: Option[int | Literal["auto"]] = Option("k", parsers.K, 16, f"Colors: 1 to {MAX_K}, or auto")
MIN_PSNR = Option(
    "min_psnr", create_float_parser(0, 200, "DB"), None, "The fewest colors that reach this PSNR"
)
SPACE: Option[SpaceName] = Option(
    "space", create_choice_parser(SpaceName), "rgb", "The color space of distances"
)
USE_PALETTE = Option(
    "use_palette",
    parsers.PALETTE,
    None,
    "Use these colors, or the best --k of them: a file, an image, or '#000,#fff,tomato'",
)
PIN: Option[tuple[int, ...]] = Option("pin", parsers.COLORS, (), "Keep this color exactly")
ACCENTS = define_flag("accents", "Give small, distinct colors an entry; keep flat colors exact")
DEPTH = Option("depth", parsers.DEPTH, None, "Use only colors of a display such as 565 or 444")
MIN_REGION = Option(
    "min_region", create_int_parser(1, 2**31 - 1), None, "Leave no region under N pixels"
)
DITHER: Option[DitherName] = Option("dither", create_choice_parser(DitherName), "none", "Dithering")
DITHER_STRENGTH = Option(
    "dither_strength", create_float_parser(0, 1, "0-1"), 1.0, "How much to dither"
)
WEB = define_flag("web", "The smallest file that looks right; with --k, the best look in K colors")
QUALITY = Option(
    "quality", parsers.QUALITY, None, "The smallest file with this SSIMULACRA2 score; 70 is fair"
)
MAX_BYTES = Option("max_bytes", parsers.BYTE_COUNT, None, "The best look within a size such as 99k")
FORMAT = Option("format", parsers.FORMAT, None, "The format, if -o has no suffix")
LOOP = Option("loop", create_int_parser(0, 65_535), None, "An animation's play count; 0 is forever")
STRIP = define_flag("strip", "Convert to sRGB, drop the profile and, in place, all metadata")
EFFORT: Option[Effort] = Option(
    "effort", create_choice_parser(Effort), "normal", "A preset for the options below"
)
SEED = Option("seed", create_int_parser(0, 2**63 - 1), 0, "Seed for every random choice")
SAMPLE = Option("sample", parsers.SAMPLE, None, "Fit on this many random pixels")
METHOD: Option[Method] = Option("method", create_choice_parser(Method), "lloyd", "Clustering")
INIT: Option[Init] = Option("init", parsers.INIT, "k-means++", "Seeding")
RESTARTS = Option("restarts", _REPEAT_COUNT, None, "Fit this many times and keep the best")
SWAPS = Option(
    "swaps",
    create_int_parser(0, MAX_REPEAT_COUNT),
    None,
    "Rounds of the local search that the default adds to Lloyd; 0 shows Lloyd's bad minima",
)
MAX_ITER = Option("max_iter", _REPEAT_COUNT, MAX_REPEAT_COUNT, "Stop a fit after N iterations")
TOL = Option(
    "tol",
    create_float_parser(0, 1),
    None,
    "Stop at this relative cost decrease; 0 for a fixed point",
)
FUZZINESS = Option(
    "fuzziness", create_float_parser(1.01, 10, "M"), 2.0, "For fuzzy: the membership exponent"
)
BANDWIDTH = Option(
    "bandwidth",
    create_float_parser(0.01, 10_000),
    None,
    "For kernel: the RBF width in levels. Default: adapted to the data",
)
JOBS = Option("jobs", create_int_parser(1, 1024), None, "Cores to use. Default: all available")
PIXEL_LIMIT = Option(
    "max_pixels",
    create_int_parser(1, 2**32 - 1),  # a color's pixels are counted in 32 bits
    MAX_PIXELS,
    "Refuse a larger input. Frames add up, except in a video",
)

OPTIONS: dict[str, Option[Any]] = {
    option.name: option for option in [*globals().values()] if isinstance(option, Option)
}

# A sweep takes lists in place of these options. Its own follow `OPTIONS`, which must not have them.
K_LIST = Option("k", parsers.K_LIST, tuple(range(2, 33)), "A list or a range")
METHOD_LIST = Option(
    "method", create_choice_list_parser(METHOD.parser), (METHOD.default,), "Clusterings"
)
INIT_LIST = Option("init", create_choice_list_parser(INIT.parser), (INIT.default,), "Seedings")
SEED_LIST = Option("seed", parsers.SEED_LIST, (SEED.default,), "Seeds, such as 0-9")
BASELINE_LIST = Option(
    "baseline",
    create_choice_list_parser(create_choice_parser(Baseline)),
    (),
    "Pillow's quantizers to add",
)
SWEEP_OPTIONS: dict[str, Option[Any]] = OPTIONS | {
    option.name: option for option in (K_LIST, METHOD_LIST, INIT_LIST, SEED_LIST, BASELINE_LIST)
}


class UserOptions:
    """The options that a user set, each parsed on its own. None and False count as not set."""

    def __init__(
        self, values: Mapping[str, object], definitions: Mapping[str, Option[Any]] = OPTIONS
    ) -> None:
        self._values: dict[str, Any] = {}
        for name, value in values.items():
            if name not in definitions:
                raise UsageError(f"there is no option {name!r}")
            parsed = None if value is None else definitions[name].parse(value)
            if parsed is not None and parsed is not False and parsed != ():
                self._values[name] = parsed

    def __contains__(self, option: Option[Any]) -> bool:
        return option.name in self._values

    def __getitem__[Value](self, option: Option[Value]) -> Value:
        return self._values.get(option.name, option.default)

    def get[Value, Preset](self, option: Option[Value | None], preset: Preset) -> Value | Preset:
        """Return the user's value for `option`, or else `preset`."""
        return self._values.get(option.name, preset)

    def with_values(self, **values: object) -> UserOptions:
        """Return a copy in which the named `OPTIONS` have these values, parsed anew."""
        copy = UserOptions(values)
        copy._values |= {name: value for name, value in self._values.items() if name not in values}
        return copy
