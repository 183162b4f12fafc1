"""Compiling kernels, caching them, and both ways of loading them."""

import ast
import graphlib
import math
import os
import pickle
import pkgutil
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from quantize import kernels, quantize
from quantize.kernels import simd
from quantize.kernels.arrays import Bytes, Floats, Floats2D, Longs, ReadOnlyBytes, Words, Words2D
from quantize.kernels.runtime import cache, compiler, loader
from quantize.kernels.runtime.kernel import Kernel
from quantize.kernels.simd import (
    absolute,
    extract_lane,
    load,
    minimum,
    reduce_min,
    reduce_sum,
    splat,
    store,
    to_bitmask,
    where,
)
from tests.conftest import COMMAND
from tests.images import ROOT

MODULES = [
    import_module(f"quantize.kernels.{module.name}")
    for module in pkgutil.iter_modules(kernels.__path__)
]
KERNELS = sorted(
    {value for module in MODULES for value in vars(module).values() if isinstance(value, Kernel)},
    key=lambda kernel: kernel.name,
)
PACK_SCRIPT = """
import os, sys, numpy as np
from quantize.kernels import pixels
from quantize.kernels.runtime import kernel, loader
kernel.compile_listeners.append(lambda: print("compiling"))
{}
colors = np.zeros(1, np.uint32)
pixels.pack_rgb(np.uint8([1, 2, 3]), colors.view(np.uint8))
print(hex(colors[0]))
"""
COLD, WARM = ["compiling", "0xff030201"], ["0xff030201"]
# A CPU that Linux does not describe uses the same loader as macOS, Windows and ARM.
FORCE_LLVM = "loader.CPU_INFO = os.devnull"
needs_mmap_loading = pytest.mark.skipif(
    not loader.supports_mmap_loading(), reason="needs Linux x86-64"
)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
NOBODY = 65534
MDWE_UNSUPPORTED = 77  # exit code
DENY_EXECUTABLE_MEMORY = f"""
import ctypes, sys
PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN = 65, 1
arguments = map(ctypes.c_ulong, (PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0))
if sys.platform != "linux" or ctypes.CDLL(None).prctl(PR_SET_MDWE, *arguments):
    sys.exit({MDWE_UNSUPPORTED})
"""


