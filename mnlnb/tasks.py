"""Independent tasks, with the same results in one process, in many, or on a Dask cluster."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from pickle import PicklingError
from typing import Any

import cloudpickle
import scipy.linalg  # noqa: F401  (Numba calls SciPy's own BLAS, which must be there to be limited)
from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from mnlnb import cluster, provenance, run_settings
from mnlnb.ledger import Ledger

_inside_a_task = ContextVar("inside_a_task", default=False)


def each(
    function: Callable[..., Any],
    *ranges: Iterable[Any],
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Any]:
    """`function` on every combination of the arguments, the last varying fastest.

    `jobs` and `scheduler` are as for `sweep`. The function must make its own random generator
    from its arguments, and change nothing outside itself. `mnlnb reproduce --resume` reuses results
    that are numbers, text, arrays, or tuples, lists and dictionaries of those.
    """
    return run_tasks(function, list(product(*ranges)), jobs, scheduler)


def chapter_settings() -> run_settings.RunSettings | None:
    """The settings of `mnlnb reproduce`. Tasks that start inside a task are that task's affair."""
    return None if _inside_a_task.get() else run_settings.current()


def run_tasks(
    function: Callable[..., Any],
    cases: Sequence[tuple[Any, ...]],
    jobs: int | None,
    scheduler: str | None,
    progress: bool = False,
    kept: Callable[[Any], Any] = lambda result: result,
) -> list[Any]:
    """function(*case) for each case. The ledger gets `kept` of each result as it arrives."""
    settings, ledger, results = chapter_settings(), None, {}
    if settings:
        scheduler = scheduler or settings.scheduler
        with suppress(PicklingError, TypeError):  # such work still runs, in one process
            ledger = Ledger(settings.ledger, (function, cases))
        results = ledger.read() if ledger and settings.resume else {}
        with Path(settings.staging, "tasks").open("a") as tally:
            print(len(cases), len(results), file=tally)
    left = {index: case for index, case in enumerate(cases) if index not in results}
    finished = _as_finished(function, left, jobs, scheduler) if left else ()
    if progress:
        finished = tqdm(finished, total=len(left), unit="run", leave=False)
    for index, result, modules in finished:
        results[index] = result
        if ledger:
            ledger.write(index, kept(result), modules | _loaded(len(sys.modules))[1])
    return [results[index] for index in range(len(cases))]


def _as_finished(
    function: Callable[..., Any], cases: dict[int, Any], jobs: int | None, scheduler: str | None
) -> Iterator[tuple[int, Any, dict[str, str]]]:
    if jobs is not None and (not isinstance(jobs, int) or jobs == 0):
        raise ValueError(f"jobs must be a number of processes, or -1 for all cores, not {jobs!r}")
    with _loaded(len(sys.modules))[0].limit(limits=1):
        if not scheduler and (len(cases) == 1 or effective_n_jobs(jobs) == 1):
            yield from (_task(function, index, case) for index, case in cases.items())
            return
        parcel = provenance.library_digest(), cloudpickle.dumps(function)
        work = [delayed(partial(_sent, *parcel, *item))() for item in cases.items()]
        with cluster.connected(scheduler) if scheduler else nullcontext() as backend:
            local = {"max_nbytes": None, "initializer": _follow, "initargs": (os.getpid(),)}
            options = {"backend": backend, "pre_dispatch": "all"} if scheduler else local
            yield from Parallel(jobs, return_as="generator_unordered", **options)(work)


@lru_cache(maxsize=1)
def _loaded(modules: int) -> tuple[ThreadpoolController, dict[str, str]]:
    """Thread pools and the user's modules take milliseconds to list, and change only on import."""
    return ThreadpoolController(), provenance.own_modules()


def _task(function: Callable[..., Any], index: int, case: Any) -> tuple[int, Any, dict[str, str]]:
    mark = _inside_a_task.set(True)
    try:
        return index, function(*case), _loaded(len(sys.modules))[1]
    finally:
        _inside_a_task.reset(mark)


def _sent(library: str, pickled: bytes, index: int, case: Any) -> tuple[int, Any, dict[str, str]]:
    """A task on a worker, which stays on one BLAS thread: others may be running beside it."""
    if library != provenance.library_digest():
        raise RuntimeError("a worker has another version of mnlnb: install the same, and restart")
    function = cloudpickle.loads(pickled)
    _loaded(len(sys.modules))[0].limit(limits=1)
    return _task(function, index, case)


def _follow(parent: int) -> None:
    """Make a worker process end when its parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
