"""Distortion and speed of the Python API, from array to indices, against other k-means tools."""

import csv
import time

import faiss
import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans

import quantize
from benchmarks.common import (
    compute_geomean,
    format_verdict,
    list_images,
    print_table,
    read_pixels,
    time_call,
)
from benchmarks.octree import quantize_with_octree

K_VALUES = (2, 4, 10, 16, 64, 256)
IDLE_SECONDS = 0.05  # OpenMP threads busy-wait after faiss or scikit-learn returns


def quantize_with_api(pixels, k, **options):
    """Return the palette and indices from `quantize`."""
    result = quantize.quantize(pixels, k, **options)
    return result.palette, result.indices


def quantize_with_faiss(pixels, k):
    """Return the centers and labels from faiss with its defaults."""
    points = pixels.reshape(-1, 3).astype(np.float32)
    model = faiss.Kmeans(3, k)
    model.train(points)
    return model.centroids, model.index.search(points, 1)[1]


def quantize_with_sklearn(pixels, k, estimator=KMeans):
    """Return the centers and labels from a scikit-learn `estimator` with its defaults."""
    model = estimator(k, random_state=0).fit(pixels.reshape(-1, 3).astype(np.float32))
    return model.cluster_centers_, model.labels_


def measure_quantizer(quantizer, images, k, repeats=3, **options):
    """Return the MSE of each image with an 8-bit palette, and the geometric mean time in ms."""
    time.sleep(IDLE_SECONDS)
    errors, times = [], []
    for pixels in images:
        seconds, (palette, indices) = time_call(quantizer, pixels, k, repeats=repeats, **options)
        output_pixels = np.rint(palette.astype(float))[indices.reshape(-1)]
        errors.append(((output_pixels - pixels.reshape(-1, 3)) ** 2).sum(axis=1).mean())
        times.append(1000 * seconds)
    return np.array(errors), compute_geomean(times)


def run_fit(image_directory, _):
    """Compare each effort with scikit-learn, faiss and the best known MSE."""
    paths = list_images(image_directory, "kodak", "paintings")
    images = [read_pixels(path) for path in paths]
    best_known, best_known_path = {}, image_directory.parent / "best-known.csv"
    if best_known_path.exists():
        rows = csv.DictReader(best_known_path.read_text().splitlines())
        best_known = {
            (image_directory / row["image"], int(row["k"])): float(row["mse"]) for row in rows
        }

    distortion_rows, speed_rows = [], []
    for k in K_VALUES:
        results = {
            effort: measure_quantizer(
                quantize_with_api, images, k, 1 if effort == "best" else 3, effort=effort
            )
            for effort in ("fast", "normal", "best")
        }
        results |= {
            "sklearn": measure_quantizer(quantize_with_sklearn, images, k, 1),
            "faiss": measure_quantizer(quantize_with_faiss, images, k),
        }
        min_errors = np.min([errors for errors, _ in results.values()], axis=0)
        best_errors = np.array(
            [
                best_known.get((path, k), min_error)
                for path, min_error in zip(paths, min_errors, strict=True)
            ]
        )
        mse_ratios = {
            name: compute_geomean(errors / best_errors) for name, (errors, _) in results.items()
        }
        max_ratio = max(results["normal"][0] / best_errors)
        target_ratio = min(1.008 if k == 256 else 1.005, mse_ratios["sklearn"])
        is_met = (
            mse_ratios["normal"] <= target_ratio
            and max_ratio <= 1.02
            and mse_ratios["best"] <= 1.002
            and mse_ratios["fast"] <= 1.06
        )
        distortion_rows.append(
            [
                k,
                *(f"{value:.4f}" for value in mse_ratios.values()),
                f"{max_ratio:.3f}",
                format_verdict(is_met),
            ]
        )
        ms = {name: milliseconds for name, (_, milliseconds) in results.items()}
        faiss_speedup, sklearn_speedup = ms["faiss"] / ms["normal"], ms["sklearn"] / ms["normal"]
        is_met = faiss_speedup >= 2 and (k < 16 or sklearn_speedup >= 30)
        speed_rows.append(
            [
                k,
                *(f"{value:,.1f}" for value in ms.values()),
                f"{faiss_speedup:.1f}x",
                f"{sklearn_speedup:.0f}x",
                format_verdict(is_met),
            ]
        )
    headings = ["K", "fast", "normal", "best", "scikit-learn", "faiss"]
    print_table(
        "MSE over the best known", [*headings, "normal, worst image", "Targets"], distortion_rows
    )
    print_table(
        "Milliseconds, array to indices",
        [*headings, "faiss / normal", "scikit-learn / normal", "Targets"],
        speed_rows,
    )


def run_light(image_directory, _):
    """Compare `effort="fast"` with the octree, and `minibatch` with MiniBatchKMeans."""
    images = [read_pixels(path) for path in list_images(image_directory, "kodak")]

    def build_row(name, k, options, peer_name, peer_result, meets_target):
        errors, ms = measure_quantizer(quantize_with_api, images, k, **options)
        peer_errors, peer_ms = peer_result
        mse_ratio = compute_geomean(errors / peer_errors)
        return [
            name,
            k,
            f"{ms:.1f}",
            peer_name,
            f"{peer_ms:.1f}",
            f"{mse_ratio:.3f}",
            format_verdict(meets_target(ms / peer_ms, mse_ratio)),
        ]

    def generate_rows():
        peer_result = measure_quantizer(quantize_with_octree, images, 16)
        yield build_row(
            "effort fast",
            16,
            {"effort": "fast"},
            "Pillow fast octree",
            peer_result,
            lambda time_ratio, mse_ratio: time_ratio <= 2 and mse_ratio < 1 / 3,
        )
        for k in (16, 64, 256):
            peer_result = measure_quantizer(
                quantize_with_sklearn, images, k, 1, estimator=MiniBatchKMeans
            )
            yield build_row(
                "minibatch",
                k,
                {"method": "minibatch"},
                "MiniBatchKMeans",
                peer_result,
                lambda time_ratio, mse_ratio: time_ratio <= 1 / 20 and mse_ratio <= 1,
            )

    print_table(
        "Light methods",
        ["Ours", "K", "ms", "Peer", "Peer ms", "MSE / peer's", "Targets"],
        generate_rows(),
    )
