"""One set of weights on one body of data, however many folders hold figures for it."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, TypeGuard

from udlens._util.errors import UdlensError, first_line
from udlens._util.measure import PERCENT
from udlens._util.tables import Row
from udlens.results.measures import measure, score_of
from udlens.results.sentences import SentenceSums
from udlens.stats.intervals import Interval, ratio_interval, share_interval
from udlens.storage.migrations.information import Bounds, bounds_of, migrate_figures
from udlens.storage.migrations.runs import UNRECORDED_READING
from udlens.storage.runs import (
    RunFolder,
    at_layer,
    flatten,
    unguarded,
    with_analyses,
    without_replaced,
)
from udlens.studies import STUDIES
from udlens.treebank.download import names_release

SEED = "seed_everything"
BETA = "model.beta"
TARGET_RATE = "model.target_rate"
#: Options that say where or how visibly a run happened, but not what it computed.
_INCIDENTAL = (
    "task", "wandb.", "maps.", "inspection.",
    "pdi.ablation", "pdi.words", "data.treebank", "data.pairs", "data.base_url", "data.num_workers",
    "data.encoder_device_map", "trainer.enable_", "trainer.default_root_dir", "trainer.log",
    "trainer.profiler", "model.by",
    "scale_batch",  # the batch and the rate that it chose stand under their own names
)  # fmt: skip
#: Analyses that only add figures of their own. With these options, they keep no runs apart.
USUAL_ANALYSES = {
    "plane.train_words": 0,
    "plane.tighten": False,
    "probes.train_words": 40_000,
    "probes.svm_examples": 4000,
    "probes.stemmer": None,
    "transfer.targets": ["tree", "upos", "feats:Case", "feats:Number", "feats:Tense"],
    "transfer.train_words": 40_000,
    "transfer.epochs": 8,
}
_DETERMINISTIC = ("iden", "pca", "mlp", "gold-pos")
#: Columns that not every table of their kind has.
_NEVER_NUMBERS = ("language", "circuit_language", "channel_language", "prefix", "result")
_ANNOTATED = ("tree", "upos", "feats")


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def settings_of(config: dict[str, Any]) -> dict[str, Any]:
    """A config under the names of its options, without the sections that are switched off."""
    off = tuple(
        f"{name}."
        for name, section in config.items()
        if isinstance(section, dict) and section.get("enabled") is False
    )
    return {
        key.replace(".init_args", ""): value
        for key, value in flatten(config).items()
        if not key.startswith(off)
    }


@dataclass(eq=False)
class Run:
    """One trained model's settings, figures and tables, as its folders hold them.

    `folders` has the run's own folder first, then later evaluations of the same weights.
    """

    name: str
    folders: list[RunFolder]
    #: Today's H(Y) for each split, where it was worked out to correct an old I(Y;T).
    entropies: dict[str, float] = field(default_factory=dict)
    #: The files that could not be read, and why.
    faults: dict[Path, str] = field(default_factory=dict)
    _sentences: dict[str, SentenceSums] = field(default_factory=dict, init=False, repr=False)

    @property
    def info(self) -> dict[str, Any]:
        return self.folders[0].info

    @property
    def task(self) -> str:
        return self.info["task"]

    @property
    def treebank(self) -> str:
        return self.info["treebank"]

    @property
    def finished(self) -> bool:
        return self.folders[0].finished

    @property
    def warnings(self) -> list[str]:
        """What udlens warned of, about its data and its model, as it ran or was scored."""
        return [*dict.fromkeys(text for folder in self.folders for text in folder.warnings)]

    @property
    def score(self) -> str:
        """The headline key of the first target, such as `las`."""
        return self.info["score"]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.info["targets"])

    @property
    def origin(self) -> dict[str, Any]:
        """`init_from` or `trained_on`, unless these weights began from scratch on this data."""
        return self.info.get("origin") or {}

    @property
    def method(self) -> str:
        name = "annotator" if self._annotates else self.info["method"]
        return ", ".join([name, *(f"{k} {v}" for k, v in self.origin.items())])

    @cached_property
    def _annotates(self) -> bool:
        """Whether it is built as the `annotator` recipe builds it, which a run does not record."""
        model = self.folders[0].config.get("model", {})
        own = all(model.get(option) for option in ("character_units", "mix_bands"))
        return own and self.info["method"] == "vib-continuous" and self.targets == _ANNOTATED

    @property
    def data(self) -> tuple[str, str]:
        """The treebank's name and content. Runs are compared only if both agree."""
        content = sorted(self.info["fingerprints"].items()), self.info.get("skipped") or None
        return self.treebank, str(content)

    @property
    def annealed(self) -> bool:
        section = self.folders[0].config.get("anneal", {})
        return self.info["method"] == "anneal" or bool(section.get("enabled"))

    @property
    def is_study(self) -> bool:
        """Of a frozen model that trains nothing, and so with no epochs."""
        return self.task in STUDIES and STUDIES[self.task].study is not None

    @property
    def spans_rates(self) -> bool:
        """Whether it is one model for a whole range of betas."""
        return self.info["method"].startswith("vib-curve")

    @cached_property
    def stored(self) -> dict[str, Any]:
        """The summary as the folders hold it, in whichever format."""
        summary: dict[str, Any] = {}
        for folder in self.folders:
            summary = without_replaced(summary, folder.config) | folder.summary
        return summary

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The final figures by key, such as `val/las`."""
        return migrate_figures(self.stored, self.entropies)

    @property
    def bounds(self) -> Bounds | None:
        """Whether dev's I(Y;T) is `current`, `corrected` here from an old one, or still `old`."""
        return bounds_of(self.summary, self.entropies)

    def value(self, key: str) -> float | None:
        """One figure of the summary, or None unless it is there and is a finite number."""
        value = self.summary.get(key)
        return value if is_number(value) else None

    @cached_property
    def options(self) -> dict[str, Any]:
        """Every option that the run used."""
        config = reduce(with_analyses, (folder.config for folder in self.folders))
        options = settings_of(config | (self.info.get("training") or {}))
        if "model.targets" in options:  # which may be unset, or leave out a head's
            options["model.targets"] = list(self.targets)
        unused = []
        deterministic = self.info["method"] in _DETERMINISTIC or (
            "val/words" in self.stored and "val/i_xt" not in self.stored
        )
        if deterministic:
            unused += [BETA, "model.gamma", "model.beta_warmup"]
        if not names_release(options.get("data.treebank")):
            unused.append("data.release")
        if self.annealed or options.get(TARGET_RATE) or self.spans_rates:
            unused.append(BETA)
        rate = {"rate": self.info["rate"]} if self.info.get("rate") is not None else {}
        return {key: value for key, value in options.items() if key not in unused} | rate

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The options that bear on the results."""
        usual = USUAL_ANALYSES if self.task == "parser" else {}
        settings = self.origin | {
            key: value
            for key, value in (usual | self.options).items()
            if not key.startswith(_INCIDENTAL) and not key.endswith(".enabled")
        }
        # No option says these: a lens's, and the hashes of a chat template and of dictionaries.
        unsaid = ("whitening", "template", "dictionary")
        settings |= {key: self.info[key] for key in unsaid if key in self.info}
        if reading := self.info.get("reading"):
            settings["reading"] = reading
        if reading not in (None, UNRECORDED_READING):  # it says more than an unset option does
            settings.pop("data.as_written", None)
        return settings

    def signature(self, *ignored: str) -> str:
        """Equal for runs on the same data whose settings differ in seed and `ignored` at most."""
        kept = {key: value for key, value in self.settings.items() if key not in (SEED, *ignored)}
        # One folder may have held several models. A parser may tune its own, and so its vectors.
        model = self.info.get("revision" if self.task == "parser" else "vectors")
        what = self.data, self.method, self.targets, self.bounds, model
        return str((*what, sorted(kept.items())))

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """A row for each validation. An old I(Y;T) is corrected like the summary's, or left out."""
        entropy, words = self.value("val/h_y"), self.value("val/words")
        logged = self._rows(self.folders[0], "metrics.csv")
        if texts := [cell for row in logged for cell in row.values() if isinstance(cell, str)]:
            self.faults[self.folders[0].path / "metrics.csv"] = f"{texts[0][:40]!r} is no number"
            return []
        rows = []
        # A callback that logs at every step leaves rows with no epoch.
        for read in (row for row in logged if is_number(row.get("epoch"))):
            row = {key: value for key, value in read.items() if is_number(value)}
            same_words = entropy is not None and row.get("val/words") == words
            rows.append(migrate_figures(row, {"val": entropy} if same_words else {}))
        return rows

    def table(self, name: str, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> list[Row]:
        """The latest `tables/NAME.csv`, or no rows if it is missing or damaged.

        Every row has the columns `numbers` and `texts`. Other cells are numbers where they can be.
        """
        for folder in reversed(self.folders):
            if rows := self._rows(folder, f"tables/{name}.csv", numbers, texts):
                return rows
        return []

    def sentences(self, split: str) -> SentenceSums:
        """The sums by sentence on `val` or `test`."""
        if split not in self._sentences:
            self._sentences[split] = SentenceSums(self.table(f"{split}_sentences", ["words"]))
        return self._sentences[split]

    def ends(self, key: str) -> Interval | None:
        """The 95% interval over sentences of a figure of the summary, if the run has one."""
        value, low, high = (self.value(key + end) for end in ("", "_low", "_high"))
        if low is not None and high is not None:
            return low, high
        split, _, name = key.partition("/")
        if row := self._best_layers.get(key):
            return row["score_low"], row["score_high"]
        if (layer := self.value(f"{split}/best_layer/{name.partition('/')[2]}")) is not None:
            name = at_layer(name, int(layer))
        if value is None or (sums := self.sentences(split).of(name)) is None:
            return None
        if measure(key).unit == PERCENT and 0 <= value <= 1:
            return share_interval(*sums)
        half = ratio_interval(*sums)[1]
        return (value - half, value + half) if math.isfinite(half) else None

    @cached_property
    def _best_layers(self) -> dict[str, Row]:
        """A lens's row at each target's best layer, by the key of that score in the summary."""
        tables = {"val": "layers", "test": "test_layers"} if self.task == "lens" else {}
        return {
            f"{split}/{score_of(row['target'])}": row
            for split, name in tables.items()
            for row in self.table(name, texts=["target"])
            if row.get("best") and is_number(row.get("score_low"))
        }

    def document(self, name: str) -> Any:
        """The latest `tables/NAME.json`, or None if it is missing or damaged."""
        for folder in reversed(self.folders):
            try:
                if content := folder.document(name):
                    return content
            except (UdlensError, OSError, RecursionError):
                self.faults[folder.path / "tables" / f"{name}.json"] = "it is not valid JSON"
        return None

    @property
    def missing(self) -> list[Path]:
        """The summary and the tables that the run wrote, but that its folders no longer have."""
        paths = (folder.path / file for folder in self.folders for file in folder.files)
        return [path for path in paths if not path.exists()]

    def files(self, pattern: str) -> dict[str, Path]:
        """The latest file of each name that matches, by its stem."""
        return {
            path.stem: path for folder in self.folders for path in sorted(folder.path.glob(pattern))
        }

    def _rows(
        self, folder: RunFolder, file: str, numbers: Sequence[str] = (), texts: Sequence[str] = ()
    ) -> list[Row]:
        try:
            rows = [_typed(row, texts) for row in folder.table(file)]
            written = folder.files.get(file, 0)
            if len(rows) < written and (folder.path / file).exists():
                raise ValueError(f"it has only {len(rows):,} of its {written:,} rows")
            for line, row in enumerate(rows, 2):
                lacking = [name for name in numbers if not is_number(row.get(name))]
                lacking += [name for name in texts if name not in row]
                if lacking:
                    raise ValueError(f"line {line} has no valid {lacking[0]}")
            return rows
        except (OSError, ValueError, csv.Error) as error:
            self.faults[folder.path / file] = first_line(error)
            return []


def _typed(row: dict[str, str], texts: Sequence[str]) -> Row:
    typed: Row = {}
    for name, cell in row.items():
        if name is None or cell is None:
            raise ValueError("a row and the header differ in length")
        name = unguarded(name.strip())
        if name in texts or name in _NEVER_NUMBERS:
            typed[name] = unguarded(cell)
        elif cell:
            try:
                typed[name] = float(cell)
            except ValueError:
                typed[name] = unguarded(cell)
    return typed
