"""Training and scoring the character tagger."""

from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_modules.base import UDModule
from udlens._util.errors import require_positive
from udlens._util.fitting import Schedule
from udlens._util.precision import full_precision
from udlens._util.transfers import to_device
from udlens.data.examples import TaggerBatch, TaggerExamples
from udlens.heads.calibration import CALIBRATION_WORDS, calibration_error, gaps_by_bin
from udlens.models import Tagger
from udlens.models.tagger import TAGGER_KEY, fit_tagger_temperatures, tagger_counted, tagger_right
from udlens.networks.tagger import TaggerNetwork, TaggerSettings
from udlens.results.sentences import counted
from udlens.treebank.scoring import UNIVERSAL_FEATURES, has_ufeats


class TaggerModule(UDModule[TaggerBatch]):
    """The character-level tagger, for UPOS and every FEATS attribute.

    Args:
        forward_units: Units of the character LSTM that read left to right. May be 0.
        backward_units: Units that read right to left. May be 0.
        character_size: Width of a character embedding.
        word_units: Units in each direction of the word LSTM.
        word_layers: Layers of the word LSTM.
        dropout: On the inputs of each word LSTM layer.
        variational: Keep dropout masks along a sentence, and mask the recurrence too.
        output_dropout: On the word LSTM's output.
        character_dropout: How often a character is replaced by the unknown one.
        upos_weight: Weight of the UPOS loss beside each attribute's.
        reduction: Whether a step's loss is the mean or the sum over its words.
        optimizer: AdamW, or SGD with momentum 0.9.
        learning_rate: The peak of the schedule.
        weight_decay: Decoupled under AdamW.
        schedule: The course of the learning rate.
    """

    task = "tagger"
    network: TaggerNetwork
    score_names = ("upos", "ufeats")

    def __init__(
        self,
        forward_units: int = 64,
        backward_units: int = 64,
        character_size: int = 256,
        word_units: int = 64,
        word_layers: int = 2,
        dropout: float = 0.25,
        variational: bool = False,
        output_dropout: float = 0.2,
        character_dropout: float = 0.02,
        upos_weight: float = 3.0,
        reduction: Literal["mean", "sum"] = "mean",
        optimizer: Literal["adamw", "sgd"] = "adamw",
        learning_rate: float = 0.018,
        weight_decay: float = 0.2,
        schedule: Schedule = "one-cycle",
    ) -> None:
        super().__init__(learning_rate, weight_decay, schedule)
        self.save_hyperparameters()
        require_positive(upos_weight=upos_weight)
        self.settings = TaggerSettings(
            forward_units,
            backward_units,
            character_size,
            word_units,
            word_layers,
            dropout,
            variational,
            output_dropout,
            character_dropout,
        )
        self.upos_weight, self.reduction, self.optimizer_name = upos_weight, reduction, optimizer

    def build_network(self, training: bool) -> None:
        self.network = TaggerNetwork(self.starting_vocabulary(training), self.settings)
        if not self.initial:
            train = cast(TaggerExamples, self.data.examples("train"))
            self.network.heads.start_from_frequencies(torch.from_numpy(train.tags))

    def to_model(self) -> Tagger:
        """These weights as `udlens.load` would give them."""
        return Tagger(self.network.eval())

    def predict_step(self, batch: TaggerBatch, batch_idx: int = 0) -> list[str]:
        """Each sentence as CoNLL-U."""
        with full_precision(self.device):
            tagged = Tagger(self.network).stream(batch.sentences if batch.weight else ())
            return [sentence.to_conllu() for sentence in tagged]

    def calibrate(self) -> None:
        dev = self.data.examples("dev").sample(CALIBRATION_WORDS)
        self.network.temperatures = fit_tagger_temperatures(self.network, dev)

    def make_optimizer(self) -> Optimizer:
        if self.optimizer_name == "sgd":
            rate, decay = self.learning_rate, self.weight_decay
            return torch.optim.SGD(self.parameters(), rate, 0.9, weight_decay=decay, foreach=True)
        return self.adamw(self.parameters(), (0.9, 0.99))

    def _word_losses(self, log_probabilities: Tensor, tags: Tensor) -> Tensor:
        picked = self.network.heads.pick(log_probabilities, tags)
        return -picked.sum(1) - (self.upos_weight - 1) * picked[:, 0]

    def summed_loss(self, batch: TaggerBatch) -> tuple[Tensor, Tensor]:
        loss = self._word_losses(self.network(batch.inputs).log_probabilities, batch.tags).sum()
        return loss, loss

    def loss_weight(self, batch: TaggerBatch) -> float:
        return self.trainer.world_size if self.reduction == "sum" and batch.weight else batch.weight

    def measure(self, batch: TaggerBatch) -> dict[str, Tensor]:
        log_probabilities = self.network(batch.inputs).log_probabilities
        predicted = self.network.heads.best(log_probabilities)
        right = predicted == batch.tags
        attributes = list(enumerate(self.network.vocabulary.features, 1))
        universal = np.array([i for i, name in attributes if name in UNIVERSAL_FEATURES], np.int64)
        scored = tagger_counted(batch)
        values = {
            "upos": right[:, 0],
            counted("upos"): scored[0],
            "ufeats": right[:, to_device(universal, self.device)].all(1) & batch.expressible,
            "loss": self._word_losses(log_probabilities, batch.tags),
            "unseen": batch.unseen & scored[0],
            "unseen_right": batch.unseen & right[:, 0],
        }
        for i, name in attributes:
            values[f"found {name}"] = right[:, i] & (predicted[:, i] != 0)
            values[f"marked {name}"] = (predicted[:, i] != 0).long() + (batch.tags[:, i] != 0)
        layout = batch.inputs.layout
        sums = layout.sum(torch.stack([v.double() for v in values.values()], dim=1))
        columns = dict(zip(values, sums.unbind(1), strict=True))
        temperatures = self.network.temperatures.get(TAGGER_KEY)
        confidences = self.network.heads.confidences(log_probabilities, predicted, temperatures)
        truths = tagger_right(predicted, batch.tags)
        for row, name in enumerate(("upos", "feats")):
            columns |= gaps_by_bin(name, confidences[row], truths[row], scored[row], layout)
        return columns

    def sentence_columns(self) -> dict[str, Tensor]:
        return super().sentence_columns() | {counted("upos"): self.by_sentence[counted("upos")]}

    def constant_columns(self, split: str) -> dict[str, Tensor]:
        """UFeats is left out where it would be 100% for any tagger."""
        sentences = self.data.sentences(split)
        return {"comparable": torch.full((len(sentences),), float(has_ufeats(sentences)))}

    def summarise(self, totals: dict[str, float]) -> dict[str, float]:
        tagged = max(totals[counted("upos")], 1)
        results = {"upos": totals["upos"] / tagged}
        results |= {name: totals[name] / totals["words"] for name in ("ufeats", "loss")}
        results["calibration_error"] = calibration_error("upos", totals, tagged)
        results["calibration_error/feats"] = calibration_error("feats", totals, totals["words"])
        if not totals["comparable"]:
            del results["ufeats"]
        if totals["unseen"]:
            results["upos_unseen"] = totals["unseen_right"] / totals["unseen"]
        for name in self.network.vocabulary.features:
            if totals[f"marked {name}"]:
                results[f"f1/{name}"] = 2 * totals[f"found {name}"] / totals[f"marked {name}"]
        return results

    def selection_score(self) -> float:
        return self.results["val/upos"]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"targets": ["upos", "feats"]}
