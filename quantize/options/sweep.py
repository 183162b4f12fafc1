"""Expands the lists of a sweep to the settings of each run."""

from itertools import product
from typing import NamedTuple

from quantize.core.choices import MAX_INDEXED_K, Baseline
from quantize.core.errors import UsageError
from quantize.core.settings import Settings
from quantize.options import definitions as option
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings

MAX_RUNS_PER_IMAGE = 100_000


class PlannedRun(NamedTuple):
    """One quantization of an image. A `baseline` uses only the K of `settings`."""

    settings: Settings
    baseline: Baseline | None = None


class SweepSettings(NamedTuple):
    """What a sweep does with every image."""

    settings: Settings  # of the largest K, for what all runs have in common
    k_values: list[int]  # ascending
    runs: list[PlannedRun]  # by method, init, K and seed, and then the baselines

    @property
    def has_one_run_per_k(self) -> bool:
        return len(self.runs) == len(self.k_values)


def resolve_sweep(options: UserOptions) -> SweepSettings:
    """Return every combination of the lists in `options`, or raise UsageError if one is invalid.

    A baseline has no seed or init, so it runs once for each K.
    """
    k_values, baselines = sorted(options[option.K_LIST]), options[option.BASELINE_LIST]
    methods, inits = options[option.METHOD_LIST], options[option.INIT_LIST]
    seeds = options[option.SEED_LIST]
    run_count = len(k_values) * (len(methods) * len(inits) * len(seeds) + len(baselines))
    if run_count > MAX_RUNS_PER_IMAGE:
        raise UsageError(
            f"a sweep has at most {MAX_RUNS_PER_IMAGE:,} runs for each image, not {run_count:,}"
        )
    if baselines and k_values[-1] > MAX_INDEXED_K:
        raise UsageError(f"--baseline takes --k up to {MAX_INDEXED_K}, not {k_values[-1]}")
    if baselines and option.PIN in options:
        raise UsageError("--baseline cannot keep the colors of --pin; give one")

    def resolve_run(method: str, init: str, k: int, seed: int) -> Settings:
        return resolve_settings(options.with_values(method=method, init=init, k=k, seed=seed))

    settings_by_k = [resolve_run(methods[0], inits[0], k, seeds[0]) for k in k_values]
    runs = [PlannedRun(resolve_run(*values)) for values in product(methods, inits, k_values, seeds)]
    runs += [PlannedRun(settings, name) for name in baselines for settings in settings_by_k]
    return SweepSettings(settings_by_k[-1], k_values, runs)
