"""Models with random weights in the shapes of real ones, which cost the same to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from udlens.text.spacing import SpacedWords
from udlens.treebank import Sentence

END, PAD, MASK = "<|endoftext|>", "<pad>", "<mask>"
PIECES = 2000
transformers.logging.disable_progress_bar()


def text_of(sentence: Sentence) -> str:
    words = SpacedWords.of(sentence)
    return "".join(w + " " * space for w, space in zip(words, words.spaces, strict=True)).strip()


def tokenizer_of(texts: Sequence[str], **specials: str) -> Any:
    """`END` has the id 0, and `specials` follow it."""
    pieces, listed = ByteLevelBPETokenizer(), [END, *specials.values()]
    pieces.train_from_iterator(texts, PIECES, show_progress=False, special_tokens=listed)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, bos_token=END, eos_token=END, **specials
    )


@dataclass
class Shape:
    kind: str
    sizes: dict[str, float]
    dtype: torch.dtype = torch.float32

    def save(self, folder: Path, texts: Sequence[str], device: str) -> Path:
        kind = getattr(transformers, self.kind)
        config = kind.config_class(bos_token_id=0, eos_token_id=0, pad_token_id=1, **self.sizes)
        torch.manual_seed(1)
        with torch.device(device):
            kind._from_config(config, dtype=self.dtype).save_pretrained(folder)
        torch.cuda.empty_cache()
        tokenizer_of(texts, pad_token=PAD, mask_token=MASK).save_pretrained(folder)
        return folder


def thin(width: int, blocks: int) -> Shape:
    """A Llama of any width that costs next to nothing to run."""
    inner = {"intermediate_size": 64, "num_attention_heads": 2, "head_dim": 16}
    sizes = {"vocab_size": PIECES, "hidden_size": width, "num_hidden_layers": blocks}
    return Shape("LlamaForCausalLM", {**sizes, **inner})


#: The defaults of their configs are the sizes of XLM-R base, GPT-2 and Llama 7B.
SHAPES = {
    "xlm-r": Shape(
        "XLMRobertaForMaskedLM", {"vocab_size": 250_002, "max_position_embeddings": 514}
    ),
    "gpt2": Shape("GPT2LMHeadModel", {}),
    "llama-7b": Shape("LlamaForCausalLM", {}, torch.bfloat16),
    "tiny": thin(128, 4),
}
