"""Time and memory of every command, method, color space, dither and format on each input kind."""

import math
import shutil
import time

import numpy as np
from PIL import Image

import quantize
from benchmarks.common import (
    DEFAULT_SETTINGS,
    PNGQUANT,
    QUANTIZE,
    copy_as_png,
    find_largest_photo,
    list_images,
    measure_peak_megabytes,
    print_table,
    read_pixels,
    time_call,
    time_command,
)
from quantize.cluster import METHODS
from quantize.core.choices import MAX_INDEXED_K
from quantize.formats.read import read_image
from quantize.formats.write import WRITERS
from quantize.options.definitions import OPTIONS, UserOptions
from quantize.options.resolver import resolve_settings
from quantize.pipeline import quantize_image, sweep_k_values
from quantize.prepare.loader import load_image

K_VALUES = (4, 16, 256, 4096)
VARIANTS = [
    *(
        {name: value}
        for name in ("method", "space", "dither")
        for value in OPTIONS[name].parser.choices[1:]
    ),
    *({"effort": effort} for effort in ("fast", "best")),
    {"web": True},
    *({"format": format} for format in [*WRITERS][1:]),
]
CATALOG = [tuple(color) for color in np.random.default_rng(0).integers(0, 256, (500, 3)).tolist()]
SINGLE_OPTIONS = {
    "None": {},
    "`--resize 50%`": {"resize": "50%"},
    "`--background`": {"background": "white"},
    "`--accents`": {"accents": True},
    "`--depth 565`": {"depth": "565"},
    "`--min-region 20`": {"min_region": 20},
    "`--use-palette`, 500 colors": {"use_palette": CATALOG},
    "16 of those": {"use_palette": CATALOG, "k": 16},
    "`--k auto`": {"k": "auto"},
    "`--min-psnr 25`": {"min_psnr": 25},
    "`--dither floyd-steinberg`": {"dither": "floyd-steinberg"},
    "`--quality 70`": {"quality": 70},
    "The same as GIF": {"quality": 70, "format": "gif", "background": "white"},
    "The same as WebP": {"quality": 70, "format": "webp"},
    "`--max-bytes 100k --resize 1200x`": {"max_bytes": 100_000, "resize": "1200x"},
}


def create_inputs(image_directory, temp_directory):
    """Write one input file of each kind, and return the paths by kind."""
    directory = temp_directory / "inputs"
    photo_path = copy_as_png(list_images(image_directory, "kodak")[0], directory)
    screenshot_path = max(
        list_images(image_directory, "graphics"), key=lambda path: path.stat().st_size
    )
    pixels = read_pixels(photo_path)
    Image.fromarray(pixels).resize((64, 64)).save(directory / "icon.png")
    radius = np.hypot(*np.meshgrid(*(np.linspace(-1, 1, side) for side in pixels.shape[1::-1])))
    alpha = np.interp(radius, [0.6, 1], [255, 0]).astype(np.uint8)
    Image.fromarray(np.dstack([pixels, alpha])).save(directory / "rgba.png")
    Image.fromarray(pixels).convert("L").save(directory / "gray.png")
    first_frame, *other_frames = (
        Image.fromarray(np.roll(pixels, offset, 1)[:180, :240]) for offset in range(200)
    )
    first_frame.save(directory / "pan.gif", save_all=True, append_images=other_frames, duration=40)
    noise = np.random.default_rng(0).integers(0, 256, (2000, 2000, 3), np.uint8)
    Image.fromarray(noise).save(directory / "noise.png")
    return {
        "icon": directory / "icon.png",
        "screenshot": copy_as_png(screenshot_path, directory),
        "photo": photo_path,
        "large": copy_as_png(find_largest_photo(image_directory), directory),
        "RGBA": directory / "rgba.png",
        "gray": directory / "gray.png",
        "200 frames": directory / "pan.gif",
        "noise": directory / "noise.png",
    }


def time_stages(path, k, format):
    """Return the milliseconds to decode `path`, quantize it to `k` colors and encode `format`."""
    settings, timestamps = resolve_settings(UserOptions({"k": k})), [time.perf_counter()]

    def record_time(value):
        timestamps.append(time.perf_counter())
        return value

    image = record_time(read_image(str(path), settings.max_pixels))
    result = record_time(quantize_image(load_image(image, settings)))
    record_time(result.encode(format))
    return 1000 * np.diff(timestamps)


def time_peer(path, k, temp_directory):
    """Return the formatted seconds of gifsicle or pngquant, or "" if neither can run."""
    if k > MAX_INDEXED_K or (path.suffix == ".gif" and not shutil.which("gifsicle")):
        return ""
    peer_command = (
        ("gifsicle", "-w", "-O2", "--colors", k)
        if path.suffix == ".gif"
        else (PNGQUANT, "--nofs", k, "-f")
    )
    return f"{time_command(*peer_command, '-o', temp_directory / 'peer', path, repeats=1):.2f}"


