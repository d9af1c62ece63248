"""Workers that are processes on this computer."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from ..cores import THREADS
from .pool import Death, Pool, attempt

_GRACE_SECONDS = 2.0  # For a worker that is told to stop to remove its files.


class Processes(Pool):
    """Each has a pipe of its own: the standard library's pools lose every task when one process dies."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._processes: dict[int, tuple[BaseProcess, Connection]] = {}

    def workers(self) -> range:
        return range(self._count)

    def start(self, worker: int, task: bytes) -> None:
        if worker not in self._processes:
            # The server imports macgrid once, and has none of this process's threads, locks or open files.
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload([__name__])
            ours, theirs = context.Pipe()
            with theirs:
                process = context.Process(target=_serve, args=(theirs, dict(os.environ)), daemon=True)
                process.start()
            self._processes[worker] = process, ours
        with suppress(ConnectionError):  # `finished` finds it dead.
            self._processes[worker][1].send_bytes(task)

    def finished(self) -> list[tuple[Hashable, Any]]:
        ready = wait([pipe for _, pipe in self._processes.values()])
        return [(worker, self._receive(worker)) for worker, (_, pipe) in list(self._processes.items()) if pipe in ready]

    def _receive(self, worker: int) -> Any:
        process, pipe = self._processes[worker]
        try:
            return pickle.loads(pipe.recv_bytes())
        except (EOFError, OSError):
            del self._processes[worker]
            pipe.close()
            process.join()
            code = process.exitcode or 0
            cause = f"exit status {code}" if code >= 0 else signal.strsignal(-code)
            hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
            return Death(f"its worker died ({cause}){hint}")

    def close(self) -> None:
        for process, _ in self._processes.values():
            process.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        for process, pipe in self._processes.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()
            pipe.close()


def _serve(pipe: Connection, environment: dict[str, str]) -> None:
    os.environ.clear()  # The server's is that of its first use.
    os.environ.update({THREADS: "1"} | environment)  # The other cores have workers of their own.
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwind, so that tools are stopped.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send_bytes(attempt(pipe.recv_bytes()))


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)
