"""Run folders with made-up figures, for reports of any size with no training."""

import json
import math
from pathlib import Path

import numpy as np
import yaml

from udlens.storage.runs import write_table

RELEASED = Path(__file__).parent / "released" / "format-1"
UPOS = ["NOUN", "VERB", "ADJ", "DET", "ADP", "PUNCT", "ADV", "PRON"]
RELATIONS = ["punct", "nmod", "amod", "det", "obl", "nsubj", "obj", "root", "advmod", "conj"]
H_Y = 2.4
HOSTILE = "</script><script>window.hacked=1</script>$\\x$"


def folder(path, like, info=(), summary=(), history=(), tables=(), settings=()):
    """A finished run with the config of a released one, changed by dotted `settings`."""
    (path / "tables").mkdir(parents=True)
    config = yaml.load((RELEASED / like / "config.yaml").read_text(), yaml.CSafeLoader)
    for key, value in dict(settings).items():
        *sections, last = key.split(".")
        section = config
        for name in sections:
            section = section[name]
        section[last] = value
    (path / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
    record = json.loads((RELEASED / like / "run.json").read_text())
    record |= {"id": path.name, "weights": path.name, "treebank": "Hungarian-Szeged"} | dict(info)
    (path / "run.json").write_text(json.dumps(record))
    (path / "summary.json").write_text(json.dumps(dict(summary)))
    if history:
        write_table(path / "metrics.csv", history)
    for name, content in dict(tables).items():
        if name.endswith(".json"):
            (path / "tables" / name).write_text(json.dumps(content))
        else:
            write_table(path / "tables" / name, content)
    return path


def figures(rate, prefix="val/", score="las", gain=0.0):
    """What a parser might score at a rate."""
    kept = 1 - math.exp(-rate / 2.2)
    values = {
        score: 0.25 + 0.58 * kept**0.6 + gain,
        f"{score}_sampled": 0.15 + 0.67 * kept + gain,
        "i_xt": rate,
        "i_context": rate / 6,
        "h_y": H_Y,
        "h_y_given_t": H_Y - 1.5 * kept,
        "i_yt": 1.5 * kept,
        "i_yt_low": 1.42 * kept,
        "i_yt_high": 1.58 * kept,
    }
    values |= {"uas": values[score] + 0.04} if score == "las" else {}
    return {prefix + name: value for name, value in values.items()}


def parser(path, beta=0.01, seed=1, discrete=False, bulk=0, score="las", **changes):
    """`bulk` is the number of points in each map, and switches every other analysis on."""
    rng = np.random.default_rng([seed, int(1e6 * beta), discrete])
    rate = (3.8 / (1 + 4 * beta) if discrete else 0.9 / (beta + 0.002) ** 0.7) * rng.uniform(
        0.95, 1.05
    )
    gain = rng.normal(0, 0.004)
    summary = {"best_epoch": 18, "val/words": 11418, **figures(rate, "val/", score, gain)}
    summary |= figures(rate, "test/", score, gain - 0.01) | figures(
        0.9 * rate, "train/", score, 0.1
    )
    history = [
        {"epoch": epoch, "train/loss": 0.6 + 3 / epoch, "val/words": 11418}
        | figures(
            rate * (1 - 0.8**epoch) / (1 - 0.8**18), "val/", score, gain - (epoch - 18) ** 2 / 1500
        )
        for epoch in range(1, 21)
    ]
    right = rng.binomial(20, summary[f"test/{score}"], 100).tolist()
    tables = {"test_sentences.csv": [{"words": 20, "uas": n, score: n} for n in right]}
    if bulk:
        for name in ("upos_retained", "tense", "number"):
            kept = 0.5 + 0.45 * (1 - math.exp(-rate / 9))
            summary |= {f"probe/{name}": kept, f"probe/{name}_mean": kept + 0.04}
        summary |= {"probe/tense_baseline": 0.52, "probe/number_baseline": 0.5}
        tables |= inspection(rng, discrete) | maps(rng, bulk, 1 / rate)
    info = {"method": "vib-discrete" if discrete else "vib-continuous", "discrete": discrete}
    settings = {"model.beta": beta, "seed_everything": seed, "data.embeddings": "xlm-roberta-base"}
    return folder(
        path,
        "discrete" if discrete else "continuous",
        info | {"score": score} | changes.get("info", {}),
        summary | changes.get("summary", {}),
        history,
        tables | changes.get("tables", {}),
        settings | changes.get("settings", {}),
    )


def words(rng, count):
    return [
        "".join(rng.choice(list("aáeéiklmnoőrstuz"), rng.integers(3, 11))) for _ in range(count)
    ]


def maps(rng, points, spread):
    tables = {}
    for name in ("tsne_token", "tsne_type", "umap_token", "umap_type"):
        tags = rng.integers(len(UPOS), size=points)
        places = rng.normal(0, 20, (len(UPOS), 2))[tags] + rng.normal(
            0, 4 + 9 * spread, (points, 2)
        )
        tables[f"map_{name}.csv"] = [
            {"x": x, "y": y, "upos": UPOS[tag]}
            for (x, y), tag in zip(places.tolist(), tags, strict=True)
        ]
    return tables


def node(rng, forms=None):
    return {
        "share": rng.uniform(0, 0.02),
        "words": forms or words(rng, 8),
        "upos": {str(rng.choice(UPOS)): rng.uniform(0.5, 1)},
        "relations": {str(rng.choice(RELATIONS)): rng.uniform(0.3, 1)},
    }


def inspection(rng, discrete, word="vidra"):
    groups = {
        "relation": RELATIONS,
        "upos": UPOS,
        "length": ["1-10", "11-20"],
        "distance": ["root", "1"],
    }
    gold = [[2, "det"], [3, "nsubj"], [0, "root"], [5, "amod"], [3, "obj"], [3, "punct"]]
    sentence = {
        "forms": ["A", word, "megette", "friss", "halat", "."],
        "nats": rng.uniform(0, 9, 6).tolist(),
        "gold": gold,
        "predicted": [*gold[:3], [3, "advmod"], *gold[4:]],
    }
    tables = {
        "errors.csv": [
            {"by": by, "group": name, "words": 500, "las": rng.uniform(0.5, 0.9), "uas": 0.92}
            for by, names in groups.items()
            for name in names
        ],
        "confusions.csv": [{"kind": "relation", "gold": "obl", "predicted": "nmod", "count": 41}],
        "sentences.json": [sentence | {"number": number} for number in range(1, 6)],
    }
    if discrete:
        tags = [node(rng) | {"tag": tag} for tag in range(1, 100)]
        tables["tag_dictionary.json"] = {
            "size": 128,
            "tags": [node(rng, [word]) | {"tag": 0}, *tags],
        }
    return tables


def tagger(path, seed=1, explored=(), accuracy=0.9, **changes):
    rng = np.random.default_rng(seed)
    pdi = rng.uniform(0.05, 0.4, 128).tolist()
    entries = [
        {
            "word": w,
            "upos": "NOUN",
            "percent": rng.normal(0, 25, (128, len(w))).clip(-99, 99).astype(int).tolist(),
        }
        for w in explored
    ]
    units = [
        {
            "unit": unit,
            "direction": "forward" if unit < 64 else "backward",
            "pdi": value,
            "null": 0.05,
        }
        for unit, value in enumerate(pdi)
    ]
    tables = {"pdi_units.csv": units}
    tables |= (
        {"activations.json": {"forward_units": 64, "pdi": pdi, "words": entries}} if entries else {}
    )
    summary = {"best_epoch": 9, "val/upos": accuracy, "test/upos": accuracy - 0.01}
    summary |= {
        "pdi/mass": sum(pdi),
        "pdi/mass_excess": sum(pdi) - 6.4,
        "pdi/significant_units": 97,
    }
    history = [
        {"epoch": e, "val/upos": accuracy - (e - 9) ** 2 / 300, "train/loss": 3 / e}
        for e in range(1, 11)
    ]
    settings = {"seed_everything": seed, "model.forward_units": 64, "model.backward_units": 64}
    settings |= changes.get("settings", {})
    return folder(path, "tagger", changes.get("info", {}), summary, history, tables, settings)


def curve(path):
    rows = [
        {"beta": beta} | figures(0.8 / beta**0.5, "", gain=0.01)
        for beta in (0.003, 0.02, 0.1, 0.5, 2)
    ]
    return parser(path, info={"method": "vib-curve"}, tables={"curve.csv": rows})


def annealed(path, word="vidra", info=()):
    rng = np.random.default_rng(0)
    history = [
        {"epoch": n, "anneal/beta": 1.6 / 2**n, "anneal/k": 2**n} | figures(0.6 * n)
        for n in range(1, 5)
    ]
    leaves = [node(rng, [word]) | {"path": p, "beta": None, "children": []} for p in "01"]
    tree = node(rng) | {"path": "", "beta": 0.8, "children": leaves}
    summary = figures(2.4) | {"best_epoch": 4, "anneal/k": 16, "probe/upos_retained": 0.6}
    return folder(path, "annealed", info, summary, history, {"hierarchy.json": tree})


def lens(path, model, treebank="Hungarian-Szeged", peak=7):
    rows = [
        {
            "layer": layer,
            "target": target,
            "score": score,
            "score_low": score - 0.01,
            "score_high": score + 0.01,
        }
        | {"information": 2 * score, "beyond_word": max(0, score - 0.45)}
        for target, top in (("tree", 0.76), ("upos", 0.97))
        for layer in range(13)
        for score in [top - (layer - peak) ** 2 / 200]
    ]
    units = [
        {
            "layer": peak,
            "unit": u,
            "pdi": u / 90,
            "excess": u / 100,
            "q_value": 0.01,
            "target": "upos",
            "label": "NOUN",
            "side": "high",
            "top_words": "1990 = vidra",
        }
        for u in range(50)
    ]
    info = {"task": "lens", "method": "lens", "treebank": treebank}
    tables = {"layers.csv": rows, "units.csv": units}
    return folder(
        path, "continuous", info, {"val/las": 0.76}, (), tables, {"data.embeddings": model}
    )


def sweep(root, runs, bulk=2000):
    """Two thirds parsers over beta and seed, and a third taggers, each with every analysis."""
    betas = (0.0, 0.001, 0.01, 0.03, 0.1, 0.3, 1.0)
    parsers = round(0.7 * runs)
    for number in range(parsers):
        beta, discrete, seed = betas[number % 7], bool(number // 7 % 2), 1 + number // 14
        parser(root / f"trial-{number}", beta, seed, discrete, bulk)
    explored = words(np.random.default_rng(0), 60)
    for number in range(runs - parsers):
        forward = (64, 128, 0)[number % 3]
        units = {"model.forward_units": forward, "model.backward_units": 128 - forward}
        tagger(
            root / f"tagger-{number}",
            1 + number // 3,
            explored,
            0.9 + number % 7 / 500,
            settings=units,
        )
    return root
