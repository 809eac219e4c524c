import os
import threading

import pytest
from threadpoolctl import threadpool_limits

from giveortake._core import threads


def test_cores_are_counted_where_no_blas_can_be_seen(monkeypatch):
    monkeypatch.setattr(threads, "_blas", list)
    monkeypatch.setattr(os, "cpu_count", lambda: 10)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert threads.core_count() == 10
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    assert threads.core_count() == 3


@pytest.mark.skipif(not threads._blas(), reason="this BLAS has no thread limit to set")
def test_the_limit_is_put_back_after_an_error():
    with threadpool_limits(2, user_api="blas"):
        assert threads.map_parallel(lambda _: threads.core_count(), range(3)) == [1, 1, 1]
        with pytest.raises(ZeroDivisionError):
            threads.map_parallel(lambda item: 1 / item, [1, 0])
        assert threads.core_count() == 2


def test_a_limit_that_is_for_one_thread_reaches_the_workers(monkeypatch):
    class PerThread(threading.local):  # as MKL's is
        num_threads = 2

        def set_num_threads(self, count):
            self.num_threads = count

    library = PerThread()
    monkeypatch.setattr(threads, "_blas", lambda: [library])
    assert threads.map_parallel(lambda _: library.num_threads, range(4)) == [1] * 4
    assert library.num_threads == 2
