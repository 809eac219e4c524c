"""Work on blocks of rows, a block to a core."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from threading import Lock
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# The BLAS thread limit is process-wide, so only one caller at a time may change it.
_cores_taken = Lock()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)

    return ThreadpoolController().select(user_api="blas")


def _serial_blas() -> AbstractContextManager[object]:
    return _blas().limit(limits=1)


def core_count() -> int:
    """How many threads the user's BLAS settings allow."""
    return max((library["num_threads"] for library in _blas().info()), default=1)


def map_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item, in threads that each use one BLAS thread.

    NumPy and SciPy bring a BLAS each, and their idle threads spin against one another, so
    even a single item runs faster this way when it alternates between the two.
    """
    if not _cores_taken.acquire(blocking=False):
        return [function(item) for item in items]
    try:
        workers = min(core_count(), len(items))
        with _serial_blas():
            if workers <= 1:
                return [function(item) for item in items]
            pool = ThreadPoolExecutor(workers)
            try:
                return list(pool.map(function, items))
            finally:
                pool.shutdown(cancel_futures=True)
    finally:
        _cores_taken.release()


def on_one_core(function: Callable[[], Result]) -> Result:
    return map_parallel(lambda _: function(), [None])[0]


def row_blocks(n_rows: int, size: int) -> list[slice]:
    """Slices that cover the rows; one empty slice when there are none."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, max(n_rows, 1), size)]


def map_rows(function: Callable[[slice], Result], n_rows: int, size: int) -> list[Result]:
    return map_parallel(function, row_blocks(n_rows, size))
