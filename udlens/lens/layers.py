"""The whole lens in one call, with no Lightning, and DataFrames as results."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from udlens._util.devices import evaluating_on, own_random_state
from udlens._util.errors import FormatError, UdlensError, require_at_least
from udlens._util.fitting import trainable
from udlens._util.precision import full_precision
from udlens._util.tables import Tables
from udlens.embeddings.lookup import Encoder, device_for, source_of, trained_on
from udlens.embeddings.source import EmbeddingSource
from udlens.features.study import FeatureSettings, FeatureStudy, with_head
from udlens.heads import Head, choose_heads
from udlens.heads.base import named_columns
from udlens.jobs import Inputs, run_study
from udlens.lens.computed import Computed
from udlens.probing import ablation, pipeline, units
from udlens.probing.attention import AttentionHeads
from udlens.probing.examples import (
    DEFAULT_TARGETS,
    MAX_DEV_WORDS,
    MAX_WORDS,
    LensExamples,
    labels_of,
)
from udlens.probing.layers import ProbeSettings
from udlens.probing.network import LensNetwork
from udlens.probing.reader import LayerReader
from udlens.probing.scores import choose_on_dev, tally
from udlens.probing.tables import sentence_columns
from udlens.probing.training import EPOCHS, Training
from udlens.probing.units import UnitSettings
from udlens.results.measures import PREFIXES
from udlens.results.run import SEED
from udlens.results.scored import Scored
from udlens.results.sentences import SentenceSums, sentence_rows
from udlens.runtime.sites import Readable
from udlens.treebank import Sentence, Treebank, load_treebank
from udlens.treebank.discovery import without_seen_text
from udlens.treebank.gold import check_text
from udlens.treebank.sampling import capped
from udlens.treebank.sentence import fingerprint
from udlens.treebank.targets import TREE

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

log = logging.getLogger(__name__)


def _table(rows: Any = (), columns: Sequence[str] | None = None) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(rows, columns=columns)


@dataclass
class LensResult(Computed):
    """What `probe` found, as tables and figures. A table that does not apply is empty."""

    #: A row for each target and layer, on dev. `best` marks the layer that dev chose.
    layers: "DataFrame" = field(default_factory=_table)
    #: A row for each label target, layer and unit, with each target's best units first.
    units: "DataFrame" = field(default_factory=_table)
    #: A probe's dev accuracy without its top units, and without random ones.
    ablation: "DataFrame" = field(default_factory=_table)
    #: As `layers`, on test. Quote the rows that are marked `best`.
    test_layers: "DataFrame" = field(default_factory=_table)
    #: A row for each gold relation and layer, on dev and on test.
    relations: "DataFrame" = field(default_factory=_table)
    test_relations: "DataFrame" = field(default_factory=_table)
    #: The labels of dev and of test that train lacks.
    unseen_labels: "DataFrame" = field(default_factory=_table)
    test_unseen_labels: "DataFrame" = field(default_factory=_table)
    #: Each layer's significant units, beside those on random axes and in the control.
    unit_counts: "DataFrame" = field(default_factory=_table)
    #: Of the attention stream: a row for each head, relation and direction, and the best of them.
    heads: "DataFrame" = field(default_factory=_table)
    best_heads: "DataFrame" = field(default_factory=_table)
    #: With a dictionary, `units` has its features that fire. This has how well it fits.
    dictionary: "DataFrame" = field(default_factory=_table)
    #: Its best features for each label.
    top_units: "DataFrame" = field(default_factory=_table)
    #: A few of its features against as many neurons, principal components and random features.
    controls: "DataFrame" = field(default_factory=_table)
    #: What `compare` reads.
    _scored: Scored | None = field(default=None, repr=False)

    def plot(self) -> "Figure":
        """Each target's dev score and information by layer, or each relation's best head.

        Of a dictionary, its features against neurons, principal components and random features.
        """
        from udlens.figures import controls_figure, heads_figure, layers_figure

        if fits := self.dictionary.to_dict("records"):
            return controls_figure(self._rows("controls", "too few lemmas are held out"), fits)
        if not self.best_heads.empty:
            return heads_figure(self.best_heads.to_dict("records"))
        return layers_figure(self.layers.to_dict("records"))

    def plot_units(self) -> "Figure":
        """The units with the highest PDI for each label target, or each label's best feature."""
        from udlens.figures import features_figure, top_units_figure

        if fits := self.dictionary.to_dict("records"):
            if figure := features_figure(self.top_units.to_dict("records"), fits):
                return figure
            raise UdlensError("there is nothing to draw: no feature's PDI beats chance")
        if self.units.empty:
            raise UdlensError("there are no units to draw; PDI needs a label target, such as upos")
        return top_units_figure(self.units.to_dict("records"))


