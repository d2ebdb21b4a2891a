"""The whole lens in one call, with no Lightning, and DataFrames as results."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from udlens._util.devices import evaluating_on, own_random_state, usable_device
from udlens._util.errors import FormatError, UdlensError, require_at_least
from udlens._util.fitting import trainable
from udlens._util.precision import full_precision
from udlens.embeddings.lookup import Encoder, note_language, source_of
from udlens.embeddings.source import EmbeddingSource, Pooling, Precision
from udlens.embeddings.spec import DeviceMap
from udlens.heads import choose_heads
from udlens.heads.base import named_columns
from udlens.probing import ablation, examples, units
from udlens.probing.attention import AttentionHeads
from udlens.probing.examples import DEFAULT_TARGETS, MAX_DEV_WORDS, MAX_WORDS, LensExamples
from udlens.probing.layers import LensSizes, ProbeSettings
from udlens.probing.network import LensNetwork
from udlens.probing.reader import LayerReader
from udlens.probing.scores import choose_on_dev, tally
from udlens.probing.tables import sentence_columns, split_tables, table_name
from udlens.probing.training import EPOCHS, train_probes
from udlens.probing.units import UnitSettings
from udlens.results.measures import PREFIXES
from udlens.results.run import SEED
from udlens.results.scored import Scored
from udlens.results.sentences import SentenceSums, sentence_rows
from udlens.runtime.sites import Kind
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
class LensResult:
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
    #: What `compare` reads.
    _scored: Scored | None = field(default=None, repr=False)

    def plot(self) -> "Figure":
        """Each target's dev score and information by layer, or each relation's best head."""
        from udlens.figures import heads_figure, layers_figure

        if not self.best_heads.empty:
            return heads_figure(self.best_heads.to_dict("records"))
        return layers_figure(self.layers.to_dict("records"))

    def plot_units(self) -> "Figure":
        """The units with the highest PDI for each label target."""
        from udlens.figures.lens import top_units_figure

        if self.units.empty:
            raise UdlensError("there are no units to draw; PDI needs a label target, such as upos")
        return top_units_figure(self.units.to_dict("records"))


def _checked_splits(
    treebank: str | Path | Treebank, check: Callable[[Sequence[Sentence]], None], with_test: bool
) -> dict[str, list[Sentence]]:
    """A test that cannot be scored, such as a blind one, is left out."""
    if isinstance(treebank, Treebank):
        treebank = without_seen_text(treebank, treebank.train)
    else:
        treebank = load_treebank(treebank)
    splits = {"train": treebank.train, "dev": treebank.dev}
    for sentences in filter(None, [treebank.lone] if treebank.lone else splits.values()):
        check(sentences)
    if not all(splits.values()):
        raise UdlensError(f"{treebank.name} needs both train and dev sentences; give it more")
    if with_test and treebank.test:
        try:
            check(treebank.test)
            splits["test"] = treebank.test
        except FormatError as fault:
            log.warning("Test is left out: %s.", fault)
    return splits


def _result(
    network: LensNetwork,
    splits: dict[str, LensExamples],
    subject: LayerReader,
    pdi: UnitSettings,
    settings: dict[str, object],
) -> LensResult:
    train, tables, sentences = splits.pop("train"), dict[str, "DataFrame"](), {}
    heads = [readout.head for readout in network.trained.readouts]
    for split, own in splits.items():
        counts = tally(network, own)
        if split == "dev":
            choose_on_dev(network, counts)
        found = split_tables(network, counts, own.sentences)
        tables |= {table_name(name, split): _table(rows) for name, rows in found.items()}
        sums = {name: column.tolist() for name, column in sentence_columns(network, counts).items()}
        rows = sentence_rows(own.sentences, {"words": own.lengths} | sums, named_columns(heads))
        sentences[PREFIXES[split]] = SentenceSums(rows)
    layers, source = subject.layers, subject.source
    ranked = [row for head in heads for row in units.unit_rows(train, layers, head.name, pdi)]
    best = {head.name: layers[place] for head, place in zip(heads, network.best, strict=True)}
    return LensResult(
        units=_table(ranked, units.COLUMNS),
        ablation=_table(ablation.ablation_rows(network, splits["dev"], ranked), ablation.COLUMNS),
        unit_counts=_table(units.count_rows(train, layers, ranked, pdi)),
        _scored=Scored.of_lens(source.location, sentences, best, source.depth, **settings),
        **tables,
    )


def probe(
    embeddings: Encoder | EmbeddingSource,
    treebank: str | Path | Treebank,
    targets: Sequence[str] = DEFAULT_TARGETS,
    *,
    layers: Sequence[int] | None = None,
    stream: Kind = "residual",
    control: bool = False,
    max_words: int | None = MAX_WORDS,
    max_dev_words: int | None = MAX_DEV_WORDS,
    max_test_words: int | None = MAX_DEV_WORDS,
    epochs: int = EPOCHS,
    probes: ProbeSettings | None = None,
    pdi: UnitSettings | None = None,
    seed: int = 1,
    device: str | torch.device = "cpu",
    tokenizer: Any = None,
    pooling: Pooling | None = None,
    precision: Precision | None = None,
    as_written: bool | None = None,
    language: str | None = None,
    device_map: DeviceMap | None = None,
) -> LensResult:
    """Probe every layer of a model for each target, and rank its units.

    With the same options and seed, the tables are those of `udlens fit --config lens`.

    Args:
        embeddings: A name or folder as for `--data.embeddings`, a `transformers` or PEFT model in
            memory, a function from words to vectors, or what `open_source` made of any of these.
        treebank: A name, folder or file as for `--data.treebank`, or a loaded treebank.
        layers: Unset: all.
        stream: Each layer's output, or the units of its feed-forward block. With `attention`,
            the attention heads are scored against the trees, and no probes are trained.
        control: Also probe the same architecture with random weights.
        max_test_words: 0 leaves test out.
        device: Where the probes train, and where a model that is given by name runs.
        tokenizer: That of a model in memory.
        pooling: This and the options after it say how the model is read, as for `open_source`.
    """
    require_at_least(1, epochs=epochs, max_words=max_words, max_dev_words=max_dev_words)
    require_at_least(0, max_test_words=max_test_words)
    attending = stream == "attention"
    heads, device = choose_heads([TREE] if attending else targets), usable_device(device)

    def check(sentences: Sequence[Sentence]) -> None:
        check_text(sentences)
        for head in heads:
            head.check(sentences)

    whole = _checked_splits(treebank, check, max_test_words != 0 and not attending)
    caps = {"train": max_words, "dev": max_dev_words, "test": max_test_words}
    splits = {split: capped(own, caps[split]) for split, own in whole.items()}
    reading = {"pooling": pooling, "precision": precision, "as_written": as_written}
    loading = {"tokenizer": tokenizer, "language": language, "device_map": device_map}
    labels = examples.labels_of(splits["train"], [head.name for head in heads])
    with own_random_state(device=device):  # a user's function may draw
        source = source_of(embeddings, **reading, **loading)
        note_language(source, lambda: splits["train"])
        if stream == "attention":
            study = AttentionHeads(source, splits["train"], splits["dev"], layers, control, device)
            found = study.tables([study.run(job) for job in study.jobs])
            return LensResult(heads=_table(found["heads"]), best_heads=_table(found["best_heads"]))
        subject = LayerReader(source, layers, stream, control)
        caches = zip(splits, subject.cache([*splits.values()], device), strict=True)
    made = {split: LensExamples(splits[split], labels, *own) for split, own in caches}
    with own_random_state(seed, device), full_precision(device), trainable():
        sizes = LensSizes.of(subject.layers, made["train"].trained)
        network = LensNetwork(labels, sizes, probes or ProbeSettings(), control)
        network.has_types = source.has_types
        network.calibrate(made["train"])
        train_probes(network.to(device), made["train"], epochs, seed=seed)
    settings = {
        SEED: seed,
        "vectors": source.key(),
        "layers": subject.layers,
        "stream": stream,
        "train": fingerprint(splits["train"], annotation=True),
        "dev": fingerprint(splits["dev"], annotation=True),
        "epochs": epochs,
        "probes": probes or ProbeSettings(),
    }
    with evaluating_on(device):
        return _result(network, made, subject, pdi or UnitSettings(), settings)
