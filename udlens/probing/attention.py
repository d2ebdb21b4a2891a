"""Attention heads as predictors of relations (Clark et al. 2019).

Attention to a word is the sum over its pieces, and attention from it their mean. A head predicts
the word that gets the most, leaving out the special pieces and the word's own, which another word
may share. Only sums are kept of each sentence, so memory does not grow with the text.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from udlens._util.batching import length_batches
from udlens._util.devices import evaluating_on
from udlens._util.errors import UdlensError
from udlens._util.staggering import Job as Turns
from udlens._util.staggering import staggered
from udlens._util.tables import Row, Rows, Tables, grouped
from udlens._util.transfers import to_device
from udlens.embeddings.borrowing import with_edits
from udlens.embeddings.lookup import transformer_of
from udlens.embeddings.transformer import TransformerSource
from udlens.jobs import Inputs, Study
from udlens.networks.decoding import decode_later
from udlens.networks.layout import Layout
from udlens.pairs.scores import ALL
from udlens.runtime.sites import choose_layers
from udlens.stats.intervals import share_ends
from udlens.text.spacing import SpacedWords
from udlens.treebank.sentence import DEPREL, Sentence

log = logging.getLogger(__name__)

#: The last is for all relations together: the maximum spanning tree of attention both ways.
DIRECTIONS = ("dependent_to_head", "head_to_dependent", "undirected")
WORDS_AT_ONCE = 400
_JOBS_IN_A_SPLIT = 16
#: A relation's example is the first dev sentence with it that comes closest to so many words.
_EXAMPLE_WORDS = 11


class Job(NamedTuple):
    control: bool
    split: str
    batches: list[list[int]]


class Arcs(NamedTuple):
    """A sentence's arcs between words, which count from 0. The root's has no word to attend to."""

    dependents: np.ndarray
    heads: np.ndarray
    relations: list[str]

    @classmethod
    def of(cls, sentence: Sentence) -> "Arcs":
        heads = np.array(sentence.heads) - 1
        relations = [*compress(sentence.column(DEPREL), heads >= 0)]
        return cls(np.flatnonzero(heads >= 0), heads[heads >= 0], relations)


class _Found(NamedTuple):
    #: Each layer's number of heads.
    heads: list[int]
    #: [sum, direction, relation, head]: of hits, their squares, and their products with the arcs.
    sums: Tensor
    #: By their numbers in dev, `attended_to` of the examples among its sentences: [word, head].
    examples: dict[int, Tensor]


def fitting(model: TransformerSource, sentences: Sequence[Sentence]) -> list[Sentence]:
    fits = [model.attends_to([SpacedWords.of(sentence)])[0] for sentence in sentences]
    if too_long := fits.count(False):
        message = "%d sentences of %s are left out, since %s cannot attend over all of them."
        log.warning(message, too_long, sentences[0].source, model.location)
    return [*compress(sentences, fits)]


def word_attention(
    model: TransformerSource, sentences: Sequence[Sentence]
) -> tuple[list[int], Tensor]:
    """Each layer's number of heads, and [sentence, head, from word, to another word]."""
    found = model.attention([*map(SpacedWords.of, sentences)], own_pieces=False)
    longest, heads = max(map(len, sentences)), [*map(len, found[0])]
    others = found[0][0].new_zeros(len(found), sum(heads), longest, longest, dtype=torch.float32)
    for padded, layers, words in zip(others, found, map(len, sentences), strict=True):
        padded[:, :words, :words] = torch.cat(layers)
    return heads, others.mul_(1 - torch.eye(longest, device=others.device))


def refuse_nan(model: str, found: Tensor) -> None:
    if found.isnan().any():
        raise UdlensError(f"{model} gives NaN for attention; check its weights")


def attended_to(others: Tensor) -> Tensor:
    """[..., word]: the other word that gets the most, or -1, as for a decoder's first word."""
    most, place = others.max(-1)
    return place.masked_fill(most <= 0, -1)


def hits_of(others: Tensor, lengths: list[int], heads: Tensor) -> Turns[Tensor]:
    """[direction, word, head]: whether it finds the arc from the word to its gold head.

    `others` is [sentence, head, from word, to another word], with zeros as padding. `heads` is
    [word], counted from 0 in each sentence. The host decodes between this job's two turns.
    """
    count, layout = others.shape[1], Layout.of(lengths).to(others.device)
    # On symmetric weights, the best tree under any one root is the maximum spanning tree.
    both_ways = pad((others + others.mT).transpose(0, 1), (1, 0, 1, 0))
    trees = decode_later(both_ways.flatten(0, 1), lengths * count)
    chosen = attended_to(others)[layout.owner, :, layout.offset]
    del others, both_ways
    yield
    tree, above = trees().view(count, -1).t() - 1, layout.rows_of(heads + 1)
    up, down = heads[:, None], layout.offset[:, None]
    return torch.stack([chosen == up, chosen[above] == down, (tree == up) | (tree[above] == down)])


