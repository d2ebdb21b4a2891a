"""A GPT-2 or a BERT whose weights are all zero, but for some heads that carry the subject's number.

Each quantity is held in two units, with opposite signs, so that a norm finds no mean to take away.
"""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WIDTH, HEADS = 32, 8
NOUNS = [first + second for first in "bdfg" for second in "aou"]
WORDS = ["<s>", "<unk>", "<mask>", "now", "is", "are", *(n + e for n in NOUNS for e in ("", "s"))]
STEADY, NOUN, NUMBER, CARRIED = torch.eye(WIDTH)[:8:2] - torch.eye(WIDTH)[1:8:2]


def tokenizer():
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"bos_token": "<s>", "unk_token": "<unk>", "mask_token": "<mask>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def pairs():
    """The subject is the first word, and the effect is the same in all."""
    return [
        {"good": f"{n} now is", "bad": f"{n} now are", "sentence_counterfactual": f"{n}s now is"}
        for n in NOUNS
    ]


@torch.no_grad()
def planted(kind, gains):
    """One layer. Head i attends to the noun alone, and adds about `gains[i]` to the margin."""
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": HEADS}
    sizes |= {"vocab_size": len(WORDS), "tie_word_embeddings": False, "intermediate_size": WIDTH}
    config = transformers.AutoConfig.for_model(kind, bos_token_id=0, eos_token_id=0, **sizes)
    loader = "AutoModelForMaskedLM" if kind == "bert" else "AutoModelForCausalLM"
    model = getattr(transformers, loader).from_config(config).eval()
    for module in model.modules():
        for name, weights in module.named_parameters(recurse=False):
            weights.fill_(isinstance(module, torch.nn.LayerNorm) and name == "weight")
    table = model.get_input_embeddings().weight
    table += 4 * STEADY
    for i in range(6, len(WORDS)):
        table[i] += 0.1 * (NOUN + NUMBER * (1 if WORDS[i].endswith("s") else -1))
    query, key, value, exit = torch.zeros(4, WIDTH, WIDTH)
    for head, gain in enumerate(gains):
        unit = head * WIDTH // HEADS
        query[unit], key[unit], value[unit] = STEADY, 100 * NOUN, NUMBER
        exit[:, unit] = 0.05 * gain * CARRIED
    logits = model.get_output_embeddings().weight
    logits[WORDS.index("are")] = 50 * CARRIED
    if kind == "gpt2":
        attention = model.transformer.h[0].attn
        attention.c_attn.weight += torch.cat([query, key, value]).T
        attention.c_proj.weight += exit.T
    else:
        attention, transform = (
            model.bert.encoder.layer[0].attention,
            model.cls.predictions.transform,
        )
        maps = (
            attention.self.query,
            attention.self.key,
            attention.self.value,
            attention.output.dense,
        )
        for own, weights in zip(maps, (query, key, value, exit), strict=True):
            own.weight += weights
        transform.dense.weight += torch.eye(WIDTH)
        transform.dense.bias += 10  # where the activation is straight
    return model
