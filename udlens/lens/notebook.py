"""The whole lens in one call, with no Lightning, and DataFrames as results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from udlens._util.devices import evaluating_on, own_random_state, usable_device
from udlens._util.errors import UdlensError, require_at_least
from udlens._util.fitting import trainable
from udlens._util.precision import full_precision
from udlens.embeddings.lookup import Encoder, source_of
from udlens.embeddings.sites import Stream
from udlens.embeddings.source import EmbeddingSource
from udlens.heads import choose_heads
from udlens.lens import ablation, examples, units
from udlens.lens.examples import DEFAULT_TARGETS, MAX_DEV_WORDS, MAX_WORDS, LensExamples
from udlens.lens.network import LensNetwork
from udlens.lens.scores import layer_rows, tally
from udlens.lens.subject import Subject
from udlens.lens.training import EPOCHS, train_probes
from udlens.lens.units import UnitSettings
from udlens.probes.layers import LensSizes, ProbeSettings
from udlens.treebank import Sentence, Treebank, load_treebank
from udlens.treebank.gold import check_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass
class LensResult:
    """What `probe` found, as tables and figures."""

    #: A row for each target and layer, on dev.
    layers: "DataFrame"
    #: A row for each label target, layer and unit, with each target's best units first.
    units: "DataFrame"
    #: A probe's dev accuracy without its top units, and without random ones.
    ablation: "DataFrame"

    def plot(self) -> "Figure":
        """Each target's score and information by layer, with their intervals."""
        from udlens.figures.lens import layers_figure

        return layers_figure(self.layers.to_dict("records"))

    def plot_units(self) -> "Figure":
        """The units with the highest PDI for each label target."""
        from udlens.figures.lens import top_units_figure

        if self.units.empty:
            raise UdlensError("there are no units to draw; PDI needs a label target, such as upos")
        return top_units_figure(self.units.to_dict("records"))


def probe(
    embeddings: Encoder | EmbeddingSource,
    treebank: str | Path | Treebank,
    targets: Sequence[str] = DEFAULT_TARGETS,
    *,
    layers: Sequence[int] | None = None,
    stream: Stream = "residual",
    control: bool = False,
    max_words: int | None = MAX_WORDS,
    max_dev_words: int | None = MAX_DEV_WORDS,
    epochs: int = EPOCHS,
    probes: ProbeSettings | None = None,
    pdi: UnitSettings | None = None,
    seed: int = 1,
    device: str | torch.device = "cpu",
    tokenizer: Any = None,
) -> LensResult:
    """Probe every layer of a model for each target, and rank its units.

    With the same options and seed, the tables are those of `udlens fit --config lens`.

    Args:
        embeddings: A name or folder as for `--data.embeddings`, a `transformers` or PEFT model in
            memory, a function from words to vectors, or what `open_source` made of any of these.
        treebank: A name, folder or file as for `--data.treebank`, or a loaded treebank.
        layers: Unset: all.
        control: Also probe the same architecture with random weights.
        device: Where the probes train, and where a model that is given by name runs.
        tokenizer: That of a model in memory.
    """
    from pandas import DataFrame

    require_at_least(1, epochs=epochs, max_words=max_words, max_dev_words=max_dev_words)
    heads, device = choose_heads(targets), usable_device(device)

    def check(sentences: Sequence[Sentence]) -> None:
        check_text(sentences)
        for head in heads:
            head.check(sentences)

    if isinstance(treebank, Treebank):
        check(treebank.train)
        check(treebank.dev)
    else:
        treebank = load_treebank(treebank, check=check)
    if not (treebank.train and treebank.dev):
        raise UdlensError(f"{treebank.name} needs both train and dev sentences; give it more")
    splits = [
        examples.capped(treebank.train, max_words),
        examples.capped(treebank.dev, max_dev_words),
    ]
    labels = examples.labels_of(splits[0], [head.name for head in heads])
    with own_random_state(device=device):  # a user's function may draw
        subject = Subject(source_of(embeddings, tokenizer=tokenizer), layers, stream, control)
        caches = subject.cache(splits, device)
    train, dev = (LensExamples(splits[i], labels, *caches[i]) for i in (0, 1))
    with own_random_state(seed, device), full_precision(device), trainable():
        sizes = LensSizes.of(subject.layers, train.trained)
        network = LensNetwork(labels, sizes, probes or ProbeSettings(), control)
        network.calibrate(train)
        train_probes(network.to(device), train, epochs, seed=seed)
    with evaluating_on(device):
        counts = tally(network, dev)
        ranked = [
            row
            for target in labels
            for row in units.unit_rows(train, subject.layers, target, pdi or UnitSettings())
        ]
        return LensResult(
            DataFrame(layer_rows(network, counts, counts.best_logit_scale())),
            DataFrame(ranked, columns=units.COLUMNS),
            DataFrame(ablation.ablation_rows(network, dev, ranked), columns=ablation.COLUMNS),
        )
