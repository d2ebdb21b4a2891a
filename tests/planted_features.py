"""A model whose embeddings mark each word's class, and dictionaries that are known to fit."""

import json
import random
from itertools import product

import agreeing
import torch
from safetensors.torch import save_file

from udlens.treebank import Treebank

#: How many lemmas each has. Unit i of the embeddings is 1 for class i, and 0 for the others.
CLASSES = {"NOUN": 300, "VERB": 150, "ADJ": 90, "PUNCT": 9, "INTJ": 6}
#: This unit is 1 for all forms of one noun.
ONE_WORD, WIDTH = len(CLASSES), 24
_STEMS = iter("".join(own) for own in product("bdfgklmnprst", "aeiou", "bdfgklmnprst"))
LEMMAS = {name: [next(_STEMS) for _ in range(count)] for name, count in CLASSES.items()}
FORMS = {
    lemma + ending: (lemma, name)
    for name, lemmas in LEMMAS.items()
    for lemma in lemmas
    for ending in ("aeiouyxzwq" if lemma == LEMMAS["NOUN"][0] else "ae")
}


def treebank(shuffled=False, lemmas=True):
    """Each form stands twice. `shuffled`: the lemmas have changed classes."""
    rng, own = random.Random(0), dict(FORMS.values())
    classes = dict(zip(own, rng.sample([*own.values()], len(own)), strict=True))
    forms = rng.sample([*FORMS] * 2, 2 * len(FORMS))
    rows = [
        f"{form} {lemma if lemmas else '_'} "
        f"{classes[lemma] if shuffled else name} _ {min(i % 8, 1)} dep"
        for i, form in enumerate(forms)
        for lemma, name in [FORMS[form]]
    ]
    made = agreeing.sentences(*(";".join(rows[i : i + 8]) for i in range(0, len(rows), 8)))
    return Treebank("classes", "classes", made[20:], made[:20])


def model():
    made, tokenizer = agreeing.untrained(FORMS, WIDTH, 8)
    ids = tokenizer.get_vocab()
    with torch.no_grad():
        table = made.model.embed_tokens.weight.normal_(std=0.3)
        table[:, : ONE_WORD + 1], table[0] = 0, 1000  # as a start token's often is
        for form, (lemma, name) in FORMS.items():
            table[ids[form], [*CLASSES].index(name)] = 1
            table[ids[form], ONE_WORD] = lemma == LEMMAS["NOUN"][0]
        made.model.layers[0].mlp.down_proj.weight.normal_(std=30)  # so that layer 1 is another
    return made, tokenizer


class Linear:
    """relu(x · encoder + bias) · decoder + offset."""

    def __init__(self, encoder, decoder, bias=0.0, offset=0.0):
        self.encoder, self.decoder = encoder, decoder
        self.bias, self.offset = torch.zeros(len(decoder)) + bias, 0 * decoder[0] + offset

    def encode(self, vectors):
        return (vectors @ self.encoder + self.bias).relu()

    def decode(self, features):
        return features @ self.decoder + self.offset

    def save(self, folder, hook="blocks.0.hook_resid_pre"):
        """As SAELens would."""
        folder.mkdir(parents=True, exist_ok=True)
        sizes = dict(zip(("d_in", "d_sae"), self.encoder.shape, strict=True))
        config = {"architecture": "standard", "apply_b_dec_to_input": False, **sizes}
        config |= {"normalize_activations": "none", "metadata": {"hook_name": hook}}
        (folder / "cfg.json").write_text(json.dumps(config))
        parts = self.encoder, self.decoder, self.bias, self.offset
        named = zip(("W_enc", "W_dec", "b_enc", "b_dec"), parts, strict=True)
        save_file({k: v.contiguous().clone() for k, v in named}, folder / "sae_weights.safetensors")
        return folder


def signs(width=WIDTH, more=0):
    """Feature i is unit i above 0, and `width + i` below. `more` fire at random, some rarely."""
    both, draws = torch.cat([torch.eye(width), -torch.eye(width)]), torch.Generator().manual_seed(1)
    extra = torch.randn(more, width, generator=draws)
    extra[:, : ONE_WORD + 1] = 0
    extra /= 0.3 * extra.norm(dim=1, keepdim=True)
    bias = torch.cat([torch.zeros(2 * width), -torch.linspace(0, 3, more)])
    return Linear(torch.cat([both, extra]).T, torch.cat([both, 0 * extra]), bias)


def centred():
    plain = signs()
    return Linear(plain.encoder, plain.decoder - plain.decoder.mean(1, keepdim=True))
