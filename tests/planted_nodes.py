"""A decoder with heads and neurons whose work is known, and a treebank for it."""

import random

import agreeing
import torch
import transformers
from agreeing import ADVERBS, ENDINGS, NOUNS, VERBS

#: The units of a word's vector, after one that is the same for all.
NOUN, VERB, ADVERB, PLURAL, NOISE = range(1, 6)
FROM_VERB, FROM_ADVERBS, EVEN = (2, 1), (1, 0), (2, 0)
ON_PLURALS, ON_NOISE, DEAD = (2, 3), (1, 1), (2, 0)
#: Of a head's units, the one that its position turns least.
_STEADY = 7


def text(size=240):
    """Adverbs stand before the subject and after it, so that no position finds it."""
    rng, texts = random.Random(0), []
    for _ in range(size):
        (number, _), ending = rng.choice([*ENDINGS.items()])
        before, after = (rng.choices(ADVERBS, k=rng.randint(0, 3)) for _ in range(2))
        noun, verb, root = rng.choice(NOUNS), rng.choice(VERBS), len(before + after) + 2
        rows = [f"{adverb} {adverb} ADV _ {root} advmod" for adverb in before + after]
        rows.insert(len(before), f"{noun}{ending} {noun} NOUN Number={number} {root} nsubj")
        texts.append(";".join([*rows, f"{verb}{ending} {verb} VERB Number={number} 0 root"]))
    return agreeing.sentences(*texts)


@torch.no_grad()
def planted():
    """Two heads look for nouns, and miss those of the first stem."""
    _, tokenizer = agreeing.planted()
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    for name, weights in model.named_parameters():
        weights.fill_("norm" in name)
    table, blocks = model.model.embed_tokens.weight, model.model.layers
    table[:, 0] = 30  # so large that the norms hardly depend on anything else
    table[:, NOISE].normal_(generator=torch.Generator().manual_seed(0))
    for word, i in tokenizer.get_vocab().items():
        marks = word[:-1] in NOUNS[1:], word[:-1] in VERBS, word in ADVERBS
        table[i, NOUN:NOISE] = torch.tensor([*marks, word[:-1] in NOUNS and word[-1] in "ie"])
    for (layer, head), asking in ((FROM_VERB, VERB), (FROM_ADVERBS, ADVERB)):
        attention, unit = blocks[layer - 1].self_attn, 16 * head + _STEADY
        attention.q_proj.weight[unit, asking] = attention.k_proj.weight[unit, NOUN] = 30
    for block in blocks:  # or udlens could not tell where its heads end
        block.self_attn.v_proj.weight[:, NOISE] = 1
    for (layer, index), unit in ((ON_PLURALS, PLURAL), (ON_NOISE, NOISE)):
        mlp = blocks[layer - 1].mlp
        mlp.gate_proj.weight[index, unit], mlp.up_proj.weight[index, 0] = 10, 1
    return model, tokenizer
