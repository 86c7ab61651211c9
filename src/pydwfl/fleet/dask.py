"""A Dask cluster as an executor that gives up rather than wait for ever."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import distributed
from dask import config, utils

from pydwfl.errors import Error, InputError, UsageError

Result = TypeVar("Result")

_WATCH_INTERVAL = 0.5  # seconds
_NO_SCHEDULER = "the Dask scheduler went away or cancelled the work"


@contextmanager
def dask_executor(address: str, warn: Callable[[str], None]) -> Iterator[Executor]:
    """Connects to the scheduler at `address`. `warn` is told of each worker that is lost."""
    timeout = utils.parse_timedelta(config.get("distributed.comm.timeouts.connect"))
    try:
        client = distributed.Client(address, timeout=timeout, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise UsageError(str(error)) from None
    except Exception as error:
        raise InputError(
            f"cannot reach the Dask scheduler at {address} ({error}); check that `dask scheduler` runs there"
        ) from None
    with client, _WatchedExecutor(client, timeout, warn) as executor:
        yield executor


class _WatchedExecutor(Executor):
    """Reports lost workers, and fails the work when none is left. Dask alone would wait in silence."""

    def __init__(self, client: Any, timeout: float, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._client = client
        self._timeout = timeout
        self._pending: dict[Future[Any], object] = {}  # Dask drops a task once its future is let go
        self._failure: Error | None = None
        self._stopped = threading.Event()
        self._workers = set(client.nthreads())
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        # Results are fetched on a daemon thread. Python joins Dask's callback thread at exit, and after
        # Ctrl-C a fetch there might never end.
        self._finished: SimpleQueue[tuple[Any, Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._fetch_finished, daemon=True).start()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        if self._failure is None:
            self._pending[future] = task = self._client.submit(fn, *args, pure=False, **kwargs)
            task.add_done_callback(lambda task: self._finished.put((task, future)))
        if self._failure:
            raise self._failure
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._stopped.set()
        self._watcher.join(_WATCH_INTERVAL)  # lets it check the workers once more

    def _fetch_finished(self) -> None:
        while True:
            self._fetch(*self._finished.get())

    def _fetch(self, task: Any, future: Future[Any]) -> None:
        with suppress(InvalidStateError):  # it was cancelled, or given up
            try:
                future.set_result(task.result())
            except distributed.KilledWorker:
                future.set_exception(InputError("each worker that read it died; unwind it alone to see why"))
            except BaseException as error:
                future.set_exception(self._explained(task, error))
        self._pending.pop(future, None)

    def _explained(self, task: Any, error: BaseException) -> BaseException:
        if task.cancelled():
            return InputError(_NO_SCHEDULER)
        if isinstance(error, ImportError) or "deserializ" in str(error):
            return InputError("the cluster cannot load pydwfl: install it for the scheduler and the workers")
        return error

    def _watch(self) -> None:
        last_had_workers, is_last_check = time.monotonic(), False
        while not (is_last_check or self._failure):
            is_last_check = self._stopped.wait(_WATCH_INTERVAL)
            try:
                present = set(self._client.nthreads())
            except Exception:
                self._give_up(_NO_SCHEDULER)
                return
            for address in sorted(self._workers - present):
                self._warn(f"the Dask worker {address} is gone; its files go to the others")
            self._workers = present
            if present:
                last_had_workers = time.monotonic()
            elif time.monotonic() - last_had_workers > self._timeout:
                self._give_up(f"the cluster had no worker for {self._timeout:g} s; start `dask worker`")

    def _give_up(self, reason: str) -> None:
        self._failure = InputError(reason)
        for future in list(self._pending):
            with suppress(InvalidStateError):
                future.set_exception(self._failure)
