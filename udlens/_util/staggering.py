"""Jobs that take turns, so that a device has work while the host waits for one job's values.

A *job* is a generator. It queues work and a `to_host` copy, yields, and reads the copy at its next
turn, by when other jobs have queued theirs. Modes such as `no_grad` go around whatever runs the
jobs, since a block that is open at a `yield` would hold for the other jobs too.
"""

from collections.abc import Generator, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")
Job = Generator[None, None, T]


class Staggered(Generic[T]):
    def __init__(self) -> None:
        self._running: dict[int, Job[T]] = {}
        self._results: dict[int, T] = {}

    def add(self, job: Job[T]) -> None:
        """Start a job, and give each earlier one a turn."""
        self._running[len(self._running) + len(self._results)] = job
        self._take_turns()

    def finish(self) -> list[T]:
        """What the jobs return, in the order in which they were added."""
        while self._running:
            self._take_turns()
        return [self._results[number] for number in sorted(self._results)]

    def _take_turns(self) -> None:
        for number, job in reversed([*self._running.items()]):
            try:
                next(job)
            except StopIteration as end:
                self._results[number] = end.value
                del self._running[number]


def staggered(jobs: Iterable[Job[T]]) -> list[T]:
    turns: Staggered[T] = Staggered()
    for job in jobs:
        turns.add(job)
    return turns.finish()