def _sample(
    treebank: str | Path | Treebank, heads: Sequence[Head], caps: Sequence[int | None]
) -> Treebank:
    """At most so many words of each split. A test that cannot be scored is left out."""

    def check(sentences: Sequence[Sentence]) -> None:
        check_text(sentences)
        for head in heads:
            head.check(sentences)

    if isinstance(treebank, Treebank):
        whole = without_seen_text(treebank, treebank.train)
    else:
        whole = load_treebank(treebank)
    for sentences in filter(None, [whole.lone] if whole.lone else [whole.train, whole.dev]):
        check(sentences)
    if not (whole.train and whole.dev):
        raise UdlensError(f"{whole.name} needs both train and dev sentences; give it more")
    try:
        if whole.test and caps[2] != 0:
            check(whole.test)
    except FormatError as fault:
        log.warning("Test is left out: %s.", fault)
        whole = replace(whole, test=[])
    train, dev, test = map(capped, (whole.train, whole.dev, whole.test), caps)
    return replace(whole, train=train, dev=dev, test=test)


def _result(
    network: LensNetwork,
    splits: dict[str, LensExamples],
    source: EmbeddingSource,
    pdi: UnitSettings,
    settings: dict[str, object],
) -> LensResult:
    train, tables, sentences = splits.pop("train"), Tables(), {}
    heads = [readout.head for readout in network.trained.readouts]
    for split, examples in splits.items():
        counts = tally(network, examples)
        if split == "dev":
            choose_on_dev(network, counts)
        tables |= pipeline.split_tables(network, counts, split, examples.sentences)
        sums = {name: column.tolist() for name, column in sentence_columns(network, counts).items()}
        sums = {"words": examples.lengths} | sums
        rows = sentence_rows(examples.sentences, sums, named_columns(heads))
        sentences[PREFIXES[split]] = SentenceSums(rows)
    ranked = pipeline.unit_tables(network, train, splits["dev"], pdi)
    chosen = zip(heads, network.best, strict=True)
    best = {head.name: network.sizes.layers[place] for head, place in chosen}
    return LensResult(
        units=_table(ranked["units"], units.COLUMNS),
        ablation=_table(ranked["unit_ablation"], ablation.COLUMNS),
        unit_counts=_table(ranked["unit_counts"]),
        _scored=Scored.of_lens(source.location, sentences, best, source.depth, **settings),
        **{name: _table(rows) for name, rows in tables.items()},
    )


def _feature_settings(
    dictionary: Any, targets: Sequence[str], stream: Any, pdi: UnitSettings, unused: dict[str, Any]
) -> FeatureSettings:
    unused["pdi, but for its permutations,"] = pdi != UnitSettings(permutations=pdi.permutations)
    if given := [name for name, value in unused.items() if value]:
        raise UdlensError(f"{given[0]} does not go with a dictionary; leave it out")
    targets = FeatureSettings.targets if targets is DEFAULT_TARGETS else targets
    site = None if stream == "residual" else stream
    return FeatureSettings(targets, pdi.permutations, dictionary=dictionary, dictionary_site=site)


