"""A Dask cluster as an executor that gives up rather than wait for ever."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from pydwfl.errors import Error, InputError, UsageError

Result = TypeVar("Result")

_WATCH_INTERVAL = 0.5  # seconds
_NO_SCHEDULER = "the Dask scheduler went away or cancelled the work"


@contextmanager
def cluster(address: str, say: Callable[[str], None]) -> Iterator[Executor]:
    try:
        import distributed
        from dask import config, utils
    except ImportError:
        raise Error("--scheduler needs Dask: pip install 'pydwfl[dask]', or use --jobs") from None
    logging.disable()  # Dask logs each trouble with a traceback; we report them in a line
    patience = utils.parse_timedelta(config.get("distributed.comm.timeouts.connect"))
    try:
        client = distributed.Client(address, timeout=patience, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise UsageError(f"--scheduler takes an address such as tcp://HOST:8786: {error}") from None
    except Exception as error:
        raise InputError(
            f"cannot reach the Dask scheduler at {address} ({error}); check that `dask scheduler` runs there"
        ) from None
    with client, _WatchedExecutor(client, patience, say) as executor:
        yield executor


class _WatchedExecutor(Executor):
    """Dask itself moves a dead worker's tasks to the others, silently, and waits if there are none."""

    def __init__(self, client: Any, patience: float, say: Callable[[str], None]) -> None:
        self._say = say
        self._client = client
        self._patience = patience
        self._pending: dict[Future[Any], object] = {}  # Dask drops a task once its future is let go
        self._failure: Error | None = None
        self._stopped = threading.Event()
        self._workers = set(client.nthreads())
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        # Not on Dask's callback thread: Python waits for that at exit, and Ctrl-C can strand a fetch.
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
        self._watcher.join(_WATCH_INTERVAL)  # for its last look

    def _fetch_finished(self) -> None:
        while True:
            self._fetch(*self._finished.get())

    def _fetch(self, task: Any, future: Future[Any]) -> None:
        from distributed import KilledWorker

        with suppress(InvalidStateError):  # it was cancelled, or given up
            try:
                future.set_result(task.result())
            except KilledWorker:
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
        last_staffed, is_last_look = time.monotonic(), False
        while not (is_last_look or self._failure):
            is_last_look = self._stopped.wait(_WATCH_INTERVAL)
            try:
                present = set(self._client.nthreads())
            except Exception:
                self._give_up(_NO_SCHEDULER)
                return
            for address in sorted(self._workers - present):
                self._say(f"warning: the Dask worker {address} is gone; its files go to the others")
            self._workers = present
            if present:
                last_staffed = time.monotonic()
            elif time.monotonic() - last_staffed > self._patience:
                self._give_up(f"the cluster had no worker for {self._patience:g} s; start `dask worker`")

    def _give_up(self, reason: str) -> None:
        self._failure = InputError(reason)
        for future in list(self._pending):
            with suppress(InvalidStateError):
                future.set_exception(self._failure)
