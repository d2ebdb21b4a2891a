"""A tiny language whose verbs agree in Number and Gender, and a model that heeds only Number."""

import random
from itertools import product

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from udlens.treebank import Treebank
from udlens.treebank.reader import parse_conllu

WIDTH, NUMBER, GENDER, CARRIED = 40, 1, 2, 3
ENDINGS = dict(zip(product(("Sing", "Plur"), ("Masc", "Fem")), "oaie", strict=True))
NOUNS, VERBS = [c + d + "t" for c in "bdfgk" for d in "aou"], ["run", "sit"]
ADVERBS = ["now", "here", "often"]


def sentences(*texts):
    """From rows of "form lemma upos feats head deprel [misc]", with semicolons between them."""
    lines = []
    for number, text in enumerate(texts):
        lines.append(f"# sent_id = s{number}")
        count = 0
        for row in text.split(";"):
            form, *cells = row.split()
            if "-" in form and form[0].isdigit():  # a multiword token
                lines.append("\t".join([form, cells[0], *"_" * 8]))
                continue
            lemma, upos, feats, head, relation, misc = [*cells, "_"][:6]
            count += 1
            lines.append(
                "\t".join(
                    map(str, [count, form, lemma, upos, "_", feats, head, relation, "_", misc])
                )
            )
        lines.append("")
    return list(parse_conllu(lines, "<made up>"))


def treebank(size=400, dev=10):
    """Every sentence is a noun, some adverbs and a verb."""
    rng, texts = random.Random(0), {}
    while len(texts) < size:
        ((number, gender), ending), noun = rng.choice([*ENDINGS.items()]), rng.choice(NOUNS)
        adverbs, verb = rng.choices(ADVERBS, k=rng.randint(1, 2)), rng.choice(VERBS)
        feats, root = f"Gender={gender}|Number={number}", len(adverbs) + 2
        rows = [f"{noun}{ending} {noun} NOUN {feats} {root} nsubj"]
        rows += [f"{adverb} {adverb} ADV _ {root} advmod" for adverb in adverbs]
        texts[";".join([*rows, f"{verb}{ending} {verb} VERB {feats}|VerbForm=Fin 0 root"])] = None
    made = sentences(*texts)
    return Treebank("agreeing", "agreeing", made[dev:], made[:dev])


def untrained(words, width, inner):
    """A Llama of two blocks, and a tokenizer that gives each of `words` one piece."""
    ids = {word: i for i, word in enumerate(["<s>", "<unk>", *words])}
    backend = Tokenizer(models.WordLevel(ids, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"bos_token": "<s>", "unk_token": "<unk>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(vocab_size=len(ids), num_attention_heads=1, **sizes)
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).eval(), tokenizer


def planted():
    """A noun's vector has both features. Block 2 carries on only Number, for the head to read."""
    inflected = {s + ending: key for s in NOUNS + VERBS for key, ending in ENDINGS.items()}
    model, tokenizer = untrained([*ADVERBS, *inflected], WIDTH, 4)
    ids = tokenizer.get_vocab()
    with torch.no_grad():
        for name, weights in model.named_parameters():
            weights.fill_("norm" in name)
        table, head = model.model.embed_tokens.weight, model.lm_head.weight
        table[:, 0] = 30  # so large that the norms hardly depend on anything else
        table[:, CARRIED + 1 :].normal_(std=0.05)
        head[:, CARRIED + 1 :].normal_(std=0.3)
        for word, (number, gender) in inflected.items():
            table[ids[word], NUMBER] = head[ids[word], CARRIED] = 1 if number == "Plur" else -1
            table[ids[word], GENDER] = 1 if gender == "Fem" else -1
        attention = model.model.layers[1].self_attn  # which attends to all earlier pieces alike
        attention.v_proj.weight[0, NUMBER], attention.o_proj.weight[CARRIED, 0] = 1, 150
    return model, tokenizer


def planted_circuit():
    """Number goes through neuron 3 of block 1, head 2 of block 2 and neuron 5 of block 3.

    Head 0 of block 2 and neuron 1 of block 1 respond to it more strongly, and write it where
    nothing reads. All else is noise that never meets it.
    """
    small, tokenizer = planted()
    sizes = {"hidden_size": WIDTH, "intermediate_size": 8, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=small.config.vocab_size, **sizes, **heads)
    model = transformers.LlamaForCausalLM(config).eval()
    first, second, unread, noise = CARRIED + 1, CARRIED + 2, CARRIED + 3, slice(CARRIED + 4, None)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            weights.fill_("norm" in name)
        for part in ("model.embed_tokens.weight", "lm_head.weight"):
            model.get_parameter(part).copy_(small.get_parameter(part))[:, first : unread + 1] = 0
        for block in model.model.layers:
            block.mlp.gate_proj.weight[:, 0] = 1  # so every gate is open
            block.mlp.up_proj.weight[6:, noise].normal_(std=0.3)
            block.mlp.down_proj.weight[noise, 6:].normal_(std=0.05)
        low, middle, top = model.model.layers
        for mlp, neuron, read, written, gain in [
            (low.mlp, 3, NUMBER, first, 1),
            (low.mlp, 1, NUMBER, unread, 2),
            (top.mlp, 5, second, CARRIED, 8),
        ]:
            mlp.up_proj.weight[neuron, read], mlp.down_proj.weight[written, neuron] = 1, gain
        values, exit = middle.self_attn.v_proj.weight, middle.self_attn.o_proj.weight
        values[10, first], exit[second, 20] = 1, 10
        values[0, first], exit[unread, 0] = 3, 5
    return model, tokenizer
