"""Work on a stream of shards in parallel, with bounded memory and results in input order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_in_order(
    work: Callable[[Task], Result], shards: Iterable[Task], threads: int
) -> Generator[Result, None, None]:
    """`map(work, shards)` on worker threads. The caller's thread reads `shards`, up to two a thread ahead.

    A failure is raised in its turn. Closing the iterator drops the shards that have not started.
    """
    window: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="mcdcli")
    try:
        for shard in shards:
            window.append(pool.submit(copy_context().run, work, shard))
            while window and (len(window) > 2 * threads or window[0].done()):
                yield window.popleft().result()
        while window:
            yield window.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
