"""Serializes results to dictionaries of strict JSON. The field names are a public interface."""

from typing import Any

from quantize.core.results import (
    Comparison,
    Distortion,
    FitRecord,
    ImageDescription,
    PaletteEntry,
    PaletteSummary,
    Record,
    SuccessRecord,
    SweepRecord,
    SweepResult,
    UnprocessedRecord,
)

type Json = dict[str, Any]

FIT_FIELDS = ("method", "init", "seed", "space", "effort", "iterations")
RUN_FIELDS = (
    *("input", "status", "reason", "k", *FIT_FIELDS, "colors", "sse", "mse", "psnr", "max_error"),
    *("seconds", "width", "height", "frames", "color_space"),
)


def serialize_record(record: Record) -> Json:
    """Return the report of one input. A record without an image has only the palette fields."""
    fields: Json = {"input": record.input, "output": record.output, "status": record.status}
    if record.reason:
        fields["reason"] = record.reason
    if isinstance(record, SuccessRecord) and record.description is None:
        fields |= {**_serialize_summary(record.summary), "lossless": record.is_lossless}
    elif isinstance(record, SuccessRecord) and record.description:
        fields |= {
            **_serialize_description(record.description),
            **_serialize_summary(record.summary),
            "lossless": record.is_lossless,
            "notes": list(record.description.notes),
            "bytes": {"input": record.input_bytes, "output": record.output_bytes},
        }
    return fields if record.seconds is None else fields | {"seconds": record.seconds}


def serialize_sweep(sweep: SweepResult) -> Json:
    """Return the report of `quantize sweep`."""
    return {
        "input": sweep.input,
        **_serialize_description(sweep.description),
        "distinct_colors": sweep.distinct_color_count,
        "rows": [
            {"k": k, "mse": distortion.mse, "psnr": distortion.psnr, "silhouette": silhouette}
            for k, distortion, silhouette in sweep.rows
        ],
        "elbow": sweep.elbow,
        "clear_elbow": sweep.has_clear_elbow,
        "continuum": sweep.is_continuum,
        "notes": list(sweep.description.notes),
    }


def serialize_runs(record: SweepRecord) -> list[Json]:
    """Return `RUN_FIELDS` and `notes` for each run of `record`, or once if it failed."""
    row: Json = dict.fromkeys(RUN_FIELDS) | {"input": record.input, "status": "ok"}
    if isinstance(record, UnprocessedRecord):
        return [row | {"status": record.status, "reason": record.reason, "notes": []}]
    row |= _serialize_description(record.description)
    return [
        row
        | {"k": run.k, "method": run.method, "init": run.init, "seed": run.seed}
        | {"space": run.space, "effort": run.effort, "iterations": run.iteration_count}
        | _serialize_distortion(run.distortion)
        | {"colors": run.color_count, "seconds": run.seconds}
        | {"notes": list(record.description.notes)}
        for run in record.runs
    ]


def serialize_comparison(comparison: Comparison) -> Json:
    """Return the report of `quantize compare`."""
    return {
        "input": comparison.original,
        "output": comparison.other,
        "status": "ok",
        **_serialize_description(comparison.description),
        "colors": comparison.other_color_count,
        "distinct_colors": comparison.original_color_count,
        "distortion": _serialize_distortion(comparison.distortion),
        "lossless": comparison.is_lossless,
        "ssimulacra2": comparison.ssimulacra2,
        "ssim": comparison.ssim,
        "ciede2000": {"mean": comparison.ciede2000_mean, "p99": comparison.ciede2000_p99},
        "notes": list(comparison.description.notes),
    }


def serialize_entry(entry: PaletteEntry) -> Json:
    """Return one element of a report's `palette` list."""
    return {
        "hex": entry.hex,
        "name": entry.name,
        "rgba": list(entry.stored.to_bytes(4, "little")),
        "dominant_hex": entry.dominant_hex,
        "pixels": entry.pixel_count,
        "share": entry.pixel_fraction,
    }


def serialize_fit_settings(fit: FitRecord) -> Json:
    """Return the `FIT_FIELDS` of `fit`, which JSON and CSV reports share."""
    values = fit.method, fit.init, fit.seed, fit.space, fit.effort, len(fit.costs)
    return dict(zip(FIT_FIELDS, values, strict=True))


def _serialize_description(description: ImageDescription) -> Json:
    return {
        "width": description.width,
        "height": description.height,
        "frames": description.frame_count,
        "color_space": description.color_space,
    }


def _serialize_summary(summary: PaletteSummary) -> Json:
    fit = summary.fit
    return {
        "k": summary.k,
        "colors": summary.color_count,
        "distinct_colors": summary.distinct_color_count,
        "palette": [*map(serialize_entry, summary.entries)],
        "distortion": _serialize_distortion(summary.distortion),
        "ssimulacra2": summary.ssimulacra2,
        "dither": summary.dither,
        "fit": {
            **serialize_fit_settings(fit),
            "converged": fit.stop_reason != "max-iter",
            "stopped": fit.stop_reason,
            "cost_history": list(fit.costs),
        },
    }


def _serialize_distortion(distortion: Distortion) -> Json:
    return {
        "sse": distortion.sse,
        "mse": distortion.mse,
        "psnr": distortion.psnr,
        "max_error": distortion.max_error,
    }