def probe(
    embeddings: Encoder | EmbeddingSource,
    treebank: str | Path | Treebank,
    targets: Sequence[str] = DEFAULT_TARGETS,
    *,
    layers: Sequence[int] | None = None,
    stream: Readable = "residual",
    dictionary: Any = None,
    control: bool = False,
    max_words: int | None = MAX_WORDS,
    max_dev_words: int | None = MAX_DEV_WORDS,
    max_test_words: int | None = MAX_DEV_WORDS,
    epochs: int = EPOCHS,
    probes: ProbeSettings | None = None,
    pdi: UnitSettings | None = None,
    seed: int = 1,
    device: str | torch.device = "auto",
    tokenizer: Any = None,
    **reading: Any,
) -> LensResult:
    """Probe every layer of a model for each target, and rank its units.

    With the same options and seed, the tables are those of `udlens probe`.

    Args:
        embeddings: A name or folder as for `--data.embeddings`, a `transformers` or PEFT model in
            memory, a function from words to vectors, or what `open_source` made of any of these.
        treebank: A name, folder or file as for `--data.treebank`, or a loaded treebank.
        layers: Unset: all.
        stream: Each layer's output, or the units of its feed-forward block. With `attention`,
            the attention heads are scored against the trees, and no probes are trained.
        dictionary: A sparse autoencoder, whose features are then ranked in place of the units,
            with no probes trained and `upos` as the usual target. It is a folder, a hub name, any
            object with `encode` and `decode`, what `load_dictionary` made of one, or a list.
            `layers` chooses among several, or gives the layer of one that names none.
        control: Also probe the same architecture with random weights.
        max_test_words: 0 leaves test out.
        device: Where the probes train, and where a model that is given by name runs.
            `auto` is a GPU if there is one.
        tokenizer: That of a model in memory.
        reading: The options of `ReadingSpec`, such as `pooling` and `precision`.
    """
    require_at_least(1, epochs=epochs, max_words=max_words, max_dev_words=max_dev_words)
    require_at_least(0, max_test_words=max_test_words)
    features = None
    if dictionary is not None:
        if isinstance(embeddings, EmbeddingSource):
            raise UdlensError("a dictionary is spliced into a model; give one, not an open source")
        unused = {"control": control, "probes": probes}
        features = _feature_settings(dictionary, targets, stream, pdi or UnitSettings(), unused)
        targets, max_test_words = features.targets, 0
    attending, probes = stream == "attention", probes or ProbeSettings()
    heads, device = choose_heads([TREE] if attending else targets), device_for(embeddings, device)
    sample = _sample(
        treebank, heads, [max_words, max_dev_words, 0 if attending else max_test_words]
    )
    splits = {name: own for name in ("train", "dev", "test") if (own := getattr(sample, name))}
    labels = labels_of(sample.train, [head.name for head in heads])
    with own_random_state(device=device):  # a user's function may draw
        source = source_of(embeddings, device, tokenizer, **reading)
        source, made = trained_on(source, lambda: sample.train), Computed.on(device, source)
        if features:
            inputs = Inputs(source, device, with_head(source, device), layers, sample, seed=seed)
            return LensResult.of(inputs, run_study(FeatureStudy, inputs, features))
        if stream == "attention":
            inputs = Inputs(source, device, layers=layers, treebank=sample, control=control)
            found = run_study(AttentionHeads, inputs)
            tables = {name: _table(found[name]) for name in ("heads", "best_heads")}
            return LensResult(**tables, **made)
        reader = LayerReader(source, layers, stream, control)
        caches = zip(splits, reader.cache([*splits.values()], device), strict=True)
    examples = {split: LensExamples(splits[split], labels, *stored) for split, stored in caches}
    with own_random_state(seed, device), full_precision(device), trainable():
        network = pipeline.untrained_probes(reader, examples["train"], labels, probes).to(device)
        training = Training(examples["train"], int(seed) % 2**64, epochs)
        training.tune(network)
        training.run(network, range(len(sample.train)))
    settings = {
        SEED: seed,
        "vectors": source.key(),
        "layers": reader.layers,
        "stream": stream,
        "train": fingerprint(sample.train, annotation=True),
        "dev": fingerprint(sample.dev, annotation=True),
        "epochs": epochs,
        "probes": probes,
    }
    with evaluating_on(device):
        return replace(_result(network, examples, source, pdi or UnitSettings(), settings), **made)
