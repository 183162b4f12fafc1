"""Measures the difference between two images."""

from quantize.core.errors import prefix_errors
from quantize.core.model import DecodedImage
from quantize.core.results import Comparison
from quantize.core.settings import Settings
from quantize.formats.read import read_image
from quantize.formats.read.sources import FileSource
from quantize.measure import similarity
from quantize.measure.alignment import pair_frames
from quantize.measure.distortion import measure_pairs
from quantize.measure.ssimulacra2 import compute_ssimulacra2
from quantize.prepare.loader import load_image
from quantize.prepare.reference import convert_image_to_srgb

type NamedSource = tuple[str | None, FileSource | DecodedImage]  # any path is for messages


def compare_images(original: NamedSource, other: NamedSource, settings: Settings) -> Comparison:
    """Return the metrics of `other` against `original`, in sRGB if their profiles differ."""
    images = []
    for name, source in (original, other):
        with prefix_errors(name):
            images.append(
                source
                if isinstance(source, DecodedImage)
                else read_image(source, settings.max_pixels)
            )
    if images[0].profile.tags != images[1].profile.tags:
        images = [*map(convert_image_to_srgb, images)]
    with prefix_errors(original[0]):
        first = load_image(images[0], settings)
    if images[1].frames[0].content.shape != images[0].frames[0].content.shape:  # cropped already
        settings = settings._replace(preprocess=settings.preprocess._replace(crop=None))
    second = load_image(images[1], settings)
    with prefix_errors(other[0]):
        pairs = pair_frames(first.reference, second.reference)
    combined = first.reference._replace(
        is_exact=first.reference.is_exact and second.reference.is_exact,
        notes=first.reference.notes + second.reference.notes,
    )
    return Comparison(
        original[0],
        other[0],
        combined.description,
        len(first.histograms.unbinned.colors),
        len(second.histograms.unbinned.colors),
        measure_pairs(pairs),
        similarity.compute_ssim(pairs, settings.jobs),
        *similarity.compute_color_differences(pairs, combined.profile, settings.jobs),
        compute_ssimulacra2(pairs, combined.profile, settings.jobs),
    )
