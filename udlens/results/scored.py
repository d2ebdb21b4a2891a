"""A run as a comparison reads it: its sums by sentence, and which scores they hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from udlens._util.errors import UdlensError
from udlens._util.tables import Row
from udlens.pairs.scores import sentence_of
from udlens.results.comparison import seed_of
from udlens.results.measures import score_of
from udlens.results.run import SEED, Run, is_number
from udlens.results.sentences import SentenceSums
from udlens.results.verdicts import PairSums

#: What stands in the place of a split for minimal pairs.
PAIRS = "pairs"


@dataclass
class Scored:
    """What a comparison reads of one run, from its folder or from a notebook."""

    name: str
    task: str
    #: By `val`, `test`, or `pairs`.
    splits: Mapping[str, SentenceSums]
    #: Each score's column, with its target or phenomenon.
    scores: dict[str, str]
    #: Each target's best layer on dev.
    best: Mapping[str, int] = field(default_factory=dict)
    depth: int | None = None
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    #: All that is known to decide the figures, with the seed under `SEED`.
    settings: Mapping[str, object] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    #: A row for each minimal pair, if that is what was scored.
    pairs: Sequence[Row] = ()
    #: How those were scored, if that is known.
    scoring: str | None = None

    @classmethod
    def of_lens(
        cls,
        name: str,
        splits: Mapping[str, SentenceSums],
        best: Mapping[str, int],
        depth: int,
        **options: object,
    ) -> "Scored":
        scores = {score_of(target): target for target in best}
        settings = {"model": name, "targets": [*best], **options}
        return cls(name, "lens", splits, scores, best, depth, settings=settings)

    @classmethod
    def of_pairs(
        cls, name: str, pairs: Sequence[Row], depth: int | None, scoring: str | None
    ) -> "Scored":
        sums = PairSums.of_pairs(pairs)
        scores = {f"accuracy/{part}": names["phenomenon"] for part, names in sums.names.items()}
        settings = {SEED: "none", "scoring": scoring}
        own: Row = {"depth": depth, "settings": settings, "pairs": pairs, "scoring": scoring}
        return cls(name, "judge", {PAIRS: sums}, scores, **own)

    def beside(self, runs: Sequence["Scored"]) -> "Scored":
        """The same with none of the minimal pairs that one of these runs could not judge."""

        def texts(pair: Row) -> tuple[str, ...]:
            return *sentence_of(pair), pair["sentence_bad"]

        unjudged = {texts(p) for run in runs for p in run.pairs if p.get("judged") == 0}
        if not (unjudged and self.pairs):
            return self
        pairs = [p | {"judged": 0} if texts(p) in unjudged else p for p in self.pairs]
        return replace(self, splits={PAIRS: PairSums.of_pairs(pairs)}, pairs=pairs)

    def language_of(self, score: str) -> Row:
        """That column, if the score is of minimal pairs in several languages."""
        sums = self.splits.get(PAIRS)
        names = sums.names[score.partition("/")[2]] if isinstance(sums, PairSums) else {}
        return {key: name for key, name in names.items() if key == "language"}

    @classmethod
    def of_run(cls, run: Run) -> "Scored":
        settings = run.settings | {SEED: seed_of(run), "data or model": run.signature()}
        return replace(cls._figures_of(run), settings=settings, warnings=run.warnings)

    @classmethod
    def _figures_of(cls, run: Run) -> "Scored":
        if run.task not in ("lens", "parser", "tagger", "judge"):
            raise UdlensError(
                f"{run.name} has no scores by sentence; give lens, parser, tagger or judge runs"
            )
        if not run.finished:
            cure = "resume it" if run.folders[0].last.exists() else "run it again in a new folder"
            raise UdlensError(f"{run.name} has not finished; {cure}, or leave it out")
        pairs = pair_rows(run)
        splits = {s: run.sentences(s) for s in ("test", "val") if run.sentences(s).rows}
        for path, cause in run.faults.items():
            raise UdlensError(f"{path} is damaged: {cause}; score the run again")
        if pairs:
            return cls.of_pairs(run.name, pairs, run.info.get("depth"), run.info.get("scoring"))
        lost = run.value("test/words") and "test" not in splits  # dev must not stand in for it
        if not splits or lost or not all(own.whole for own in splits.values()):
            raise UdlensError(f"{run.name} lacks some of its sums by sentence; score it again")
        split, own = next(iter(splits.items()))
        targets = {score_of(target): target for target in run.targets}
        targets |= {"uas": "tree", "ufeats": "feats"}
        names = run.info.get("scores") or [name for name in targets if name in own.rows[0]]
        layers = {target: run.value(f"{split}/best_layer/{target}") for target in run.targets}
        return cls(
            run.name,
            run.task,
            splits,
            {name: targets.get(name, name) for name in names},
            {target: int(layer) for target, layer in layers.items() if layer is not None},
            run.info.get("depth"),
            run.info["fingerprints"],
        )


class Side(NamedTuple):
    """One setting, with a run for each seed."""

    name: str
    seeds: Sequence[Scored]


def pair_rows(run: Run) -> list[Row]:
    """`tables/pairs.csv`, or no rows if it is damaged. Only a judged pair has figures."""
    rows = run.table("pairs", texts=["phenomenon", "sentence_good", "sentence_bad"])
    for line, row in enumerate(rows, 2):
        for name in ("right", "margin") if row.get("judged") != 0 else ():
            if not is_number(row.get(name)):
                path = run.files("tables/pairs.csv")["pairs"]
                run.faults[path] = f"line {line} has no valid {name}"
                return []
    return rows
