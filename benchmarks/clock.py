"""A callback that times an epoch's training, batch preparation included and validation left out."""

import json
import time
from typing import Any

from lightning import Callback, Trainer


class EpochClock(Callback):
    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.started, self.words = time.perf_counter(), 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.words += sum(batch.inputs.layout.lengths)
        if trainer.is_last_batch:
            print(
                "CLOCK",
                json.dumps({"seconds": time.perf_counter() - self.started, "words": self.words}),
            )
