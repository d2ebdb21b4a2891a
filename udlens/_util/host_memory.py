"""How much of the host's memory this process may take, which a container or SLURM can limit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By a control group's controller, which has no name in version 2: the files of its limit and of
#: its use, and what its statistics put before the names of those that count its subgroups.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_host_memory() -> int:
    return max(0, min([psutil.virtual_memory().available, *_left_in_groups(), *_left_in_job()]))


def _left_in_groups() -> Iterator[int]:
    """Any group above this process's own may have the limit. Cached files give way to others."""
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller not in _FILES:
                continue
            limit, used, prefix = _FILES[controller]
            group = PurePosixPath(path.lstrip("/"))
            for folder in (_GROUPS / controller / above for above in (group, *group.parents)):
                with suppress(OSError, ValueError, KeyError):  # with no limit, it reads "max"
                    left = int((folder / limit).read_text()) - int((folder / used).read_text())
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    cached = (counts[prefix + kind] for kind in ("active_file", "inactive_file"))
                    yield left + sum(map(int, cached))


def _left_in_job() -> Iterator[int]:
    """Some clusters use no control group, and end a job that is seen to be over its share."""

    def given(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    if megabytes := given("MEM_PER_NODE") or given("MEM_PER_CPU") * given("CPUS_ON_NODE"):
        yield megabytes * 2**20 - psutil.Process().memory_info().rss
