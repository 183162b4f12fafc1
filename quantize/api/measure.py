"""`compare()` and `sweep()`: the results of those commands as data."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, Never

from quantize.api.inputs import ImageLike, convert_image, is_image_sequence
from quantize.api.keywords import Color, Size, document_options, parse_keywords
from quantize.api.messages import translate_errors, translate_flags, translate_report
from quantize.api.result import PathLike
from quantize.batch.model import Job
from quantize.batch.sweep import measure_runs, plan_inputs, sweep_source
from quantize.core.atomic import write_file
from quantize.core.choices import Effort, SpaceName
from quantize.core.errors import QuantizeError, UsageError, prefix_errors
from quantize.core.paths import get_suffix, parse_choice
from quantize.core.results import SweepRecord, SweepResult, SweptImage, UnprocessedRecord
from quantize.core.text import align_columns, escape_unprintable
from quantize.formats.report import serialize_comparison, serialize_runs, serialize_sweep
from quantize.options.definitions import SWEEP_OPTIONS
from quantize.options.resolver import resolve_settings
from quantize.options.sweep import SweepSettings, resolve_sweep
from quantize.pipeline import sweep_k_values
from quantize.prepare.loader import load_image
from quantize.reports.comparison import compare_images
from quantize.reports.plotting import FIGURE_FORMATS
from quantize.reports.sweep_files import REPORT_FORMATS, encode_sweep_report
from quantize.reports.sweep_table import BOLD_NOTE, MARKED_NOTE, TEXT_COLUMN_COUNT, SweepTable
lazy from quantize.reports.charts import draw_method_chart, draw_sweep_chart
lazy from quantize.reports.notebook import render_sweep_table


def compare(
    original: ImageLike,
    other: ImageLike,
    *,
    crop: str | None = None,
    resize: Size | None = None,
    background: Color | None = None,
    alpha_threshold: int | None = None,
    jobs: int | None = None,
    max_pixels: int | None = None,
    **unknown: Never,
) -> dict[str, Any]:
    """Return the dictionary that `quantize compare --json` prints for two images of one size.

    It has `distortion` (`sse`, `mse`, `psnr` and `max_error`), `ssimulacra2`, `ssim` and
    `ciede2000`. Each image is a `Result`, or anything that `quantize` takes as one image.

    >>> import numpy as np
    >>> compare(np.uint8([[0, 10]]), np.uint8([[5, 5]]))["distortion"]["mse"]
    75.0
    """
    arguments = locals()
    with translate_errors(original, other):
        settings = resolve_settings(parse_keywords(arguments))
        sources = [convert_image(image, settings) for image in (original, other)]
        paths = [source if isinstance(source, str) else None for source in sources]
        comparison = compare_images((paths[0], sources[0]), (paths[1], sources[1]), settings)
    return translate_report(serialize_comparison(comparison))


class Sweep:
    """The results of `sweep`. A notebook shows its table."""

    def __init__(self, records: list[SweepRecord], curve: SweepResult | None = None) -> None:
        self._records, self._curve = records, curve
        self._table = SweepTable.from_records(records)

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The rows of a `.json` report: one for each run, and one for each input that failed."""
        return [translate_report(row) for item in self._records for row in serialize_runs(item)]

    @property
    def table(self) -> list[dict[str, Any]]:
        """`mse_mean` and `mse_std` over seeds, for each `method`, `init` and `k`."""
        return [
            {"method": cell.method, "init": cell.init, "k": cell.k}
            | {"images": len(self._table.images), "seeds": cell.seed_count}
            | {"mse_mean": cell.mean, "mse_std": cell.deviation}
            for cells in self._table.rows.values()
            for cell in cells
        ]

    @property
    def curve(self) -> dict[str, Any] | None:
        """The silhouettes and the elbow, for one image with one run for each K; otherwise None."""
        return translate_report(serialize_sweep(self._curve)) if self._curve else None

    def save(self, path: PathLike) -> None:
        """Write a report (json, csv, md or tex) or a plot (png, pdf or svg), by the suffix."""
        path = os.fspath(path)
        format = parse_choice((*REPORT_FORMATS, *FIGURE_FORMATS), get_suffix(path), "a sweep")
        if format not in ("png", "pdf", "svg"):
            contents = encode_sweep_report(self._records, format)
        elif self._curve:
            contents = draw_sweep_chart(self._curve, format)
        else:
            contents = draw_method_chart(self._table, format)
        write_file(path, contents)

    def __repr__(self) -> str:
        lines = []
        for block in self._table.format_blocks(TEXT_COLUMN_COUNT):
            lines += [*align_columns([[cell.marked_text for cell in row] for row in block]), ""]
        return "\n".join(lines + self._describe(MARKED_NOTE))

    def _repr_html_(self) -> str:
        return render_sweep_table(self._table, self._describe(BOLD_NOTE))

    def _describe(self, best_note: str) -> list[str]:
        """Return the caption, and the reason for each input that failed."""
        failures = (item for item in self._records if isinstance(item, UnprocessedRecord))
        lines = [escape_unprintable(f"{item.input}: {item.reason}") for item in failures]
        return self._table.format_caption(best_note) + lines