def _offsets(arcs: Sequence[Arcs]) -> dict[str, Counter[int]]:
    """For all relations and for each, how often the head lies so many words after its dependent."""
    found: dict[str, Counter[int]] = {ALL: Counter()}
    for own in arcs:
        for relation, offset in zip(own.relations, own.heads - own.dependents, strict=True):
            for name in (ALL, relation):
                found.setdefault(name, Counter())[int(offset)] += 1
    return found


def best_offset(counts: Counter[int]) -> int:
    """The commonest, and of equally common ones the shortest."""
    return max(sorted(counts, key=abs), key=counts.__getitem__)


class AttentionHeads(Study[Job, _Found]):
    """Train chooses the heads, and dev scores them."""

    def __init__(self, inputs: Inputs, settings: None = None) -> None:
        super().__init__(inputs)
        source, train, dev = inputs.source, self.treebank.train, self.treebank.dev
        if transformer_of(source) is None:
            raise UdlensError(f"{source.location} has no attention; use the residual stream")
        if source.pooling != "mean":
            raise UdlensError("attention is pooled in a way of its own; leave pooling out")
        self.layers = choose_layers("attention", self.asked_layers, source.depth, source.location)
        trained = with_edits(source, self.layers)
        self._models = [trained, trained.randomised()] if inputs.control else [trained]
        model = self._loaded(control=False)
        self._splits = {"train": fitting(model, train), "dev": fitting(model, dev)}
        self._arcs = {split: [*map(Arcs.of, own)] for split, own in self._splits.items()}
        self._offsets = {split: _offsets(arcs) for split, arcs in self._arcs.items()}
        if not all(own[ALL] for own in self._offsets.values()):
            raise UdlensError(
                "train and dev each need a sentence of two words that the model takes"
            )
        shared = (self._offsets["train"].keys() & self._offsets["dev"].keys()) - {ALL}
        self.relations = [ALL, *sorted(shared)]
        gaps = [abs(len(sentence) - _EXAMPLE_WORDS) for sentence in self._splits["dev"]]
        self._examples: dict[str, int] = {}
        for i in sorted(range(len(gaps)), key=gaps.__getitem__):
            own = {ALL, *self._arcs["dev"][i].relations}.intersection(self.relations)
            self._examples = dict.fromkeys(own, i) | self._examples
        self.jobs = [
            Job(bool(control), split, batches[start::_JOBS_IN_A_SPLIT])
            for control in range(len(self._models))
            for split, own in self._splits.items()
            for batches in [length_batches([*map(len, own)], WORDS_AT_ONCE)]
            for start in range(min(_JOBS_IN_A_SPLIT, len(batches)))
        ]

    def _loaded(self, control: bool) -> TransformerSource:
        self._models[control].move_to(self.inputs.device)
        transformer = transformer_of(self._models[control])
        assert transformer is not None
        return transformer

    def _members(self, arcs: Arcs) -> np.ndarray:
        """[relation, arc]."""
        members = np.array(self.relations)[:, None] == np.array(arcs.relations, dtype=str)
        members[0] = True
        return members.astype(np.float32)

    def _score(self, job: Job, ids: list[int]) -> Turns[_Found]:
        """A batch's, with its sums on the device. They are NaN if any of its attention is."""
        sentences = [self._splits[job.split][i] for i in ids]
        heads, others = word_attention(self._loaded(job.control), sentences)
        lengths, device = [*map(len, sentences)], others.device
        examples = {
            i: attended_to(others[place])[:, : lengths[place]].t()
            for place, i in enumerate(ids)
            if job[:2] == (False, "dev") and i in self._examples.values()
        }
        members = np.zeros((len(ids), len(self.relations), max(lengths) + 1), np.float32)
        for own, arcs in zip(members, (self._arcs[job.split][i] for i in ids), strict=True):
            own[:, arcs.dependents + 1] = self._members(arcs)
        gold = to_device(np.concatenate([own.heads for own in sentences]) - 1, device)
        fault, scoring = 0 * others.sum(), hits_of(others, lengths, gold)
        del others
        hits = Layout.of(lengths).to(device).pad((yield from scoring).float(), 1)
        right = (
            to_device(members, device) @ hits
        ).double()  # [direction, sentence, relation, head]
        sizes = to_device(members.sum(2, keepdims=True), device)
        sums = torch.stack([own.sum(1) for own in (right, right**2, right * sizes)])
        return _Found(heads, sums + fault, examples)

    def run(self, job: Job) -> _Found:
        if job.control:  # whose jobs come last
            self._models[0].unload()
        with evaluating_on(self._loaded(job.control).device):
            found = staggered(self._score(job, ids) for ids in job.batches)
            sums = torch.stack([own.sums for own in found]).sum(0).cpu()
        refuse_nan(self._models[0].location, sums)
        examples = {i: example for own in found for i, example in own.examples.items()}
        if examples:  # fetched in one copy
            parts = torch.cat([*examples.values()]).cpu().split([*map(len, examples.values())])
            examples = dict(zip(examples, parts, strict=True))
        return _Found(found[0].heads, sums, examples)

    def _sizes(self, split: str) -> np.ndarray:
        """[sum, relation, 1]: of the arcs, of their squares, and of the sentences that have any."""
        sizes = np.array([self._members(arcs).sum(1) for arcs in self._arcs[split]], dtype=float)
        return np.stack([sizes.sum(0), (sizes**2).sum(0), (sizes > 0).sum(0)])[..., None]

    def _baseline(self, relation: str, direction: str) -> Row:
        """The best fixed offset, or for the tree, each word joined to the next."""
        train, dev = (self._offsets[split][relation] for split in ("train", "dev"))
        if direction == "undirected":
            return {"baseline": (dev[1] + dev[-1]) / dev.total(), "offset": 1}
        offset = best_offset(train)
        sign = 1 if direction == DIRECTIONS[0] else -1
        return {"baseline": dev[offset] / dev.total(), "offset": sign * offset}

    def _example_rows(
        self, found: Sequence[_Found], places: list[tuple[int, int]], of: str, heads: Rows
    ) -> list[Row]:
        """For some heads, each word of a relation's example. Words count from 1, and 0 is none."""
        sentence = self._splits["dev"][number := self._examples[of]]
        attended = next(own.examples[number] for own in found if number in own.examples).numpy()
        words = [*zip(sentence.forms, sentence.heads, sentence.column(DEPREL), strict=True)]
        return [
            {"layer": layer, "head": head, "word": i + 1, "form": form, "gold_head": gold}
            | {"relation": own, "attends_to": int(attended[i, places.index((layer, head))]) + 1}
            for layer, head in sorted({(row["layer"], row["head"]) for row in heads})
            for i, (form, gold, own) in enumerate(words)
        ]

    def tables(self, found: Sequence[_Found]) -> Tables:
        def summed(control: bool, split: str) -> np.ndarray:
            pairs = zip(self.jobs, found, strict=True)
            sums = [own.sums for job, own in pairs if job[:2] == (control, split)]
            return torch.stack(sums).sum(0).numpy()

        (hits, squares, products), (arcs, arc_squares, sentences) = (
            summed(False, "dev"),
            self._sizes("dev"),
        )
        share, on_train = hits / arcs, summed(False, "train")[0] / self._sizes("train")[0]
        scatter = squares - 2 * share * products + share**2 * arc_squares
        variance = scatter * sentences / np.maximum(sentences - 1, 1) / arcs**2
        low, high = share_ends(share, variance, sentences, arcs)
        figures = {"accuracy": share, "accuracy_low": low, "accuracy_high": high}
        figures["train_accuracy"] = on_train
        places = [
            (n, h) for n, own in zip(self.layers, found[0].heads, strict=True) for h in range(own)
        ]
        controls = [summed(True, split)[0] for split in self._splits if len(self._models) > 1]
        heads, best = list[Row](), list[Row]()
        for r, relation in enumerate(self.relations):
            for d, direction in enumerate(DIRECTIONS if relation == ALL else DIRECTIONS[:2]):
                what = {"relation": relation, "direction": direction, "arcs": int(arcs[r, 0])}
                baseline, chosen = self._baseline(relation, direction), on_train[d, r].argmax()
                by_head = zip(*(values[d, r].tolist() for values in figures.values()), strict=True)
                rows = [
                    {"layer": layer, "head": head, **what}
                    | dict(zip(figures, own, strict=True), **baseline, best=0)
                    for (layer, head), own in zip(places, by_head, strict=True)
                ]
                rows[chosen]["best"] = 1
                heads += rows
                best.append({key: value for key, value in rows[chosen].items() if key != "best"})
                if controls:  # whose own best head is chosen in the same way
                    untrained = controls[1][d, r, controls[0][d, r].argmax()] / arcs[r, 0]
                    best[-1]["control_accuracy"] = float(untrained)
        examples = [
            {"example_of": relation} | row
            for relation, own in grouped(best, lambda row: row["relation"]).items()
            if relation != ALL
            for row in self._example_rows(found, places, relation, own)
        ]
        together = self._example_rows(found, places, ALL, best)
        return {
            "heads": heads,
            "best_heads": best,
            "head_arcs": together,
            "relation_arcs": examples,
        }

    def summary(self, tables: Tables) -> dict[str, float]:
        overall = [row for row in tables["best_heads"] if row["relation"] == ALL]
        names = ("accuracy", "baseline")
        return {f"attention/{n}/{row['direction']}": row[n] for row in overall for n in names}
