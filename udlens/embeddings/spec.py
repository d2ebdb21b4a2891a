"""Which transformer is read, and how."""

from dataclasses import dataclass
from typing import Literal

from udlens.runtime.hub import ModelFiles
from udlens.storage.record import SourceRecord

DeviceMap = Literal["auto", "balanced", "balanced_low_0", "sequential"]

#: Raised whenever the same model and text would give other vectors, since checkpoints must go on
#: getting the old ones. Editions 1 and 2 are those of udlens 0.1 and 0.2.
EDITION = 3


@dataclass(frozen=True)
class Spec:
    """All that decides a model's activations on a text: their key, and what a checkpoint keeps."""

    files: ModelFiles
    precision: str
    as_written: bool
    #: For a model that marks each text with its language: the one that the user asked for, and the
    #: one that it was trained on, which serves for a text that names none.
    language: str | None
    usual_language: str | None
    random_seed: int | None
    edition: int

    @property
    def outdated(self) -> bool:
        """Whether the model is read as it was for a checkpoint of an earlier release.

        Words were cut one by one, layers were the model's own `hidden_states`, bf16 was mixed
        precision, and the cache clipped values to float16's range.
        """
        return self.edition < EDITION

    @property
    def whole_text(self) -> bool:
        return self.as_written and not self.outdated

    def options(self) -> dict[str, object]:
        """What the options that every source has leave unsaid. Earlier editions had no more."""
        languages = {"language": self.language, "usual_language": self.usual_language}
        given = {name: value for name, value in languages.items() if value}
        return {} if self.outdated else {"edition": self.edition, **given}


def reading_of(source: SourceRecord | None) -> str | None:
    """How a transformer read the text, in words. Runs that differ in this are never averaged."""
    if not (
        source and (source.get("mended") or source["class_path"].endswith("TransformerSource"))
    ):
        return None
    if "edition" not in source:
        return "as in udlens 0.2" if source.get("mended") else "as in udlens 0.1"
    return "whole text" if source.get("as_written") else "word by word"
