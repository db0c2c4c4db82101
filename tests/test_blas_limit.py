import threading
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from streamreg.engine.blas import _blas, one_blas_thread


def blas_threads():
    known = {library.filepath for library in _blas().lib_controllers}
    return [library["num_threads"] for library in threadpool_info() if library["filepath"] in known]


def test_the_limit_outlasts_the_task_that_set_it_and_is_then_lifted():
    before, second_in, first_out = blas_threads(), threading.Event(), threading.Event()

    def second():
        with one_blas_thread():
            second_in.set()
            first_out.wait()
            return blas_threads()

    with ThreadPoolExecutor(1) as pool:
        with one_blas_thread():
            during = pool.submit(second)
            second_in.wait()
        first_out.set()
        assert set(during.result()) == {1}
    assert blas_threads() == before
