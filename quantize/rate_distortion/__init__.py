"""Rate-distortion optimization: the smallest file for a score, or the best score for a size.

A parser chooses the palette indices that minimize D + λR, where D is the squared error weighted
by its visibility and R is the estimated number of compressed bits. A higher λ gives a smaller file
and a lower SSIMULACRA2 score. The search ranks palettes of several sizes on a small proxy of the
image, then solves for the λ at which the best palette just meets the constraint on the whole image.

The modules, in reading order:

- `solver`: the score and size constraints, and the root finder for log2(λ).
- `rate_control`: λ per frame, to meet a score in one pass over an animation.
- `flat_pixels`: the pixels that keep their nearest entry. `color.masking` weights the others.
- `deflate`: the parser for every format but GIF.
- `tiles`, `frame_reference`, `lzw`: for GIF, each frame's changes, their weights, and its parser.
- `subject`: the image without its plain margins, on which the score must be met.
- `task`: the inputs of a search, and the encoding of its result.
- `proxy`: the tiles or frames that represent a large image.
- `backends`: one interface to both parsers, which parses and scores an image.
- `evaluator`: one palette at any λ.
- `candidates`: the ranking and refitting of palettes.
- `search`: the complete search for one palette.
- `scenes`: one palette per scene, for a GIF of natural video.
"""

from quantize.core.choices import MAX_INDEXED_K
from quantize.core.model import DecodedImage
from quantize.core.settings import RateDistortionTarget, Settings
from quantize.measure.ssimulacra2 import score_image
from quantize.palette.builder import PaletteBuilder
from quantize.rate_distortion.flat_pixels import is_natural
from quantize.rate_distortion.search import PaletteSearch
from quantize.rate_distortion.subject import find_subject
from quantize.rate_distortion.task import EncodedResult, RateDistortionTask
lazy from quantize.rate_distortion.scenes import optimize_scenes


def optimize_image(
    reference: DecodedImage, builder: PaletteBuilder, settings: Settings, keeps_border: bool
) -> EncodedResult:
    """Return the encoding of `reference` that best meets `settings.rd_target`.

    With `keeps_border`, the outermost pixels keep their nearest palette entries.
    """
    target = settings.rd_target
    assert target
    search = _create_search(reference, builder, settings, keeps_border)
    result, task, k = _run_search(search, target), search.task, search.k
    if task.subject is None:
        return result
    score = score_image(result.image, settings.jobs)
    if target.quality is not None and score < target.quality <= result.score:  # rare: noisy margins
        return _run_search(PaletteSearch(task._replace(subject=None), k), target)
    return result._replace(score=score, subject_score=result.score)


def estimate_size(
    reference: DecodedImage, builder: PaletteBuilder, settings: Settings, score: float
) -> float:
    """Return the approximate size in bytes of `reference` at `score`, measured on a proxy."""
    return _create_search(reference, builder, settings, False).estimate_size_at_score(score)


def _create_search(
    reference: DecodedImage, builder: PaletteBuilder, settings: Settings, keeps_border: bool
) -> PaletteSearch:
    format, subject = settings.output_format, find_subject(reference.pixels)
    content = subject, is_natural(reference.pixels)
    task = RateDistortionTask(reference, builder, format, settings.encoder, keeps_border, *content)
    return PaletteSearch(task, min(settings.palette_size.k, MAX_INDEXED_K))


def _run_search(search: PaletteSearch, target: RateDistortionTarget) -> EncodedResult:
    if search.allows_scene_palettes(target):
        return optimize_scenes(search, target)
    return search.optimize(target)
