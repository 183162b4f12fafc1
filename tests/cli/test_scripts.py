"""The command when run by bash, xargs and make."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from quantize import quantize
from tests.images import ROOT, make_photo, read_tree, save_image

ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "MAKEFLAGS": "",
}


def run_and_interrupt(command, is_ready):
    """Run `command`, send SIGINT to its process group once `is_ready()`, and return its code."""
    with subprocess.Popen(
        command,
        env=ENVIRONMENT,
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        deadline = time.monotonic() + 120
        while not is_ready():
            assert time.monotonic() < deadline
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGINT)
    return process.returncode


def test_sigint_stops_shell_loop():
    os.mkfifo("pipe.png")  # the first iteration blocks on reading it
    script = "for name in pipe.png in.png; do quantize $name -o out.png; done"
    writers = []

    def is_being_read():
        with suppress(OSError):
            writers.append(os.open("pipe.png", os.O_WRONLY | os.O_NONBLOCK))
        return writers

    assert run_and_interrupt(["bash", "-c", script], is_being_read) == -signal.SIGINT
    os.close(writers[0])
    assert not Path("out.png").exists()


def test_documented_makefile_resumes_parallel_build_after_sigint():
    (makefile,) = re.findall(r"(?s)```make\n(.*?)```", (ROOT / "docs" / "scripts.md").read_text())
    Path("Makefile").write_text(makefile)
    for seed in range(4):
        save_image(f"photos/{seed}.jpg", make_photo(seed))
    assert run_and_interrupt(["make", "-j3"], lambda: any(Path().glob("made/*/*.gpl"))) != 0
    subprocess.run(["make", "-j3"], env=ENVIRONMENT, check=True)
    assert subprocess.run(["make", "--question"], env=ENVIRONMENT).returncode == 0
    outputs = read_tree("made")
    assert len(outputs) == 2 * 4 * 3
    for seed, k in itertools.product(range(4), (2, 4, 10)):
        assert outputs[f"k{k}/{seed}.png"] == quantize(f"photos/{seed}.jpg", k).encode()


def test_concurrent_runs_keep_all_update_records():
    def run_parallel_updates(k):
        command_line = f"seq 8 | xargs -P8 -I@ quantize in.png --k {k} -o out/@.png --update --json"
        stdout = subprocess.check_output(["bash", "-c", command_line], env=ENVIRONMENT, text=True)
        return [json.loads(report)["status"] for report in stdout.splitlines()]

    assert [run_parallel_updates(k) for k in (2, 3, 3)] == [["ok"] * 8, ["ok"] * 8, ["skipped"] * 8]