def start_script(script=PACK_SCRIPT, setup="", cache_directory="cache", **environment):
    environ = os.environ | {"QUANTIZE_CACHE_DIR": os.path.abspath(cache_directory), **environment}
    return subprocess.Popen(
        [sys.executable, "-c", script.format(setup)],
        env=environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def read_output(process):
    return process.communicate()[0].split()


@pytest.fixture(params=[pytest.param("mmap", marks=needs_mmap_loading), "llvm"])
def make_kernel(request, monkeypatch):
    """Return a kernel decorator that bypasses the cache and uses one loader."""
    monkeypatch.delenv("NUMBA_BOUNDSCHECK", raising=False)
    monkeypatch.setattr(cache, "get_directory", lambda: None)
    if request.param == "llvm":
        monkeypatch.setattr(loader, "supports_mmap_loading", lambda: False)
    return Kernel


@pytest.fixture
def reset_cache(monkeypatch):
    """Use an empty cache, and return a function that clears the memoized cache directory."""
    monkeypatch.setenv("QUANTIZE_CACHE_DIR", "above/cache")
    cache.get_directory.cache_clear()
    yield cache.get_directory.cache_clear
    cache.get_directory.cache_clear()


@needs_mmap_loading
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_both_loaders_load_every_kernel(kernel):
    code = cache.read_object(kernel.name) or kernel._compile()
    assert loader.load_with_mmap(code)
    assert loader.load_with_llvm(code)


def test_llvm_loader_gives_the_same_bytes_and_needs_no_numba_when_cached():
    script = f"""
import os, sys
from quantize import quantize
from quantize.kernels.runtime import loader
{FORCE_LLVM}
quantize("in.png", 4).save("plain.png")
quantize("in.png", 16, web=True).save("web.gif")
print("llvmlite" in sys.modules, "numba" in sys.modules)
"""
    for compiles in ("True", "False"):
        assert read_output(start_script(script)) == ["True", compiles]
        assert Path("plain.png").read_bytes() == quantize("in.png", 4).encode()
        assert Path("web.gif").read_bytes() == quantize("in.png", 16, web=True).encode("gif")


@pytest.mark.parametrize("loader_setup", ["", FORCE_LLVM], ids=["default", "llvm"])
def test_cache_survives_concurrent_writers_and_recovers_from_corruption(loader_setup):
    processes = [start_script(setup=loader_setup) for _ in range(3)]
    assert [read_output(process)[-1:] for process in processes] == [WARM] * 3
    assert read_output(start_script(setup=loader_setup)) == WARM
    (path,) = Path("cache").glob("*/*")
    for corrupt in (b"", path.read_bytes()[:-40] + b"?" * 40):
        path.write_bytes(corrupt)
        assert read_output(start_script(setup=loader_setup)) == COLD
    assert read_output(start_script(setup=loader_setup)) == WARM


@needs_mmap_loading
def test_different_cpu_invalidates_the_cache():
    Path("cpuinfo").write_text("flags : fpu sse2\n")
    renamed = "import llvmlite.binding as llvm; llvm.get_host_cpu_name = lambda: 'x86-64'"
    for setup in ("", "loader.CPU_INFO = 'cpuinfo'", FORCE_LLVM, f"{FORCE_LLVM}; {renamed}"):
        assert read_output(start_script(setup=setup)) == COLD


@pytest.mark.parametrize("bounds_check", ["0", "1"])
def test_numba_disable_jit_applies_only_to_the_callers_functions(bounds_check):
    script = PACK_SCRIPT + "import numba; print(numba.njit(function := lambda: 0) is function)"
    process = start_script(script, NUMBA_DISABLE_JIT="1", NUMBA_BOUNDSCHECK=bounds_check)
    assert read_output(process)[-2:] == [*WARM, "True"]


def run_without_executable_memory(script):
    """Return the exit code and output lines of `script`, run under `PR_SET_MDWE`."""
    process = start_script(DENY_EXECUTABLE_MEMORY + script)
    lines = process.communicate()[0].splitlines()
    if process.returncode == MDWE_UNSUPPORTED:
        pytest.skip("needs PR_SET_MDWE, from Linux 6.3")
    return process.returncode, lines


@pytest.mark.parametrize("loader_setup", ["", FORCE_LLVM], ids=["default", "llvm"])
def test_denied_executable_memory_raises_with_a_cold_or_warm_cache(loader_setup):
    for expected in (COLD, WARM):
        exit_code, lines = run_without_executable_memory(PACK_SCRIPT.format(loader_setup))
        assert exit_code == 1
        assert "QuantizeError: the system denies executable memory" in lines[-1]
        assert read_output(start_script(setup=loader_setup)) == expected


@pytest.mark.parametrize("arguments", ["in.png -o out.png", "in.png copy.png -o out/ --jobs 2"])
def test_denied_executable_memory_is_a_one_line_error(arguments):
    shutil.copy("in.png", "copy.png")
    script = f"from quantize.cli.app import run; sys.exit(run({arguments.split()}))"
    exit_code, (line,) = run_without_executable_memory(script)
    assert exit_code == 1
    assert "denies executable memory" in line


def test_kernel_runs_without_a_writable_cache():
    assert read_output(start_script(cache_directory="in.png/cache")) == COLD


def test_source_change_invalidates_the_cache():
    shutil.copytree(ROOT / "quantize", "quantize", ignore=shutil.ignore_patterns("__pycache__"))
    assert read_output(start_script()) == COLD
    source = Path("quantize/kernels/pixels.py")
    source.write_text(source.read_text().replace("3] = 255", "3] = 127"))
    assert read_output(start_script()) == ["compiling", "0x7f030201"]


def test_inaccessible_home_directory_only_warns():
    os.mkdir("home", 0)
    # Root bypasses permissions, but a name that is too long fails the same system calls.
    home = os.path.abspath("home" if os.geteuid() else "x" * 300)
    environ = os.environ | {"HOME": home, "XDG_CACHE_HOME": "", "QUANTIZE_CACHE_DIR": ""}
    result = subprocess.run(
        [*COMMAND, "compare", "in.png", "in.png"], env=environ, capture_output=True
    )
    os.rmdir("home")
    assert result.returncode == 0
    assert b"set QUANTIZE_CACHE_DIR" in result.stderr


@pytest.mark.parametrize("level", range(4), ids=["file", "directory", "cache", "parent"])
@pytest.mark.parametrize(
    "expose",
    [
        pytest.param(lambda path: path.chmod(0o707), id="world"),
        pytest.param(lambda path: os.chown(path, NOBODY, -1), id="owner", marks=needs_root),
        pytest.param(
            lambda path: (os.chown(path, -1, NOBODY), path.chmod(0o770)),
            id="group",
            marks=needs_root,
        ),
    ],
)
def test_cache_writable_by_other_users_is_ignored(reset_cache, level, expose):
    cache.write_object("name", b"old")
    assert cache.read_object("name") == b"old"
    path = cache.get_directory() / "name"
    expose([path, *path.parents][level])
    reset_cache()
    assert cache.read_object("name") is None
    cache.write_object("name", b"new")  # replaces a file, but does not write to an unsafe directory
    assert cache.read_object("name") == (None if level else b"new")
    assert path.read_bytes().endswith(b"old" if level else b"new")


def test_a_cache_below_a_sticky_directory_is_private_under_any_umask(reset_cache):
    os.mkdir("above")
    os.chmod("above", 0o1777)
    previous = os.umask(0)
    try:
        cache.write_object("name", b"code")
    finally:
        os.umask(previous)
    reset_cache()
    assert cache.read_object("name") == b"code"


def test_permissions_above_the_home_directory_are_ignored(reset_cache, monkeypatch):
    os.makedirs("above/cache", 0o700)
    os.chmod("above", 0o777)
    monkeypatch.setenv("HOME", os.path.abspath("above/cache"))
    assert cache.get_directory()


def test_fork_during_compilation_does_not_deadlock():
    fork = """
import signal, threading, warnings
warnings.simplefilter("ignore", DeprecationWarning)
compiling = threading.Event()
kernel.compile_listeners[:] = [compiling.set]
threading.Thread(target=pixels.permute_indices.load).start()
compiling.wait()
signal.alarm(120)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(120)
"""
    assert read_output(start_script(setup=fork)) == WARM


def test_compiling_ahead_fills_the_cache():
    subprocess.run([sys.executable, "-m", "quantize.cli.precompile", "dithered"], check=True)
    assert cache.read_object("dither.diffuse_errors")


def test_the_runtime_has_no_import_cycle():
    def iter_imports(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and "runtime" in node.module:
                module = node.module.partition("runtime.")[2]
                yield from [module] if module else [alias.name for alias in node.names]

    paths = (ROOT / "quantize/kernels/runtime").glob("*.py")
    graphlib.TopologicalSorter({path.stem: [*iter_imports(path)] for path in paths}).prepare()


@pytest.mark.parametrize(
    "call",
    [
        "pixels.pack_rgb(np.uint8([1]), np.zeros(36, np.uint8))",
        "nearest.compute_bounding_boxes(np.zeros((3, 15), 'f'), 16, np.zeros((1, 2, 3), 'f'))",
    ],
)
def test_with_bounds_checks_an_index_out_of_range_fails(call):
    script = "import numpy as np; from quantize.kernels import nearest, pixels; " + call
    assert "IndexError:" in read_output(start_script(script, NUMBA_BOUNDSCHECK="1"))


def apply_every_operation(row: Floats, out: Floats2D) -> float:
    a, b = load(row, 0), load(row, 3)
    store(out[0], 0, where(a < b, a + b, a - b))
    store(out[1], 0, minimum(a * b, absolute(a / b)))
    store(out[2], 0, splat(reduce_min(a) + reduce_sum(b) + extract_lane(a, 5)))
    return float(
        to_bitmask(a <= b)
        + to_bitmask(a != b)
        + simd.find_lowest_bit(40)
        + simd.find_highest_bit(40)
    )


def test_vector_operations_match_their_numpy_definitions(make_kernel):
    row = np.random.default_rng(0).choice(np.float32([-7, -2, 1, 3, 8]), 19)
    actual, expected = np.zeros((2, 3, 16), np.float32)
    assert make_kernel(apply_every_operation)(row, actual) == apply_every_operation(row, expected)
    assert np.array_equal(actual, expected)


def apply_every_word_operation(row: Words, out: Words2D, narrow: Bytes) -> None:
    a, b = simd.load_words(row, 0), simd.load_words(row, 3)
    simd.store_words(out[0], 0, (a >> 3 | b << 7) & 0xF0FF0FFF)
    simd.store_words(out[1], 0, simd.where_words(a < 0xC0000000, b, simd.splat_word(0xFFFFFFFE)))
    levels = simd.to_floats(a & 255)
    simd.store_words(narrow, 0, simd.to_words(simd.multiply_add(levels, splat(-7), splat(300))))


def test_word_operations_match_their_numpy_definitions(make_kernel):
    row = np.random.default_rng(0).integers(0, 1 << 32, 19, np.uint32)
    actual, expected = ((np.zeros((2, 16), np.uint32), np.zeros(16, np.uint8)) for _ in range(2))
    make_kernel(apply_every_word_operation)(row, *actual)
    apply_every_word_operation(row, *expected)
    assert all(map(np.array_equal, actual, expected, strict=True))


def test_a_kernel_may_call_the_c_library(make_kernel):
    def compute_exp(value: float) -> float:
        return math.exp(value)

    assert make_kernel(compute_exp)(1.0) == pytest.approx(math.e)


def test_a_kernel_that_raises_does_not_compile():
    def raise_if_nonzero(value: int) -> int:
        if value:
            raise ValueError
        return value

    with pytest.raises(TypeError, match="may raise"):
        compiler.compile_object(raise_if_nonzero, [])


class ArrayPair(NamedTuple):
    source: ReadOnlyBytes
    target: Longs


def add(pair: ArrayPair, amount: int, totals: Longs) -> None:
    pair.target[0] += pair.source[0] + amount
    totals[0] += 1


def test_equivalent_arrays_are_accepted_and_the_kernel_runs_once(make_kernel):
    kernel, source = make_kernel(add), np.frombuffer(b"\x05", np.uint8)
    zero = np.zeros(1, np.int64)
    unpickled, subclassed = pickle.loads(pickle.dumps(zero)), zero.copy().view(np.memmap)
    for array in (zero, unpickled, subclassed, np.zeros(1, np.longlong)):
        assert kernel(ArrayPair(source, array), np.int32(2), array) is None
        assert array[0] == 8


def test_mismatched_array_raises_type_error(make_kernel):
    kernel, source, valid = make_kernel(add), np.uint8([5]), np.zeros(2, np.int64)
    for invalid in (
        np.zeros(2, np.uint64),
        np.zeros(2, valid.dtype.newbyteorder()),
        np.zeros(4, np.int64)[::2],
        np.zeros((1, 2), np.int64),
        np.frombuffer(bytes(16), np.int64),
        [0, 0],
        None,
    ):
        with pytest.raises(TypeError, match=r"argument 0 of test_runtime\.add"):
            kernel(ArrayPair(source, invalid), 1, valid)
        with pytest.raises(TypeError, match=r"argument 2 of test_runtime\.add"):
            kernel(ArrayPair(source, valid), 1, invalid)
    with pytest.raises(TypeError, match="expected ArrayPair"):
        kernel((source,), 1, valid)
    assert not valid.any()