def sweep(
    images: ImageLike | Iterable[ImageLike],
    k: int | str | Iterable[int] | None = None,
    *,
    method: str | Iterable[str] | None = None,
    init: str | Iterable[str] | None = None,
    seed: int | str | Iterable[int] = 0,
    baseline: str | Iterable[str] | None = None,
    crop: str | None = None,
    resize: Size | None = None,
    background: Color | None = None,
    alpha_threshold: int | None = None,
    space: SpaceName | None = None,
    pin: str | Iterable[Color] | None = None,
    effort: Effort | None = None,
    sample: int | str | None = None,
    restarts: int | None = None,
    swaps: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    fuzziness: float | None = None,
    bandwidth: float | None = None,
    jobs: int | None = None,
    max_pixels: int | None = None,
    **unknown: Never,
) -> Sweep:
    """Measure every combination of `k`, `method`, `init` and `seed` on each of `images`.

    `images` is an image, a directory, or an iterable of them. An image that fails is omitted from
    every cell of the table, and has a row in `runs`. Raises `QuantizeError` if all fail.

    >>> import numpy as np
    >>> [cell["mse_mean"] for cell in sweep(np.uint8([[0, 10]]), k=[1, 2]).table]
    [75.0, 0.0]
    """
    arguments = locals()
    with translate_errors(images) as file_names:
        settings = resolve_sweep(parse_keywords(arguments, SWEEP_OPTIONS))
        is_list = is_image_sequence(images)
        if settings.has_one_run_per_k and not (is_list or _is_directory(images)):
            return _sweep_curve(images, settings)
        items: Any = images if is_list else [images]
        records = [
            record
            for index, image in enumerate(items)
            for record in _sweep_item(f"image {index}", image, settings)
        ]
        if not records:
            raise UsageError("there are no images to sweep")
        if isinstance(first := records[0], UnprocessedRecord) and not any(
            isinstance(record, SweptImage) for record in records
        ):
            file_names.append(first.input)
            raise QuantizeError(f"{first.input}: {first.reason}")
        return Sweep([*map(_translate_reason, records)])


def _translate_reason(record: SweepRecord) -> SweepRecord:
    if isinstance(record, SweptImage):
        return record
    return record._replace(reason=translate_flags(record.reason))


def _is_directory(image: object) -> bool:
    return isinstance(image, str | os.PathLike) and os.path.isdir(image)


def _sweep_curve(image: object, sweep: SweepSettings) -> Sweep:
    source = convert_image(image, sweep.settings)
    path = source if isinstance(source, str) else None
    with prefix_errors(path):
        name, prepared = path or "image 0", load_image(source, sweep.settings)
        curve = sweep_k_values(name, prepared, sweep.k_values)
        return Sweep([measure_runs(name, prepared, sweep)], curve)


def _sweep_item(name: str, image: object, sweep: SweepSettings) -> Iterator[SweepRecord]:
    """Yield the record of `image`, which is called `name` unless it is a path, or of its files."""
    settings = sweep.settings
    try:
        source = convert_image(image, settings)
    except QuantizeError as error:
        yield UnprocessedRecord(name, "failed", str(error))
        return
    if not isinstance(source, str) or not os.path.isdir(source):
        yield sweep_source(
            source if isinstance(source, str) else name, source, sweep, settings.jobs
        )
        return
    for step in plan_inputs([source], settings.max_pixels):
        if isinstance(step, Job):
            yield sweep_source(step.name, step.source, sweep, settings.jobs)
        else:
            yield step


document_options(compare)
document_options(sweep, SWEEP_OPTIONS)
