"""Writing to the cache in a thread of its own, while the model runs on or the probes train."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

log = logging.getLogger(__name__)

#: The last job of each writer that was left to finish by itself.
_left = set[Future[None]]()


class Writer:
    """Does its jobs in order. Python does not exit before they are done."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "udlens-cache")
        self._queued = deque[Future[None]]()

    def add(self, job: Callable[[], None]) -> None:
        self._queued.append(self._thread.submit(job))

    def catch_up(self, backlog: int = 0) -> None:
        """Wait until no more than so many jobs are left, and raise the error of any that failed."""
        while self._queued and (len(self._queued) > backlog or self._queued[0].done()):
            self._queued.popleft().result()

    def leave(self, warn: bool) -> None:
        """Nothing depends on the jobs that are left, so a failure among them is only a warning."""
        if busy := bool(self._queued):
            _left.add(last := self._thread.submit(self._warn if warn else self._queued.clear))
            last.add_done_callback(_left.discard)
        self._thread.shutdown(wait=not busy)

    def _warn(self) -> None:
        try:
            self.catch_up()
        except Exception as error:
            log.warning("The word vectors were not kept for the next run: %s.", error)


def finish_writing() -> None:
    """Wait for all that this process has yet to write to the cache."""
    wait(_left.copy())
