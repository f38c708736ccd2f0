import numpy  # noqa: F401 (loads its BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from mcdcli.checks import blas


def threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_the_callers_limit_returns_when_the_last_of_overlapping_users_leaves():
    blas._controller.cache_clear()  # other tests may have loaded further libraries
    first, second = blas.on_one_thread(), blas.on_one_thread()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}
