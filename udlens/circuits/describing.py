"""What a circuit's heads attend to, and what its other nodes mark, as `udlens probe` has it.

Nodes are given as (layer, index), and each gets a row. It is empty if the text is too short.
"""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from udlens._util.batching import length_batches, within_memory
from udlens._util.errors import UdlensError
from udlens._util.tables import Row, Rows, grouped
from udlens._util.transfers import to_device
from udlens.analysis.pdi import MIN_TYPES
from udlens.circuits.contrasts import Contrasts
from udlens.circuits.planning import Experiment
from udlens.circuits.relations import Relations
from udlens.dictionaries.fit import Fit
from udlens.embeddings.borrowing import borrowing
from udlens.embeddings.transformer import TransformerSource
from udlens.features.lemmas import Lemmas
from udlens.features.reading import read_features
from udlens.features.units import label_columns, rows_of, word_columns
from udlens.jobs import Inputs
from udlens.probing import attention
from udlens.probing.units import UnitSettings, chosen_unit_rows, sample_types
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.reruns import Rerun, reruns
from udlens.runtime.sites import Site
from udlens.text.pieces import Pieces
from udlens.text.spacing import SpacedWords
from udlens.treebank.sentence import Sentence
from udlens.usage.locating import Unfit
from udlens.usage.silencing import marked_features, treebank_sentences

log = logging.getLogger(__name__)

Nodes = Sequence[tuple[int, int]]

#: Of a treebank: enough for a head's commoner relations to beat chance.
_WORDS = 10_000
_MIN_ARCS = 500


def texts_for(inputs: Inputs, experiments: Sequence[Experiment]) -> list[list[Sentence]]:
    """For each, the sentences that describe its nodes. With no treebank there are none."""
    several, texts = len({pair.language for pair in inputs.pairs}) > 1, {}
    pairs = [contrast.case.pair for experiment in experiments for contrast in experiment.members]
    by_language = grouped(pairs, lambda pair: pair.language) if inputs.ranked_on else {}
    for language, members in by_language.items():
        try:
            texts[language] = treebank_sentences(inputs.ranked_on, members, several, _WORDS)
        except Unfit as cause:
            message = "The top nodes for %s are not described: %s."
            log.warning(message, language or "these pairs", cause)
    return [texts.get(experiment.names.get("language", ""), []) for experiment in experiments]


def heads_at_prediction(model: LanguageModel, contrasts: Contrasts, heads: Nodes) -> list[Row]:
    """The share of each head's attention there that goes to the controller."""
    texts, queries, device = contrasts.texts, contrasts.queries, model.backbone.device
    is_first = np.diff(contrasts.owners, prepend=-1) > 0

    def attend(run: Rerun) -> torch.Tensor:
        own = run.batch.owners[:, 0]  # each text has a row to itself
        rows, places = to_device(np.stack([range(len(own)), queries.first_places[own]]), device)
        counted = contrasts.changed[run.batch.pieces] & run.batch.filled & is_first[own, None]
        wanted = to_device(counted[:, None], device)

        def summed(weights: torch.Tensor) -> torch.Tensor:
            return (weights.to(device)[rows, :, places].float() * wanted).sum((0, 2))

        found = run({Site("attention", layer): summed for layer, _ in heads})[1].activations
        return torch.stack([found[Site("attention", layer)][head] for layer, head in heads])

    sums = reruns(model.passes, attend, texts, queries, forks=np.zeros(len(texts), int))
    shares = model.fetch(torch.stack([*sums]).sum(0)) / len(contrasts)
    return [{"to_controller": share} for share in shares.tolist()]


def heads_along(inputs: Inputs, sentences: Sequence[Sentence], heads: Nodes) -> list[Row]:
    """The relation that each head attends along, or else the place that it attends to."""
    if not heads:
        return []
    assert inputs.model is not None
    layers = {layer for layer, _ in heads}
    source = borrowing(inputs.source.with_layers(layers), inputs.model.backbone.model)
    assert isinstance(source, TransformerSource)
    text = attention.fitting(source, sentences)
    if (arcs := sum(head > 0 for sentence in text for head in sentence.heads)) < _MIN_ARCS:
        message = "The top heads get no relations: that takes %d arcs, and %s has %d to spare."
        log.warning(message, _MIN_ARCS, sentences[0].source, arcs)
        return [{} for _ in heads]
    relations = Relations(text, inputs.model.masked)
    with within_memory(source.location):
        return [*map(relations.describe, _attended(source, text, heads))]


