"""Worker processes, signals and Dask clusters, and what happens when one of them fails."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from quantize import quantize
from quantize.batch import pools, scheduler, workers
from quantize.batch.model import Job, RunSettings
from quantize.cli import app
from quantize.formats.read import Header
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
from tests.conftest import COMMAND
from tests.images import ROOT, make_photo, save_image

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def build_command(setup):
    return [sys.executable, "-c", f"{setup}\nfrom quantize.cli.main import main\nmain()"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def create_inputs(count):
    save_image("many/0.png", make_photo(0, 300, 400))
    for index in range(1, count):
        os.link("many/0.png", f"many/{index}.png")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_pixels_in_flight_are_bounded():
    active, peaks = set(), []

    def run_job(job, run, thread_count):
        active.add(job.name)
        peaks.append(len(active))
        time.sleep(0.01)
        active.remove(job.name)
        return job.name

    jobs = [Job(str(index), "", None, Header("png", 1, 10**8, None)) for index in range(12)]
    with ThreadPoolExecutor(8) as executor:
        pool = pools.Pool(executor, 8, 2 * 10**8, pools.map_locally, set())
        names = list(
            scheduler.map_steps(
                run_job, jobs, RunSettings([resolve_settings(UserOptions({}))]), pool
            )
        )
    assert names == [job.name for job in jobs]
    assert max(peaks) <= 2


@pytest.mark.parametrize(
    "signal_number", [*STOP_SIGNALS, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_an_interrupted_run_leaves_whole_files_and_resumes(cli, signal_number):
    create_inputs(150)
    arguments = [*COMMAND, "many", "-o", "out", "--jobs", "2"]
    with subprocess.Popen(arguments, start_new_session=True, **PIPES) as process:
        process.stdout.readline()
        (os.kill if signal_number == signal.SIGKILL else os.killpg)(process.pid, signal_number)
        _, errors = process.communicate(timeout=60)  # ends only when the workers have gone too
    assert process.returncode == -signal_number
    assert "Traceback" not in errors
    assert 0 < len(read_files("out")) < 150
    assert set(read_files("out").values()) == {quantize("many/0.png").encode()}
    cli("many -o out --update")
    assert len(read_files("out")) == 150


@pytest.mark.parametrize(
    "signal_number", STOP_SIGNALS, ids=lambda signal_number: signal_number.name
)
def test_a_signal_during_a_write_leaves_no_temporary_file(signal_number):
    quantize("in.png").encode()  # so that the only write is the image's
    stall = f"import os, time; os.replace = lambda *_: (os.kill(os.getpid(), {signal_number}), time.sleep(60))"
    process = subprocess.run([*build_command(stall), "in.png", "-o", "out.png"], **PIPES)
    assert (process.returncode, os.listdir()) == (-signal_number, ["in.png"])


def test_a_hangup_is_ignored_under_nohup():
    setup = """
import os, signal
signal.signal(signal.SIGHUP, signal.SIG_IGN)
os.replace = lambda *paths: (os.kill(os.getpid(), signal.SIGHUP), os.rename(*paths))
"""
    subprocess.run([*build_command(setup), "in.png", "-o", "out.png"], check=True)


@pytest.mark.parametrize("has_other_thread", [False, True])
def test_a_batch_forks_only_a_single_threaded_process(has_other_thread):
    create_inputs(4)
    setup = f"""
import os, threading
if {has_other_thread}:
    threading.Thread(target=threading.Event().wait).start()
os.register_at_fork(before=lambda: print("threads:", len(os.listdir("/proc/self/task")), flush=True))
"""
    arguments = [*build_command(setup), "many", "-o", "out", "--jobs", "2", "--quiet"]
    process = subprocess.run(arguments, check=True, **PIPES)
    assert process.stdout.splitlines() == ([] if has_other_thread else ["threads: 1"] * 2)
    assert (process.stderr, len(read_files("out"))) == ("", 4)


def test_the_command_shows_warnings(monkeypatch):
    monkeypatch.delenv("PYTHONWARNINGS")
    setup = """
import os, warnings
os.replace = lambda *paths: (warnings.warn("a test warning"), os.rename(*paths))
"""
    process = subprocess.run([*build_command(setup), "in.png", "-o", "out.png"], **PIPES)
    assert "UserWarning: a test warning" in process.stderr


def test_spawned_workers_write_the_same_files_and_no_warning():
    create_inputs(4)
    expected = quantize("many/0.png").encode()
    spawning = build_command(
        "from quantize.batch import workers; workers.can_fork_safely = lambda: False"
    )
    process = subprocess.run([*spawning, "many", "-o", "out", "--jobs", "62"], **PIPES)
    assert process.returncode == 0
    assert [line for line in process.stderr.splitlines() if "compiling" not in line] == []
    assert [*read_files("out").values()] == [expected] * 4


@pytest.mark.parametrize("options", ["", "--shared-palette"])
def test_a_killed_worker_fails_its_file_and_no_other(options):
    for index in range(80):  # small and many, so that they are sent in chunks
        save_image(f"icons/{index:02}.png", make_photo(index, 24, 24), compress_level=0)
    before = read_files("icons")
    # The forked workers inherit the hook.
    setup = """
