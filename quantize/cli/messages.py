"""Formats results as lines and tables for the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from quantize.cli.console import TextTable
from quantize.core.results import (
    Comparison,
    Distortion,
    PaletteEntry,
    Record,
    SuccessRecord,
    SweepResult,
)
from quantize.core.text import format_bytes, format_count, format_percent, format_psnr
lazy from quantize.reports.sweep_table import TEXT_COLUMN_COUNT, SweepTable


def build_palette_table(entries: list[PaletteEntry]) -> TextTable:
    hex_codes = [entry.hex for entry in entries]
    columns = {
        "Color": hex_codes,
        "Share": [format_percent(entry.pixel_fraction) for entry in entries],
        "Pixels": [f"{entry.pixel_count:,}" for entry in entries],
    }
    if any(entry.dominant is not None for entry in entries):
        columns["Dominant"] = [entry.dominant_hex or "-" for entry in entries]
    if any(entry.name for entry in entries):
        columns["Name"] = [entry.name or "-" for entry in entries]
    return TextTable([*columns], [*zip(*columns.values(), strict=True)], hex_codes)


def format_headline(record: SuccessRecord) -> str:
    """Return the paths, color counts and sizes before and after."""
    color_counts = record.summary.distinct_color_count, record.summary.color_count
    text = _format_color_change(record.input, record.output, *color_counts)
    if record.input_bytes and record.output_bytes:
        text += f", {_format_size_change(record.input_bytes, record.output_bytes)}"
    return text


def format_metrics(record: SuccessRecord) -> str:
    return _format_distortion(record.summary.distortion, record.is_lossless) + _format_score(record)


def format_batch_line(record: SuccessRecord, shows_palette: bool) -> str:
    """Return the one line that a batch prints for `record`: its palette, or its headline."""
    if shows_palette:
        entries = record.summary.entries
        colors = (f"{entry.hex} ({entry.name})" if entry.name else entry.hex for entry in entries)
        return f"{record.input}: {' '.join(colors)}"
    psnr = format_psnr(record.summary.distortion.psnr, record.is_lossless)
    return f"{format_headline(record)}, PSNR {psnr}{_format_score(record)}"


def build_sweep_table(sweep: SweepResult) -> TextTable:
    mark = "<- elbow" if sweep.has_clear_elbow else "<- gentle bend"
    rows = [
        (
            str(k),
            f"{distortion.mse:,.1f}",
            format_psnr(distortion.psnr, sweep.description.is_exact),
            "-" if silhouette is None else f"{silhouette:.3f}",
            mark if k == sweep.elbow else "",
        )
        for k, distortion, silhouette in sweep.rows
    ]
    return TextTable(("K", "MSE", "PSNR", "Silhouette", ""), rows)


def describe_elbow(sweep: SweepResult) -> list[str]:
    k = sweep.elbow
    lines = [f"The elbow is at K = {k}: further colors add much less."]
    if not sweep.has_clear_elbow:
        lines = [f"There is no clear elbow: the error falls smoothly, and bends most near K = {k}."]
    continuum = "The silhouette is low: the colors form a continuum rather than separate clusters."
    return [*lines, continuum] if sweep.is_continuum else lines


def build_method_tables(table: SweepTable) -> Iterator[TextTable]:
    """Yield `table` in blocks that fit a terminal. A pipe has no bold, so the best has a mark."""
    for heading, *rows in table.format_blocks(TEXT_COLUMN_COUNT):
        bold_cells = {
            (row_index, column_index)
            for row_index, row in enumerate(rows)
            for column_index, cell in enumerate(row)
            if cell.is_best
        }
        texts = [[cell.marked_text for cell in row] for row in rows]
        yield TextTable([cell.text for cell in heading], texts, bold_cells=bold_cells)


def describe_comparison(comparison: Comparison) -> list[str]:
    ssim = "needs 7x7 pixels" if comparison.ssim is None else f"{comparison.ssim:.4f}"
    mean, p99 = comparison.ciede2000_mean, comparison.ciede2000_p99
    ciede2000 = f"mean {mean:.2f}, 99th percentile {p99:.2f}"
    color_counts = comparison.original_color_count, comparison.other_color_count
    return [
        _format_color_change(comparison.original, comparison.other, *color_counts),
        _format_distortion(comparison.distortion, comparison.is_lossless),
        f"SSIMULACRA2 {comparison.ssimulacra2:.1f}, SSIM {ssim}, CIEDE2000 {ciede2000}",
    ]


class _Sums:
    """Sizes and distortion, summed over the results for one K."""

    def __init__(self) -> None:
        self.file_count = self.input_bytes = self.output_bytes = self.pixel_count = 0
        self.sse, self.is_lossless = 0.0, True

    def add(self, record: SuccessRecord) -> None:
        self.file_count += 1
        self.input_bytes += record.input_bytes or 0
        self.output_bytes += record.output_bytes or 0
        self.pixel_count += record.summary.distortion.pixel_count
        self.sse += record.summary.distortion.sse
        self.is_lossless &= record.is_lossless

    def __str__(self) -> str:
        distortion = Distortion(self.sse, self.pixel_count)
        text = f"MSE {distortion.mse:,.1f}, PSNR {format_psnr(distortion.psnr, self.is_lossless)}"
        if not self.output_bytes:
            return text
        return f"{_format_size_change(self.input_bytes, self.output_bytes)}; {text}"


class BatchTotals:
    """The running sums for a batch's summary. `success_label` follows the count of successes."""

    def __init__(self, success_label: str, has_k_list: bool) -> None:
        self._success_label, self._has_k_list = success_label, has_k_list
        self.status_counts: Counter[str] = Counter()
        self._sums: defaultdict[int | None, _Sums] = defaultdict(_Sums)

    def add(self, record: Record | None, k: int | None = None) -> None:
        """Count `record`, which is None for a file that is not an image. `k` is from a list."""
        self.status_counts[record.status if record else "ignored"] += 1
        if isinstance(record, SuccessRecord):
            self._sums[k].add(record)

    def format_lines(self) -> list[str]:
        """Return the counts by status with the sums, which a `--k` list has for each K."""
        counts, noun = self.status_counts, "result" if self._has_k_list else "file"
        parts = [f"{format_count(counts['ok'], noun)} {self._success_label}"]
        parts += [
            f"{counts[status]:,} {status}" for status in ("skipped", "failed") if counts[status]
        ]
        if ignored := counts["ignored"]:
            parts.append(f"{ignored:,} ignored as not {'an image' if ignored == 1 else 'images'}")
        if None in self._sums:
            return [f"{', '.join(parts)}; {self._sums[None]}"]
        return [", ".join(parts)] + [
            f"K = {k}: {format_count(sums.file_count, 'file')}; {sums}"
            for k, sums in self._sums.items()
        ]


def _format_distortion(distortion: Distortion, is_lossless: bool) -> str:
    psnr = format_psnr(distortion.psnr, is_lossless)
    return f"MSE {distortion.mse:,.1f}, PSNR {psnr}, largest error {distortion.max_error:.1f}"


def _format_score(record: SuccessRecord) -> str:
    score = record.summary.ssimulacra2
    return "" if score is None else f", SSIMULACRA2 {score:.1f}"


def _format_color_change(
    input: str | None, output: str | None, input_count: int | None, output_count: int
) -> str:
    paths = " -> ".join(dict.fromkeys(filter(None, (input, output))))
    before = f"{input_count:,} -> " if input_count else ""
    return f"{paths}: {before}{format_count(output_count, 'color')}"


def _format_size_change(before: int, after: int) -> str:
    return f"{format_bytes(before)} -> {format_bytes(after)} ({after / before - 1:+.0%})"
