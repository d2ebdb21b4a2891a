"""Runs on the same sentences, paired sentence by sentence, as a table of differences."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import mode
from typing import NamedTuple

import numpy as np

from udlens._util.errors import UdlensError
from udlens._util.tables import Row, grouped
from udlens.pairs.scores import ALL, judged, result_name
from udlens.results.measures import PREFIXES, SPLIT_NAMES
from udlens.results.scored import PAIRS, Scored, Side
from udlens.results.sentences import SentenceSums
from udlens.stats.differences import difference
from udlens.storage.runs import at_layer

log = logging.getLogger(__name__)

#: What each kind of run has to compare beside its scores. These are amounts, in nats.
_AMOUNTS = {"lens": ("information", "beyond_word"), "judge": ("margin",)}
MEASURES = ("score", *sum(_AMOUNTS.values(), ()))


def _common_split(runs: Sequence[Scored], asked: str | None) -> str:
    if asked is not None and (asked not in PREFIXES or PAIRS in runs[0].splits):
        raise UdlensError("split is dev or test, and pairs have neither; leave it out")
    wanted = [PREFIXES[asked]] if asked else ["test", "val", PAIRS]
    if shared := [split for split in wanted if all(split in run.splits for run in runs)]:
        return shared[0]
    split = next((split for split in wanted if any(split in run.splits for run in runs)), wanted[0])
    lacking = next(run.name for run in runs if split not in run.splits)
    command = "test" if split == "test" else "validate"
    raise UdlensError(
        f"{lacking} was not scored on {SPLIT_NAMES[split]}; score it with udlens {command}, "
        "giving its folder as both --ckpt_path and --run_dir"
    )


def _mismatch(first: Scored, other: Scored, split: str) -> str | None:
    """How two runs' sentences differ, if they do."""
    tables = [run.splits[split].rows for run in (first, other)]
    sizes = [f"{len(rows)} sentences" for rows in tables]
    counts = f"{first.name} has {sizes[0]} and {other.name} has {sizes[1]}"
    if not all(run.splits[split].has_digests for run in (first, other)):
        hashes = {run.fingerprints.get(split) for run in (first, other)}
        same = len(hashes) == 1 and None not in hashes and sizes[0] == sizes[1]
        return None if same else f"{counts}, and their words or their annotation differ"
    texts = [Counter(row["text"] for row in rows) for rows in tables]
    for run, rows, own in zip(
        (first, other), tables, (texts[0] - texts[1], texts[1] - texts[0]), strict=True
    ):
        if own:
            example = next(row["start"] for row in rows if row["text"] in own)
            return f"{counts}, with {own.total()} in {run.name} alone, such as {example!r}"
    golds = [Counter(row["annotation"] for row in rows) for rows in tables]
    if own := golds[0] - golds[1]:
        example = next(row["start"] for row in tables[0] if row["annotation"] in own)
        what = "bad sentences" if split == PAIRS else "gold annotation"
        return (
            f"{first.name} and {other.name} have the same text, but other {what} in "
            f"{own.total()} sentences, such as {example!r}"
        )
    return None


def _paired(runs: Sequence[Scored], split: str) -> dict[int, SentenceSums]:
    """Each run's sums in one order of the sentences, by the run's `id`."""
    for run in runs[1:]:
        if fault := _mismatch(runs[0], run, split):
            where = "pairs" if split == PAIRS else f"{SPLIT_NAMES[split]} sentences"
            raise UdlensError(
                f"these runs were scored on different {where}: {fault}. Score them on the same "
                "data, with the same limits on its size"
            )
    if not all(run.splits[split].has_digests for run in runs):
        return {id(run): run.splits[split] for run in runs}
    return {id(run): run.splits[split].in_order() for run in runs}


