"""Workers import what they run, so the items here are Python source for `eval`."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from importlib.metadata import version

import pytest

from macgrid import MacgridError
from macgrid.sim import parallel
from macgrid.sim.parallel import Failure, run_all

PID = "__import__('os').getpid()"
DIE = f"__import__('os').kill({PID}, 9)"
SLEEP = "__import__('time').sleep(600)"


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def hang_once(marker):
    """The first worker to take it writes its process id and hangs. For the next, it is 'again'."""
    path = f"__import__('pathlib').Path({str(marker)!r})"
    return f"'again' if {path}.exists() else ({path}.write_text(str({PID})), {SLEEP})"


def hung_worker(marker):
    return int(until(lambda: marker.exists() and marker.read_text()))


def test_a_failure_loses_nothing_else():
    results = dict(run_all(eval, ["1", "1/0", DIE, "lambda: 0", "bytearray(1 << 62)", "2", "3"], jobs=2))
    assert [results[item] for item in "123"] == [1, 2, 3]
    assert results["1/0"] == Failure("ZeroDivisionError: division by zero")
    assert results["bytearray(1 << 62)"] == Failure("out of memory")
    assert "worker died" in results[DIE].message and "pickle" in results["lambda: 0"].message


def test_the_item_of_a_killed_worker_is_tried_again(tmp_path):
    results = run_all(eval, [item := hang_once(tmp_path / "pid"), "1"], jobs=2)
    assert next(results) == ("1", 1)
    os.kill(hung_worker(tmp_path / "pid"), signal.SIGKILL)
    assert list(results) == [(item, "again")]


def test_a_worker_keeps_to_its_group_and_then_helps():
    backlog = parallel._Backlog()
    for index, group in enumerate("abcabcbb"):
        backlog.add(index, group)
    assert [backlog.take(worker) for worker in "xyxyxxxy"] == [0, 1, 3, 4, 2, 5, 6, 7]


def test_closing_stops_the_workers():
    with closing(run_all(eval, [SLEEP, "1", SLEEP], jobs=2)) as results:
        assert next(results) == ("1", 1)
    assert multiprocessing.active_children() == []


def test_workers_have_the_environment_of_the_call(monkeypatch):
    for value in "ab":
        monkeypatch.setenv("MACGRID_CACHE", value)
        assert list(run_all(os.getenv, ["MACGRID_CACHE"])) == [("MACGRID_CACHE", value)]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MacgridError, match="extra `cluster`"):
        list(run_all(abs, [1], scheduler=""))


@contextmanager
def scheduler():
    """A real one on loopback, with no workers."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **options) as cluster:
        yield cluster


@contextmanager
def worker(cluster, folder):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--host", "127.0.0.1"]
    command += ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--local-directory", str(folder)]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.full
def test_a_cluster_loses_one_worker_and_then_the_other(cli, tmp_path, monkeypatch):
    with scheduler() as cluster, worker(cluster, tmp_path) as one, worker(cluster, tmp_path) as other:
        address = cluster.scheduler_address
        until(lambda: len(cluster.scheduler.workers) == 2)
        results = run_all(eval, [item := hang_once(tmp_path / "pid"), "1", "2", "1/0"], scheduler=address)
        assert next(results) == ("1", 1)
        victim, survivor = (one, other) if hung_worker(tmp_path / "pid") == one.pid else (other, one)
        victim.kill()
        assert dict(results) == {item: "again", "2": 2, "1/0": Failure("ZeroDivisionError: division by zero")}

        sweep = "sweep 8x8x8 --array 2x2,4x4,2000x1 --batch 1,2 --out"
        assert cli(sweep, "cluster.csv", "--scheduler", address)[0] == cli(sweep, "local.csv")[0] == 0
        assert (tmp_path / "cluster.csv").read_text() == (tmp_path / "local.csv").read_text()

        survivor.kill()
        monkeypatch.setattr(parallel.cluster, "WORKER_SECONDS", 0.1)
        with pytest.raises(MacgridError, match="no workers"):
            list(run_all(abs, [1], scheduler=address))


def test_a_worker_with_another_version_and_a_lost_scheduler(tmp_path, monkeypatch):
    metadata = tmp_path / "macgrid-0.0.1.dist-info/METADATA"  # The worker looks in its own folder first.
    metadata.parent.mkdir()
    metadata.write_text("Name: macgrid\nVersion: 0.0.1\n")
    with scheduler() as cluster, worker(cluster, tmp_path):
        address = cluster.scheduler_address
        with pytest.raises(MacgridError, match=r"has macgrid 0\.0\.1; install macgrid"):
            list(run_all(abs, [1], scheduler=address))

        metadata.write_text(f"Name: macgrid\nVersion: {version('macgrid')}\n")
        monkeypatch.setattr(parallel.cluster, "CONNECT_SECONDS", 2)
        results = run_all(eval, ["1", SLEEP], scheduler=address)
        assert next(results) == ("1", 1)
        cluster.close()
        with pytest.raises(MacgridError, match="lost the Dask scheduler"):
            next(results)

    monkeypatch.setattr(parallel.cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        deaf.listen()
        for nowhere in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", ""):
            with pytest.raises(MacgridError, match="cannot reach a Dask scheduler"):
                list(run_all(abs, [1], scheduler=nowhere))
