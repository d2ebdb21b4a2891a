"""What a model is known by: the files that are read of its folder, and how it cuts a text."""

import hashlib
import json
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from udlens._util.files import read_json
from udlens.text.alignment import Alignment

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
#: Of each kind of weights, the first that is there is the one that is loaded.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_TOKENIZER_FILES = """
    tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json tekken.json
    vocab.txt vocab.json merges.txt dict.txt bpe.codes prophetnet.tokenizer source.spm
    tokenizer.model tiktoken.model spiece.model spm.model sentencepiece.model
    sentencepiece.bpe.model vocab-src.json entity_vocab.json emoji.json word_shape.json
    word_pronunciation.json byte_maps.json
""".split()

#: Case, accents in both normal forms, digits, marks and the main scripts, which are what two
#: versions of a tokenizer come to differ in. Checkpoints hold a hash of its pieces, so it is fixed.
PROBE = (
    "The OTTERS of McKay's lake don't sleep, (they say): \"1,234.50\" -- e-mail... why?! “Élan” "
    "naïve cafe\u0301 Straße İstanbul ığdır őrült Việt œuvre l’eau ﬁn ½ ２ 10\xa0000 Ενυδρίδες "
    "ΟΔΟΣ Выдры ёж ثعالب לוטרות ऊदबिलाव நீர்நாய்கள் ভোঁদড় นากกินน้ำ 水獺喜歡吃魚。 "
    "カワウソが泳ぐ 수달은 წავი ջրասամույր 🦦"
).split(" ")


def model_files(folder: Path) -> list[Path]:
    """The config, the weights and the tokenizer, with no notes, logs or state of training."""
    names = {CONFIG, ADAPTER_CONFIG, *_TOKENIZER_FILES}
    config = read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    named = config.get("transformers_weights") if isinstance(config, dict) else None
    for kind in ([named] if named else _WEIGHTS, _ADAPTER_WEIGHTS):
        names.update([name for name in kind if (folder / name).is_file()][:1])
    for index in [name for name in names if name.endswith(".index.json")]:
        listed = read_json(folder / index)
        names.update(listed.get("weight_map", {}).values() if isinstance(listed, dict) else ())
    return sorted(file for name in names if (file := folder / name).is_file())


def hash_pieces(alignments: Iterable[Alignment]) -> str:
    """Of all that a model is fed, and of each word's share in it."""
    digest = hashlib.sha256()
    for cut in alignments:
        digest.update(json.dumps([cut.prefix, cut.pieces, cut.suffix, cut.word_pieces]).encode())
    return digest.hexdigest()[:32]


def cutting_libraries() -> str:
    return " ".join(f"{name}=={version(name)}" for name in ("transformers", "tokenizers"))