def _attended(source: TransformerSource, sentences: Sequence[Sentence], heads: Nodes) -> np.ndarray:
    """[head, word]: the place in its sentence of the word that gets the most, or -1."""
    found, faults = {}, []
    for ids in length_batches([*map(len, sentences)], attention.WORDS_AT_ONCE):
        counts, others = attention.word_attention(source, [sentences[i] for i in ids])
        starts = dict(zip(source.layers, np.cumsum([0, *counts[:-1]]), strict=True))
        wanted = np.array([starts[layer] + head for layer, head in heads])
        others = others.index_select(1, to_device(wanted, others.device))
        faults.append(others.sum())
        for i, places in zip(ids, attention.attended_to(others), strict=True):
            found[i] = places[:, : len(sentences[i])]
    attention.refuse_nan(source.location, torch.stack(faults))
    return torch.cat([found[i] for i in range(len(sentences))], dim=1).cpu().numpy()


def _target(sentences: Sequence[Sentence], feature: str) -> str:
    """The pairs' feature if the treebank marks it, or else UPOS."""
    return f"feats:{feature}" if feature in marked_features(sentences) else "upos"


def pieces_of(model: LanguageModel, sentences: Sequence[Sentence]) -> list[Pieces]:
    return [*map(Pieces.of, model.transformer.alignments([*map(SpacedWords.of, sentences)]))]


def features_marking(
    inputs: Inputs, sentences: Sequence[Sentence], feature: str, fits: Sequence[Fit], nodes: Rows
) -> list[Row]:
    """Each feature's words, and with enough lemmas, its PDI and label. An error has none."""
    model, found = inputs.model, dict[tuple, Row]()
    assert model is not None
    wanted = grouped((n for n in nodes if n["kind"] == "feature"), lambda node: node["layer"])
    for fit in (fit for fit in fits if sentences and fit.site.layer in wanted):
        indices, target = [n["index"] for n in wanted[fit.site.layer]], _target(sentences, feature)
        read = read_features(model.windows, pieces_of(model, sentences), "mean", fit)
        values, sample = read.features[:, indices], Lemmas.of(sentences, target, inputs.seed)
        columns = word_columns(values, sentences)
        if lack := sample.lack():
            log.warning("The top features get no PDI of %s: %s.", target, lack)
        else:
            marks = label_columns(values, sample, UnitSettings.permutations, inputs.seed)
            columns = {"target": [target] * len(indices)} | marks | columns
        for index, row in zip(indices, rows_of(columns), strict=True):
            found["feature", fit.site.layer, index] = row
    return [found.get((node["kind"], node["layer"], node["index"]), {}) for node in nodes]


def neurons_marking(
    inputs: Inputs, sentences: Sequence[Sentence], feature: str, neurons: Nodes
) -> list[Row]:
    """Each neuron's PDI and top words."""
    if not neurons:
        return []
    assert inputs.model is not None
    target, settings = _target(sentences, feature), UnitSettings()
    sample = sample_types(sentences, target, settings)
    if not sample.suffices:
        log.warning(
            "The top neurons get no PDI or top words: that takes %d word types with 2 labels of "
            "%s, and %s has %d types with %d.",
            *(MIN_TYPES, target, sentences[0].source, len(sample.forms), len(set(sample.labels))),
        )
        return [{} for _ in neurons]
    values = _activations(inputs.model, sentences, neurons)[torch.from_numpy(sample.words)].mean(1)
    if not values.isfinite().all():
        raise UdlensError(
            f"{inputs.model.name} gives NaN or infinity for some words; "
            "check its weights and precision"
        )
    return [{"target": target} | row for row in chosen_unit_rows(values, sample, settings)]


def _activations(
    model: LanguageModel, sentences: Sequence[Sentence], neurons: Nodes
) -> torch.Tensor:
    """[word, neuron], on the host. No other neuron outlives its hook."""
    by_site = grouped(neurons, lambda neuron: Site("feed_forward", neuron[0]))
    units = {
        site: to_device(np.array([index for _, index in members]), model.backbone.device)
        for site, members in by_site.items()
    }
    found = model.windows.vectors(pieces_of(model, sentences), [[s] for s in units], "mean", units)
    read = [neuron for members in by_site.values() for neuron in members]
    return torch.cat(found, dim=1).cpu()[:, [*map(read.index, neurons)]]