import os, signal, sys
parent = os.getpid()
def kill_worker(event, arguments):
    if event == "open" and os.getpid() != parent and str(arguments[0]).endswith("70.png"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_worker)
"""
    line = f"icons --in-place --k 4 --jobs 2 --json --report r.json {options}"
    process = subprocess.run([*build_command(setup), *line.split()], **PIPES)
    reports = [*map(json.loads, process.stdout.splitlines())]
    assert process.returncode == 1
    assert [report["status"] for report in reports] == ["ok"] * 70 + ["failed"] + ["ok"] * 9
    assert f"icons/70.png: {scheduler.WORKER_DIED}" in process.stderr
    assert json.loads(Path("r.json").read_text()) == reports
    assert [name for name, data in read_files("icons").items() if data == before[name]] == [
        "70.png"
    ]


def log_or_die(name):
    with open("log", "a") as log:
        log.write(name)
    if name == "!":
        os.kill(os.getpid(), signal.SIGKILL)
    return name


def format_results(results):
    return "".join(
        "?" if isinstance(result, workers.WorkerFailure) else result for result in results
    )


def test_a_worker_runs_each_item_once_and_is_replaced_after_dying_idle():
    worker = workers.Worker()
    try:
        assert format_results(worker.map_items(log_or_die, "ab!!c")) == "ab??c"
        worker._process.kill()
        worker._process.join()
        assert format_results(worker.map_items(log_or_die, "d")) == "d"
    finally:
        worker.stop()
    assert Path("log").read_text() == "ab!!cd"


def test_wildcards_in_inputs_are_expanded_where_the_shell_does_not(cli, monkeypatch):
    def get_inputs(line, code=0):
        return [report["input"] for report in cli(f"palette --json {line}", code=code).reports]

    for name in ("a1.png", "a[1].png", "b.gif", "c.gif", "set[1]/d.png"):
        save_image(name, make_photo())
    assert get_inputs("*.gif", code=1) == ["*.gif"]
    monkeypatch.setattr(app, "SHELL_EXPANDS_WILDCARDS", False)
    assert get_inputs("*.* --exclude *.gif") == ["a1.png", "a[1].png", "in.png"]
    assert get_inputs("a[1].png") == ["a[1].png"]
    assert get_inputs("[bc].gif") == ["b.gif", "c.gif"]
    assert get_inputs("set[1]/*.png") == ["set[1]/d.png"]
    assert get_inputs("*.jpg", code=1) == ["*.jpg"]


class Cluster:
    """A Dask scheduler on this machine, with no workers yet."""

    def __init__(self, cleanup):
        self._cleanup = cleanup
        os.mkdir("elsewhere")
        self._start("dask_scheduler", "--port", "0")
        file = Path("scheduler.json")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_workers(self, count):
        from distributed import Client

        added = [self._start("dask_worker", "--no-nanny", "--nthreads", "1") for _ in range(count)]
        with Client(self.address) as client:
            client.wait_for_workers(count, timeout=120)
        return added

    def _start(self, program, *options):
        local = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file ../scheduler.json"
        process = subprocess.Popen(
            [sys.executable, "-m", f"distributed.cli.{program}", *options, *local.split()],
            stderr=subprocess.DEVNULL,
            cwd="elsewhere",
            env=os.environ
            | {"PYTHONPATH": str(ROOT), "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"},
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process


@pytest.fixture
def cluster():
    with ExitStack() as cleanup:
        yield Cluster(cleanup)


def test_a_cluster_writes_every_file_after_losing_a_worker(cluster):
    create_inputs(120)
    _, killed_worker = cluster.add_workers(2)
    arguments = [*COMMAND, "many", "-o", "out", "--json", "--scheduler", cluster.address]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as run:
        lines = [run.stdout.readline() for _ in range(15)]
        killed_worker.kill()
        lines += run.stdout.readlines()
    assert run.returncode == 0
    assert [json.loads(line)["status"] for line in lines] == ["ok"] * 120
    assert {path.read_bytes() for path in Path("out").glob("[0-9]*.png")} == {
        quantize("many/0.png").encode()
    }


def test_a_cluster_without_workers_prints_the_address_it_waits_for(cluster):
    arguments = [*COMMAND, "in.png", "-o", "out.png", "--scheduler", cluster.address]
    with subprocess.Popen(arguments, **PIPES) as run:
        message = run.stderr.readline()
        cluster.add_workers(1)
        run.communicate()
    assert f"waiting for a worker to join the scheduler at {cluster.address}" in message
    assert Path("out.png").read_bytes() == quantize("in.png").encode()


def test_an_item_that_kills_a_clusters_workers_is_the_only_one_that_fails(cluster, monkeypatch):
    monkeypatch.setattr(pools, "POLL_SECONDS", 0.5)
    cluster.add_workers(4)  # two die on the chunk, and two on the item alone
    with pools.open_cluster_pool(cluster.address, lambda _: cluster.add_workers(1)) as pool:
        assert format_results(pool.map_items(log_or_die, ["a", "!", "b"])) == "a?b"
