"""Work on blocks of rows, a block to a core."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# OpenBLAS has one thread limit for the process, so only one caller at a time may change it.
_cores_taken = Lock()
# Work on so few rows is over before a change of BLAS threads would pay.
_FEW_ROWS = 8


@cache
def _blas() -> list[LibController]:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def core_count() -> int:
    """How many threads the user's BLAS settings allow."""
    if _blas():
        return max(library.num_threads or 1 for library in _blas())
    # Apple's Accelerate cannot be asked, so read the settings that would limit it.
    for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        limit = os.environ.get(name, "")
        if limit.isdecimal() and int(limit):
            return int(limit)
    return os.cpu_count() or 1


def map_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item, in threads that each use one BLAS thread.

    NumPy and SciPy bring a BLAS each, and their idle threads spin against one another, so
    even a single item runs faster this way when it alternates between the two.
    """
    if not _cores_taken.acquire(blocking=False):
        return [function(item) for item in items]
    limited = []
    try:
        workers = min(core_count(), len(items))
        # threadpoolctl's own context manager costs several times as much as these calls.
        for library in _blas():
            threads = library.num_threads or 1
            if threads > 1:
                limited.append((library, threads))
                library.set_num_threads(1)
        if workers <= 1:
            return [function(item) for item in items]
        # MKL has a limit for each thread, which a new thread does not inherit.
        pool = ThreadPoolExecutor(
            workers, initializer=lambda: [library.set_num_threads(1) for library, _ in limited]
        )
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)
    finally:
        for library, threads in limited:
            library.set_num_threads(threads)
        _cores_taken.release()


def on_one_core(function: Callable[[], Result]) -> Result:
    return map_parallel(lambda _: function(), [None])[0]


def row_blocks(n_rows: int, size: int) -> list[slice]:
    """Slices that cover the rows; one empty slice when there are none."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, max(n_rows, 1), size)]


def map_rows(function: Callable[[slice], Result], n_rows: int, size: int) -> list[Result]:
    if n_rows <= min(size, _FEW_ROWS):
        return [function(slice(0, n_rows))]
    return map_parallel(function, row_blocks(n_rows, size))
