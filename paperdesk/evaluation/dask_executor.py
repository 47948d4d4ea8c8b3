"""An executor that runs fold jobs on a Dask cluster. Its workers need paperdesk installed, but no shared disk."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any
from uuid import uuid4

from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker

from ..errors import InputError
from ..market.panel import Panel
from ..provenance import release_fingerprint
from .executors import InlineExecutor, Result, WorkerState, worker_lost_error
from .folds import FoldJob

_CONNECT_SECONDS, _EMPTY_SECONDS = 5, 60
_RESUME_HINT = "Finished work is kept, and the same command goes on from it."

# Threads would share the generators of random numbers that an agent may use.
_one_job_at_a_time = Lock()


class _DataPlugin(WorkerPlugin):
    """A plugin that brings the panel and the agent's files to each worker, also one that joins or restarts later."""

    def __init__(self, panel: Panel, files: Sequence[Path]) -> None:
        self.name = f"paperdesk-{uuid4().hex}"
        self._panel = panel
        self._files = {path: path.read_bytes() for path in files}

    def setup(self, worker: Any) -> None:
        folder = Path(worker.local_directory) / self.name
        copies = {path: folder / str(number) / path.name for number, path in enumerate(self._files)}
        for path, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(self._files[path])
        self.state = WorkerState(self._panel, copies)

    def teardown(self, worker: Any) -> None:
        for copy in self.state.copies.values():
            copy.unlink(missing_ok=True)


def _run_on_worker(plugin_name: str, release: str, job: FoldJob) -> Result:
    worker: Any = get_worker()
    if release != release_fingerprint():
        return InputError(f"The worker {worker.address} has another release of paperdesk. Install this one there.")
    with _one_job_at_a_time:
        return worker.plugins[plugin_name].state.run(job)


class DaskExecutor(InlineExecutor):
    """Runs jobs on the workers of the Dask scheduler at `address`, one job to a worker at a time."""

    def __init__(self, panel: Panel, files: Sequence[Path], address: str) -> None:
        self._address = address
        self._running: set[Future] = set()  # Dask cancels a future that nothing refers to
        self._ended: SimpleQueue[tuple[FoldJob, Future]] = SimpleQueue()
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # what matters is raised
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            fix = "Start one with `dask scheduler`, and give the address that it prints, or use --jobs."
            message = f"--cluster {address}: no scheduler answers there ({error}). {fix}"
            if address.startswith("tls"):
                message += " For TLS, export this machine's certificate as docs/judging.md shows."
            raise InputError(message) from None
        plugin = _DataPlugin(panel, files)
        self._plugin_name = plugin.name
        try:
            self._await_worker(_CONNECT_SECONDS)
            self._client.register_plugin(plugin)
        except ImportError as error:
            self.close()
            raise InputError(f"--cluster {address}: {error}. Install paperdesk on each of its machines.") from None
        except BaseException:
            self.close()
            raise

    @property
    def count(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return max(self._worker_count(), 1)

    def start(self, job: FoldJob) -> None:
        future = self._client.submit(_run_on_worker, self._plugin_name, release_fingerprint(), job, pure=False)
        self._running.add(future)
        future.add_done_callback(lambda future: self._ended.put((job, future)))

    def finish(self) -> tuple[FoldJob, Result]:
        while True:
            try:
                job, future = self._ended.get(timeout=_CONNECT_SECONDS)
            except Empty:
                self._await_worker(_EMPTY_SECONDS)
                continue
            self._running.discard(future)
            if future.cancelled():
                raise self._scheduler_gone_error()
            try:
                result: Any = future.result()
            except KilledWorker as error:
                result = worker_lost_error(error.allowed_failures + 1, error)
            except Exception as error:
                fix = f"Check its logs. {_RESUME_HINT}"
                raise InputError(f"--cluster {self._address} failed: {error!r}. {fix}") from None
            return job, result

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError, ValueError):
                self._client.unregister_worker_plugin(self._plugin_name)
        self._client.close()

    def _worker_count(self) -> int:
        if self._client.status != "running":
            raise self._scheduler_gone_error()
        try:
            threads: Any = self._client.nthreads()
        except OSError:
            raise self._scheduler_gone_error() from None
        return len(threads)

    def _await_worker(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._worker_count():
            if time.monotonic() > deadline:
                raise InputError(
                    f"--cluster {self._address} has no workers. Start some with "
                    f"`dask worker {self._address} --nworkers N --nthreads 1`. {_RESUME_HINT}"
                )
            time.sleep(0.2)

    def _scheduler_gone_error(self) -> InputError:
        return InputError(f"--cluster {self._address}: the scheduler is gone. Start it again. {_RESUME_HINT}")