def run_breadth(image_directory, temp_directory):
    """Time the default settings by stage, then each of VARIANTS, then the other commands."""
    input_paths = create_inputs(image_directory, temp_directory)

    def generate_default_rows():
        for name, path in input_paths.items():
            for k in K_VALUES:
                format = path.suffix[1:] if k <= MAX_INDEXED_K else "png"
                command = (QUANTIZE, path, "--k", k, "-o", temp_directory / f"out.{format}")
                peak_mb = measure_peak_megabytes(*command)
                seconds = time_command(*command, repeats=1)
                times = time_stages(path, k, format)
                quantize_fraction = times[1] / 1000 / seconds
                yield [
                    name,
                    k,
                    *(f"{ms:,.0f}" for ms in times),
                    f"{seconds:.2f}",
                    f"{quantize_fraction:.0%}",
                    f"{peak_mb:,.0f}",
                    time_peer(path, k, temp_directory),
                ]

    headings = [
        "Image",
        "K",
        "Decode ms",
        "Quantize",
        "Encode",
        "Command s",
        "Quantizing",
        "MB",
        "Peer s",
    ]
    print_table(
        "The default job by stage; the peer is pngquant, or gifsicle",
        headings,
        generate_default_rows(),
    )

    def time_variant(path, k, options):
        if k > MAX_INDEXED_K and METHODS[options.get("method", "lloyd")].assigns_own_labels:
            return "-"
        try:
            seconds, _ = time_call(
                lambda: quantize.quantize(path, k, **options).encode(options.get("format", "png")),
                repeats=1,
            )
        except quantize.QuantizeError:
            return "-"
        return f"{seconds:.2f}"

    def generate_variant_rows():
        for options in VARIANTS:
            ((name, value),) = options.items()
            arguments = [OPTIONS[name].flag] if value is True else [OPTIONS[name].flag, value]
            output_options = "-o", f"{temp_directory}/out/", "--force"
            command = QUANTIZE, input_paths["photo"], *arguments, *output_options
            peak_mb, seconds = measure_peak_megabytes(*command), time_command(*command, repeats=1)
            cells = [
                " / ".join(time_variant(path, k, options) for k in K_VALUES)
                for path in input_paths.values()
            ]
            yield [f"`{' '.join(arguments)}`", f"{seconds:.2f} s, {peak_mb:.0f} MB", *cells]

    print_table(
        "Seconds through the API, file to file, at K = 4 / 16 / 256 / 4096",
        ["Option", "Command, photo", *input_paths],
        generate_variant_rows(),
    )

    def generate_command_rows():
        for arguments in (
            ["palette"],
            ["sweep"],
            ["figure", "-o", temp_directory / "figure.png"],
            ["compare", temp_directory / "result.png"],
            ["--k", "auto"],
            ["--min-psnr", 20],
            ["--report", temp_directory / "r.html"],
        ):
            cells = []
            for path in input_paths.values():
                quantize.quantize(path).save(temp_directory / "result.png")
                output = ["-o", temp_directory / "out.png"] if arguments[0].startswith("--") else []
                cells.append(f"{time_command(QUANTIZE, *arguments, *output, path, repeats=1):.2f}")
            yield [f"`{arguments[0]}`" if arguments[0] != "--k" else "`--k auto`", *cells]

    print_table(
        "Seconds for the other commands", ["Command", *input_paths], generate_command_rows()
    )


def run_options(image_directory, temp_directory):
    """Time each of SINGLE_OPTIONS on every input kind, and on a tenth of the large image."""
    input_paths = create_inputs(image_directory, temp_directory)
    tenth_path = temp_directory / "tenth.png"
    with Image.open(input_paths["large"]) as image:
        image.resize([round(side / 10**0.5) for side in image.size]).save(tenth_path)

    def time_options(path, options):
        try:
            return time_call(lambda: quantize.quantize(path, **options).encode(), repeats=1)[0]
        except quantize.QuantizeError:
            return math.nan

    def generate_rows():
        for name, options in SINGLE_OPTIONS.items():
            time_options(input_paths["icon"], options)  # warm-up, which may compile
            times = {kind: time_options(path, options) for kind, path in input_paths.items()}
            scaling_ratio = times["large"] / time_options(tenth_path, options)
            yield [name, *(f"{seconds:.2f}" for seconds in times.values()), f"{scaling_ratio:.1f}"]

    headings = ["Option", *input_paths, "Large over a tenth of it"]
    print_table(
        "Seconds through the API, file to file, at K = 16 or for a target",
        headings,
        generate_rows(),
    )


def run_methods(image_directory, _):
    """Print the table in docs/methods.md, and time a sweep against separate fits."""
    pixels = read_pixels("sample_images/rocket.jpg")

    def generate_cells(method):
        for k in (6, 64):
            seconds, result = time_call(quantize.quantize, pixels, k, method=method)
            yield from (f"{result.report['distortion']['mse']:.1f}", f"{1000 * seconds:.0f}")

    print_table(
        "Methods on rocket.jpg",
        ["Method", "MSE, K=6", "ms", "MSE, K=64", "ms"],
        ([f"`{method}`", *generate_cells(method)] for method in METHODS),
    )
    path, k_values = list_images(image_directory, "kodak")[0], range(2, 33)
    sweep_seconds, _ = time_call(
        lambda: sweep_k_values("", load_image(str(path), DEFAULT_SETTINGS), k_values)
    )
    separate_seconds, _ = time_call(lambda: [quantize.quantize(path, k) for k in k_values])
    print_table(
        "K = 2 to 32 on one photograph",
        ["Sweep s", "Separate fits s", "Ratio"],
        [
            [
                f"{sweep_seconds:.2f}",
                f"{separate_seconds:.2f}",
                f"{sweep_seconds / separate_seconds:.2f}",
            ]
        ],
    )
