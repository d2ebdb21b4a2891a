"""The runs of a report, and which of them may be compared or averaged."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from os.path import commonpath
from pathlib import Path
from typing import Any, TypeVar

from udlens.runs import RunFolder, flatten, with_analyses, without_replaced

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

SEED = "seed_everything"
#: Options that say where or how visibly a run happened, but not what it computed.
_INCIDENTAL = (
    "task", "wandb.", "plane.", "maps.", "hierarchy.", "probes.", "pdi.ablation", "pdi.words",
    "data.treebank", "data.base_url", "data.num_workers", "trainer.enable_",
    "trainer.default_root_dir", "trainer.log", "trainer.profiler",
)  # fmt: skip


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass
class Run:
    """One set of weights on one treebank: its own folder first, then later evaluations of it."""

    name: str
    folders: list[RunFolder]

    @property
    def info(self) -> dict[str, Any]:
        return self.folders[0].info

    @property
    def finished(self) -> bool:
        return bool(self.info.get("finished"))

    @property
    def origin(self) -> dict[str, Any]:
        """`init_from` or `trained_on`, unless these weights began from scratch on this data."""
        return self.info.get("origin", {})

    @property
    def method(self) -> str:
        return ", ".join([self.info["method"], *(f"{k} {v}" for k, v in self.origin.items())])

    @property
    def data(self) -> tuple[str, str]:
        """The treebank's name and content. Runs are compared only if both agree."""
        return self.info["treebank"], str(sorted(self.info["fingerprints"].items()))

    @cached_property
    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        for folder in self.folders:
            summary = without_replaced(summary, folder.config) | folder.summary
        return summary

    @cached_property
    def settings(self) -> dict[str, Any]:
        config = reduce(with_analyses, (folder.config for folder in self.folders))
        off = tuple(
            f"{k}." for k, v in config.items() if isinstance(v, dict) and v.get("enabled") is False
        )
        return self.origin | {
            key.replace(".init_args", ""): value
            for key, value in flatten(config).items()
            if not key.startswith(_INCIDENTAL + off) and not key.endswith(".enabled")
        }

    def signature(self, *ignored: str) -> str:
        """Equal for runs on the same data whose settings differ in seed and `ignored` at most."""
        return str(
            (
                self.data,
                sorted((k, v) for k, v in self.settings.items() if k not in (SEED, *ignored)),
            )
        )

    @cached_property
    def history(self) -> list[dict[str, float]]:
        return [
            {k: float(v) for k, v in row.items() if v}
            for row in self.folders[0].table("metrics.csv")
        ]

    def table(self, name: str) -> list[dict[str, str]]:
        return next(
            (rows for f in reversed(self.folders) if (rows := f.table(f"tables/{name}.csv"))), []
        )

    def document(self, name: str) -> Any:
        return next((found for f in reversed(self.folders) if (found := f.document(name))), None)

    def figures(self) -> dict[str, Path]:
        return {
            path.stem: path
            for folder in self.folders
            for path in sorted(folder.path.glob("figures/*.png"))
        }


def collect(folders: Sequence[RunFolder]) -> list[Run]:
    """Join each evaluation to the run whose weights it scored, so none counts as another seed."""
    root = Path(commonpath([folder.path.resolve().parent for folder in folders]))
    ordered = sorted(folders, key=lambda folder: bool(folder.info.get("evaluation")))
    groups = grouped(
        ordered, lambda f: (f.info.get("weights") or f.path, str(f.info["fingerprints"]))
    )
    return [
        Run(group[0].path.resolve().relative_to(root).as_posix(), group)
        for group in groups.values()
    ]


def seed_groups(runs: Iterable[Run]) -> list[list[Run]]:
    """Finished runs that differ only in seed. A repeated seed is no new evidence."""
    groups = grouped((run for run in runs if run.finished), Run.signature).values()
    return [
        [same[0] for same in grouped(group, lambda run: run.settings.get(SEED)).values()]
        for group in groups
    ]


def differing(runs: Sequence[Run], *ignored: str) -> list[str]:
    """The options that take several values among the runs of one task that have them."""
    values = defaultdict(set)
    for run in runs:
        for key, value in run.settings.items():
            values[key, run.info["task"]].add(str(value))
    named = (*ignored, "model.bottleneck.class_path")  # which the method's name already gives
    return list(
        dict.fromkeys(
            key for (key, _), seen in values.items() if len(seen) > 1 and key not in named
        )
    )


def describe(run: Run, keys: Iterable[str]) -> str:
    return ", ".join(
        f"{key.rpartition('.')[2]}={run.settings[key]}" for key in keys if key in run.settings
    )


def values_of(group: Iterable[Run], key: str) -> list[float]:
    return [run.summary[key] for run in group if isinstance(run.summary.get(key), int | float)]