def _on_common_pairs(*sides: Side) -> list[Side]:
    """Models are compared on the minimal pairs that both can judge. Other runs stay as they are."""
    runs = [run for side in sides for run in side.seeds]
    common = [side._replace(seeds=[run.beside(runs) for run in side.seeds]) for side in sides]
    pairs, names = common[0].seeds[0].pairs, " and ".join(side.name for side in sides)
    if pairs and not judged(pairs):
        raise UdlensError(f"there is no pair that both {names} can judge; give them other pairs")
    if (count := len(judged(pairs))) < len(pairs):
        log.info(
            "%s are compared on the %d of %d pairs that both can judge.", names, count, len(pairs)
        )
    return common


def lined_up(layers: Sequence[Sequence[int]], depths: Sequence[int]) -> list[tuple[int, int]]:
    """Each layer of the shallower of two models, with the other's at the nearest relative depth."""
    if depths[0] > depths[1]:
        return [(a, b) for b, a in lined_up(layers[::-1], depths[::-1])]
    places = {layer: layer * depths[1] / max(1, depths[0]) for layer in layers[0]}
    return [
        (layer, near[0])
        for layer, place in places.items()
        if (near := [other for other in layers[1] if abs(other - place) <= 0.5 + 1e-9])
    ]


class _Pairing(NamedTuple):
    """Two sides, and every run's sums."""

    sides: tuple[Side, Side]
    sums: Mapping[int, SentenceSums]

    def row(self, name: str, layers: Sequence[Sequence[int | None]]) -> Row | None:
        """For one figure, with each seed of each side at a layer of its own, or at none."""

        def read(run: Scored, layer: int | None) -> tuple[np.ndarray, np.ndarray] | None:
            own = self.sums[id(run)]
            if layer is None or (not own.layers(name) and name in run.scores):
                return own.of(name)
            return own.of(at_layer(name, layer))

        found = [
            [*map(read, side.seeds, own)] for side, own in zip(self.sides, layers, strict=True)
        ]
        whole = [[sums for sums in side if sums] for side in found]
        if [*map(len, whole)] != [*map(len, found)]:
            return None
        counts = whole[0][0][1]
        if not all(np.array_equal(counts, own) for side in whole for _, own in side):
            both = f"{self.sides[0].name} and {self.sides[1].name}"
            if self.sides[0].seeds[0].pairs:
                part = name.partition("/")[2]
                raise UdlensError(f"{both} have other pairs under {part}; judge both on one file")
            raise UdlensError(
                f"{both} count different words for {name}, as when their trains had different "
                "labels; compare their scores instead"
            )
        first, second = (np.array([sums for sums, _ in side]) for side in whole)
        gap, sentences = difference(first, second, counts), int((counts > 0).sum())
        if name.partition("/")[0] not in MEASURES[1:]:  # a score, and no amount
            gap = gap.of_shares(sentences)
        return {
            "first_layer": mode(layers[0]),
            "layer": mode(layers[1]),
            "first_value": float(first.mean(0).sum() / counts.sum()),
            "value": float(second.mean(0).sum() / counts.sum()),
            "difference": gap.difference,
            "difference_low": gap.low,
            "difference_high": gap.high,
            "p_value": gap.p_value,
            "q_value": None,
            "interval_over": gap.over,
            "first_seeds": len(first),
            "seeds": len(second),
            "sentences": sentences,
        }

    def rows(self, name: str, target: str) -> Iterator[Row]:
        """The whole model or its best layer, and then each layer."""
        best = [[run.best.get(target) for run in side.seeds] for side in self.sides]
        if row := self.row(name, best):
            yield {"at": "output" if best[0][0] is None else "best", "depth": None} | row
        layers = [self.sums[id(side.seeds[0])].layers(name) for side in self.sides]
        if not all(layers):
            return
        depths = [s.seeds[0].depth or max(own) for s, own in zip(self.sides, layers, strict=True)]
        for pair in lined_up(layers, depths):
            same = [[layer] * len(side.seeds) for layer, side in zip(pair, self.sides, strict=True)]
            if row := self.row(name, same):
                yield {"at": "layer", "depth": pair[0] / max(1, depths[0])} | row


