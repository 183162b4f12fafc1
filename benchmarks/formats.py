"""Transparency against pngquant, and animated GIF against gifsicle."""

import shutil

from benchmarks.common import (
    DEFAULT_SETTINGS,
    PNGQUANT,
    QUANTIZE,
    copy_as_png,
    format_verdict,
    list_images,
    print_table,
    run_command,
)
from quantize.core.choices import MAX_PIXELS
from quantize.formats.read import read_header
from quantize.reports.comparison import compare_images


def measure_mse(original_path, other_path):
    """Return the MSE that `quantize compare` reports for two files."""
    return compare_images(
        ("", str(original_path)), ("", str(other_path)), DEFAULT_SETTINGS
    ).distortion.mse


def run_alpha(image_directory, temp_directory):
    """Compare the MSE with pngquant's on the RGBA images of the set `graphics`."""
    output_path, peer_path = temp_directory / "ours.png", temp_directory / "theirs.png"

    def generate_rows():
        for path in list_images(image_directory, "graphics"):
            input_path = copy_as_png(path, temp_directory / "plain")
            if input_path.read_bytes()[25] != 6:  # the IHDR color type is not RGBA
                continue
            for k in (16, 256):
                run_command(QUANTIZE, input_path, "--k", k, "-o", output_path)
                run_command(PNGQUANT, "--nofs", k, "-f", "-o", peer_path, input_path)
                errors = measure_mse(input_path, output_path), measure_mse(input_path, peer_path)
                yield [
                    path.name,
                    k,
                    *(f"{error:.2f}" for error in errors),
                    format_verdict(errors[0] <= errors[1]),
                ]

    print_table(
        "MSE over black and white",
        ["Image", "K", "quantize", "pngquant", "Target"],
        generate_rows(),
    )


def run_animation(image_directory, temp_directory):
    """Compare size and MSE with gifsicle's on each animated GIF."""
    if not shutil.which("gifsicle"):
        print("\nInstall gifsicle for the animation benchmark.")
        return
    output_path, peer_path = temp_directory / "ours.gif", temp_directory / "theirs.gif"

    def generate_rows():
        for path in sorted(image_directory.rglob("*.gif")):
            for k in (4, 16, 64, 256) if read_header(str(path), MAX_PIXELS).frame_count > 1 else ():
                run_command(QUANTIZE, path, "--k", k, "-o", output_path)
                run_command("gifsicle", "-w", "-O2", "--colors", k, path, "-o", peer_path)
                size_ratio = output_path.stat().st_size / peer_path.stat().st_size
                errors = measure_mse(path, output_path), measure_mse(path, peer_path)
                yield [
                    path.name,
                    k,
                    f"{size_ratio:.2f}",
                    *(f"{error:.1f}" for error in errors),
                    format_verdict(size_ratio <= 1.1 and errors[0] <= errors[1]),
                ]

    print_table(
        "Animated GIF",
        ["File", "K", "Size / gifsicle's", "MSE", "gifsicle MSE", "Targets"],
        generate_rows(),
    )
