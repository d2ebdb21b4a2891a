"""Running a model on from a layer whose vectors have gone through a channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.channel.gaussian import Channel
from udlens.channel.stimuli import Stimuli
from udlens.runtime.passes import Paused
from udlens.runtime.reruns import Rerun, reruns
from udlens.runtime.sites import Site


@dataclass
class Sender:
    """Some stimuli at one layer. Every channel gets the same noise, so that curves are smooth."""

    stimuli: Stimuli
    paused: Paused
    #: [kind of piece, unit]. Unset: those of these stimuli.
    means: Tensor | None
    draws: int
    seed: int

    def __post_init__(self) -> None:
        self.device = self.paused.states.device
        sent, kinds = to_device(np.stack([self.stimuli.sent, self.stimuli.kinds]), self.device)
        vectors = self.paused.states[sent].float()
        #: [vector, unit], each.
        self.centres = (self.stimuli.means(vectors) if self.means is None else self.means)[kinds]
        self.vectors = vectors - self.centres

    @cached_property
    def noise(self) -> Tensor:
        """[draw, vector, unit]. It is drawn on the host, and so is the same on any device."""
        shape = (self.draws, *self.vectors.shape)
        drawn = np.random.default_rng(self.seed).standard_normal(shape, np.float32)
        return to_device(drawn, self.device)

    def outcomes(self, channels: Sequence[Channel]) -> np.ndarray:
        """[channel, draw, item], and one more row at the end with no channel.

        Each is an item's margin, or else the sum of its positions' KL from the unedited model.
        """
        stimuli, run = self.stimuli, partial(self._run, channels)
        batches = reruns(stimuli.model.passes, run, stimuli.texts, stimuli.queries)
        members, found = zip(*batches, strict=True)
        owners = to_device(stimuli.owners[np.concatenate(members)], self.device)
        sums = found[0].new_zeros(len(stimuli), len(channels) + 1, self.draws)
        return stimuli.model.fetch(sums.index_add_(0, owners, torch.cat(found)).permute(1, 2, 0))

    def _run(self, channels: Sequence[Channel], rerun: Rerun) -> tuple[np.ndarray, Tensor]:
        """The batch's texts, and [text, channel, draw]."""
        batch, site = rerun.batch, Site("residual", self.paused.layer)
        margins = self.stimuli.are_pairs
        skipped = rerun.passes.skipped(self.paused)
        index = np.stack([batch.pieces, self.stimuli.rows[batch.pieces]]).reshape(2, -1)
        pieces, rows = to_device(index, self.device)
        plain, vectors, centres = (
            self.paused.states[pieces].float(),
            self.vectors[rows],
            self.centres[rows],
        )

        def resumed(states: Tensor) -> tuple[Tensor, Tensor]:
            sums, output = rerun(edits={site: states.view_as}, skipped=skipped)
            assert output.logits is not None
            return sums, output.logits

        unedited, logits = resumed(plain)
        if not margins:
            expected = _logprobs(logits)
            chances = expected.exp()

        def outcome(channel: Channel, noise: Tensor) -> Tensor:
            received = centres + channel.decode(channel.encode(vectors, noise))
            sums, logits = resumed(received.where(rows[:, None] >= 0, plain))
            if margins:
                return sums
            losses = _logprobs(logits).neg_().add_(expected).mul_(chances).sum(1)
            return rerun.readout.summed(losses.clamp(min=0))

        noises, found = self.noise[:, rows], []
        for channel in channels:
            # One that sends nothing gives the same whatever the noise.
            own = [outcome(channel, noise) for noise in noises[: self.draws if channel.size else 1]]
            found.append(torch.stack(own, 1).expand(-1, self.draws))
        found.append((unedited if margins else 0 * unedited)[:, None].expand(-1, self.draws))
        return batch.members, torch.stack(found, 1)


def _logprobs(logits: Tensor) -> Tensor:
    """Finite even for a piece that a model rules out."""
    return logits.log_softmax(1).clamp_(min=-1e4)