def scoring_note(scorings: Mapping[str, str | None]) -> str:
    """What to say if runs, by their names, were not all scored in one way."""
    ways = grouped((name for name in scorings if scorings[name]), scorings.get)
    if len(ways) < 2:
        return ""
    each = "; ".join(f"{' and '.join(names)} ({way})" for way, names in ways.items())
    return f"These were scored in different ways, which may explain a difference: {each}."


def target_name(row: Row) -> str:
    """Of a row of differences, with its language if it has one."""
    return result_name({"language": row.get("language", ALL), "phenomenon": row["target"]})


def warn_again(sides: Sequence[Side]) -> None:
    """Repeat the warnings that the runs kept, each once, with the runs that it is about."""
    if note := scoring_note({side.name: side.seeds[0].scoring for side in sides}):
        log.warning("%s", note)
    kept = [(text, run.name) for side in sides for run in side.seeds for text in run.warnings]
    for text, own in grouped(kept, lambda pair: pair[0]).items():
        log.warning("In %s: %s", ", ".join(dict.fromkeys(name for _, name in own)), text)


def difference_rows(
    sides: Sequence[Side], split: str | None = None, measure: str = "score"
) -> list[Row]:
    """Each later side minus the first. The false discovery rate is that of the whole table."""
    from scipy.stats import false_discovery_control

    runs = [run for side in sides for run in side.seeds]
    if len(sides) < 2:
        raise UdlensError("a comparison needs two runs or more; give another")
    if other := next((run for run in runs if run.task != runs[0].task), None):
        raise UdlensError(
            f"{runs[0].name} is a {runs[0].task} run and {other.name} a {other.task} run; "
            "compare runs of one kind"
        )
    if measure not in ("score", *_AMOUNTS.get(runs[0].task, ())):
        raise UdlensError(f"{runs[0].task} runs have no measure {measure!r}; leave it out")
    masked = {run.scoring == "masked": run.name for run in runs if run.scoring}
    if measure == "margin" and len(masked) > 1:
        raise UdlensError(
            f"{masked[True]} has a masked model's pseudo-log-likelihoods and {masked[False]} a "
            "decoder's log-probabilities, so their margins are not on one scale; leave measure "
            "out, to compare their accuracies"
        )
    split = _common_split(runs, split)
    rows = list[Row]()
    for later in sides[1:]:
        first, side = _on_common_pairs(sides[0], later)
        sums = _paired([*first.seeds, *side.seeds], split)
        who: Row = {"first": first.name, "run": side.name, "split": SPLIT_NAMES.get(split, split)}
        if len({run.scoring for run in runs} - {None}) > 1:
            who |= {"first_scoring": first.seeds[0].scoring, "scoring": side.seeds[0].scoring}
        own = list[Row]()
        for score, target in first.seeds[0].scores.items():
            part = score.partition("/")[2] if split == PAIRS else target
            name = score if measure == "score" else f"{measure}/{part}"
            what = {"target": target, "measure": name.partition("/")[0]}
            what = who | first.seeds[0].language_of(score) | what
            own += [what | row for row in _Pairing((first, side), sums).rows(name, target)]
        if not own:
            raise UdlensError(f"{first.name} and {side.name} have no {measure} in common")
        if split == PAIRS and first.seeds[0].scores.keys() != side.seeds[0].scores.keys():
            message = "%s and %s group their pairs differently, so not all groups are compared."
            log.warning(message, first.name, side.name)
        if all(row["at"] == "best" for row in own):
            message = "%s and %s keep no layer at the same depth, so only their best are compared."
            log.warning(message, first.name, side.name)
        rows += own
    q_values = false_discovery_control([row["p_value"] for row in rows])
    return [row | {"q_value": float(q)} for row, q in zip(rows, q_values, strict=True)]
