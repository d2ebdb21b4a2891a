"""Run folders with made-up figures, for reports of any size with no training."""

import json
import math
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import yaml

from udlens.pairs import scores
from udlens.storage.runs import write_table

RELEASED = Path(__file__).parent / "released" / "format-1"
UPOS = ["NOUN", "VERB", "ADJ", "DET", "ADP", "PUNCT", "ADV", "PRON"]
RELATIONS = ["punct", "nmod", "amod", "det", "obl", "nsubj", "obj", "root", "advmod", "conj"]
H_Y = 2.4
HOSTILE = "</script><script>window.hacked=1</script>$\\x$"
ARABIC, HEBREW, TAMIL = (
    "الكتاب الجديد على الطاولة في المكتبة القديمة",
    "הספר החדש מונח על השולחן",
    "புதிய புத்தகம் மேசையில் உள்ளது",
)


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

    def grown(at):
        children = [grown(at + side) for side in "01" if at in ("", "0", "01", "1")]
        own = node(rng, [word] if at != "11" else HEBREW.split())
        own = {"share": 0, "words": [], "upos": {}, "relations": {}} if at == "10" else own
        return own | {"path": at, "beta": 0.8 if children else None, "children": children}

    tree = grown("")
    summary = figures(2.4) | {"best_epoch": 4, "anneal/k": 16, "probe/upos_retained": 0.6}
    return folder(path, "annealed", info, summary, history, {"hierarchy.json": tree})


def lens(path, model, treebank="Hungarian-Szeged", peak=7, seed=1, q_value=0.01, **changes):
    """Its summary, its table by layer and its sums by sentence all agree."""
    rng, tops = np.random.default_rng([seed, peak]), {"tree": 0.76, "upos": 0.97}
    rows, sums = [], [{"words": 100} for _ in range(20)]
    summary = {"val/words": 2000}
    for target, top in tops.items():
        name = "las" if target == "tree" else target
        for layer in range(13):
            score = round(top - (layer - peak) ** 2 / 250 - (seed - 1) / 100, 3)
            noise = rng.integers(0, 3, 10)
            for own, right in zip(sums, 100 * score + np.r_[noise, -noise], strict=True):
                own[f"{name} layer {layer}"] = right
            rows.append(
                {"layer": layer, "target": target, "best": int(layer == peak)}
                | {"score": score, "score_low": score - 0.01, "score_high": score + 0.01}
                | {"information": 2 * score, "beyond_word": max(0, score - 0.45)}
            )
            summary |= (
                {f"val/{name}": score, f"val/best_layer/{target}": peak} if layer == peak else {}
            )
    units = [
        {"layer": peak, "unit": u, "pdi": u / 90, "excess": u / 100, "q_value": q_value}
        | {"target": "upos", "label": "NOUN", "side": "high"}
        | {"top_words": [ARABIC, TAMIL, "1990 = vidra"][u % 3]}
        for u in range(50)
    ]
    info = {"task": "lens", "method": "lens", "treebank": treebank, "targets": [*tops]}
    info |= {"layers": [*range(13)], "depth": 12, "scores": ["las", "upos"]} | changes.get(
        "info", {}
    )
    tables = {"layers.csv": rows, "units.csv": units, "val_sentences.csv": sums}
    settings = {"data.embeddings": model, "seed_everything": seed} | changes.get("settings", {})
    return folder(path, "continuous", info, summary, (), tables, settings)


def study(path, task, model, summary, tables, treebank="Hungarian-Szeged", seed=1):
    info = {"task": task, "method": task, "score": "accuracy", "treebank": treebank, "depth": 4}
    settings = {"data.embeddings": model, "seed_everything": seed}
    return folder(path, "continuous", info, summary, (), tables, settings)


def judge(path, model, wrong=4, languages=()):
    """Of its 40 pairs, it gets the first few wrong, and the very first by the most."""
    texts = [ARABIC, TAMIL, HOSTILE, "The keys to the door"]
    pairs = [
        {"phenomenon": ["nsubj_Number", "det_Gender"][n % 2], "distance": n % 3 + 1}
        | {"sentence_good": f"{texts[n % 4]} are {n}", "sentence_bad": f"{texts[n % 4]} is {n}"}
        | {"margin": n - wrong + 0.5, "right": int(n >= wrong), "pieces_good": 5, "pieces_bad": 5}
        for n in range(40)
    ]
    for number, pair in enumerate(pairs if languages else ()):
        pair["language"] = languages[number // 2 % len(languages)]
    overall = scores.overall(pairs)
    tables = {
        "pairs.csv": pairs[::-1],
        "phenomena.csv": scores.phenomenon_rows(pairs),
        "breakdown.csv": scores.breakdown_rows(pairs),
        "pair_layers.csv": [{"layer": n, "phenomenon": "all"} | overall for n in range(3)],
    }
    summary = {f"judge/{key}": value for key, value in overall.items()}
    if languages:
        tables["languages.csv"] = scores.language_rows(pairs)
    data = "+".join(languages) or "Hungarian-Szeged"
    return study(path, "judge", model, summary, tables, f"pairs of {data}")


def causal(path, model):
    rows = [
        {"relation": "nsubj", "feature": "Number", "layer": layer, "position": position}
        | {"method": method, "readable": 0.97, "unedited_accuracy": 0.99, "control_accuracy": kept}
        | {"accuracy": right, "accuracy_low": right - 0.05, "accuracy_high": right + 0.01}
        | {"net_effect": 1 - right, "net_effect_low": 0.9 - right}
        | {"same_position": 0, "pairs": 60}
        for layer, left in enumerate((0.4, 0.3, 0.6, 0.9, 0.99))
        for position, right in (("controller", left), ("prediction", 1.2 - left))
        for method, kept in (("means", 0.98), ("das", 0.013))
    ]
    return study(
        path, "causal", model, {"causal/pairs/nsubj_Number": 60}, {"interventions.csv": rows}
    )


def attention(path, model):
    best = {"layer": 2, "head": 5, "relation": "amod", "direction": "dependent_to_head", "arcs": 90}
    best |= {"accuracy": 0.8, "accuracy_low": 0.7, "accuracy_high": 0.87}
    gold = zip((3, 1, 0, 5, 3), ("nsubj", "amod", "root", "case", "obl"), strict=True)
    arcs = [
        {"layer": 2, "head": 5, "word": n + 1, "form": form, "gold_head": head}
        | {"relation": relation, "attends_to": n}
        for n, (form, (head, relation)) in enumerate(zip(HEBREW.split(), gold, strict=True))
    ]
    other = zip(("otters", "eat", "fish"), (2, 0, 2), ("nsubj", "root", "obj"), strict=True)
    examples = [{"example_of": "amod"} | row for row in arcs] + [
        {"example_of": "obj", "layer": 3, "head": 1, "word": n + 1, "form": form}
        | {"gold_head": head, "relation": relation, "attends_to": min(n, 1)}
        for n, (form, head, relation) in enumerate(other)
    ]
    best |= {"train_accuracy": 0.8, "baseline": 0.5}
    second = best | {"layer": 3, "head": 1, "relation": "obj", "arcs": 40, "baseline": 0.3}
    tables = {"best_heads.csv": [best, second], "head_arcs.csv": arcs}
    return study(path, "attention", model, {}, tables | {"relation_arcs.csv": examples})


def ends(key, value, half=0.05):
    return {key: value, f"{key}_low": value - half, f"{key}_high": value + half}


def circuit_tables(experiments=({"phenomenon": "nsubj_Number"},), depth=6, size=16, masked=False):
    """A circuit of the first feed-forward block and random other nodes, for each experiment."""
    rng, tables = np.random.default_rng(0), defaultdict(list)
    roles = ["controller", "between", "prediction", *(["elsewhere"] if masked else [])]
    parts = [("mlp", 0), *(("head", index) for index in range(32))]
    every = [(kind, layer, index) for layer in range(1, depth + 1) for kind, index in parts]

    def scored(rank, score):
        estimates = {"score": score, "score_plain": 0.8 * score}
        return estimates | {"rank": rank, "in_circuit": int(rank <= size)} | ends("exact", score)

    for names in experiments:
        odds = np.array([8 if kind == "mlp" else 1 for kind, _, _ in every[1:]])
        drawn = rng.choice(len(odds), min(size + 3, len(odds)), False, odds / odds.sum())
        nodes = [every[0], *(every[1 + number] for number in drawn)]
        for rank, (kind, layer, index) in enumerate(nodes, 1):
            row = names | {"kind": kind, "layer": layer, "index": index, "depth": depth}
            row |= scored(rank, 4 / rank * (-1 if rank % 5 == 0 else 1))
            odds = [1 if layer <= depth / 2 else 0.1, 0.1, layer / depth, 0.2][: len(roles)]
            shares = rng.dirichlet(odds) if rank > 1 else np.eye(len(roles))[0]
            for role, share in [("all", 1), *zip(roles, shares.tolist(), strict=True)]:
                tables["circuit"].append(row | {"role": role, "score": share * row["score"]})
            row |= {"role": roles[shares.argmax()]}
            if kind == "head":
                row |= {"to_controller": 0.4, "relation": "nsubj:pass", "accuracy": 0.6}
                tables["top_heads"].append(
                    row | {"direction": "before_head_to_dependent", "baseline": 0.3}
                )
            elif rank < 12:
                row |= {"index": 3000 + rank, "target": "feats:Number", "label": "Plur", "pdi": 0.2}
                words = f"государственными {HOSTILE[:9]} {TAMIL} keys doors cabinets"
                tables["top_neurons"].append(
                    row | {"q_value": rank / 100, "side": "high", "top_words": words}
                )
        links = [(("embedding", 0, 0), nodes[0]), (max(nodes[:5]), ("logits", depth, 0))]
        links += [(a, b) for b in nodes[:9] for a in nodes[:4] if a[1] < b[1]]
        for rank, (source, (kind, layer, index)) in enumerate([] if masked else links, 1):
            row = dict(zip(("from_kind", "from_layer", "from_index"), source, strict=True))
            row |= {"to_kind": kind, "to_layer": layer, "to_index": index}
            if kind == "head":
                row |= {"to_kind": ("value", "key", "query")[rank % 3], "to_heads": f"{index}"}
            tables["top_edges"].append(names | row | scored(rank, (-2 if rank == 4 else 3) / rank))
        for level, total in (("nodes", len(every)), ("neurons", 18432), ("edges", 32491)):
            for count in sorted({1, 4, size, total // 2, total}):
                kept, row = 1 - 0.07 ** (count / size), {"level": level, "size": count}
                row |= {"total": total, "chosen": int(count == size), "pairs": 40}
                row |= ends("faithfulness", kept) | ends("lost", kept**0.5)
                row |= ends("random", (count / total) ** 3) | ends("lost_random", count / total)
                tables["faithfulness"].append(names | row)
            for estimate in ("integrated", "plain"):
                row = {"level": level, "estimate": estimate, "measured": 20, "pearson": 0.9}
                tables["estimates"].append(names | row | {"spearman": 0.8, "same_sign": 0.95})
        for other in experiments if len(experiments) > 1 else ():
            row = {f"circuit_{key}": name for key, name in other.items()} | {"size": size}
            row |= ends("faithfulness", 0.93 if other == names else 0.6) | {"heads": 11}
            row |= {"random": 0.2, "random_max": 0.4, "p_value": 0.02 if tables["overlap"] else 0.5}
            shared = {"shared_heads": 5, "shared_by_chance": 1.2, "shared_p_value": 0.003}
            tables["overlap"].append(names | row | ({} if other == names else shared))
    return tables


def circuit(path, model, **options):
    experiments = [{"language": "French", "phenomenon": name} for name in ("nsubj_Number", HOSTILE)]
    tables = {f"{k}.csv": rows for k, rows in circuit_tables(experiments, **options).items()}
    return study(path, "circuit", model, {}, tables)


def fit(layer=4):
    row = {"dictionary": "sae", "site": "residual", "layer": layer, "features": 65536}
    row |= {"active": 31.6, "variance_explained": 0.87, "loss": 4.0, "loss_spliced": 4.3}
    return row | {"loss_mean": 10.0, "model": "model"} | ends("loss_recovered", 0.95, 0.01)


def feature_tables(experiments=({"phenomenon": "nsubj_Number"},)):
    """A circuit with no level but features, from two dictionaries whose errors rank 2 and 900."""
    tables, like = defaultdict(list), circuit_tables(experiments)
    for table in ("faithfulness", "estimates"):
        tables[table] = [r | {"level": "features"} for r in like[table] if r["level"] == "neurons"]
    for row in tables["faithfulness"]:
        row |= {"errors": int(row["size"] > 1)} | ends("features_alone", row["faithfulness"] - 0.2)
    for names in experiments:
        for layer, part in ((2, 0.02), (4, 0.23)):
            tables["dictionary"].append(names | fit(layer) | ends("error_share", part))
        for rank in (*range(1, 21), 900):
            score, layer = 3 / rank * (-1 if rank % 7 == 0 else 1), 2 if rank > 9 else 4
            row = {"kind": "error", "layer": layer, "index": 0, "role": "prediction", "rank": rank}
            row |= {"score": score, "score_plain": 0.8 * score, "in_circuit": int(rank <= 16)}
            if rank not in (2, 900):
                row |= {"kind": "feature", "index": 60000 + rank, "target": "feats:Number"}
                row |= {"label": "Plur", "pdi": 0.2, "q_value": 0.01, "top_words": TAMIL}
            tables["top_features"].append(names | row | ends("exact", 0.9 * score))
    return tables


def feature_circuit(path, model):
    tables = {f"{name}.csv": rows for name, rows in feature_tables().items()}
    return study(path, "circuit", model, {"circuit/error_share/nsubj_Number": 0.23}, tables)


def dictionary_tables(labels=(*UPOS, "3", HOSTILE[:9], "all")):
    """One feature is clearly above a neuron, level with a component, and below a random one."""
    tables, place = defaultdict(list, dictionary=[fit()]), {"target": "upos", "layer": 4}
    leads = {"features": math.nan, "neurons": 0.2, "components": 0.02, "random": -0.1}
    for number, label in enumerate(("all", *labels)):
        row = place | {"label": label, "mean": int(number == 0), "lemmas": 1200 // (number + 1)}
        for k, (basis, lead) in product((1, 4, 16, 64), leads.items()):
            f1 = 0.8 - 0.4 / k - number / 100 - np.nan_to_num(lead / k)
            own = {"basis": basis, "k": k} | ends("f1", f1) | ends("difference", lead / k)
            tables["controls"].append(row | own)
        whole = {"basis": "layer", "k": 768} | ends("f1", 0.9) | ends("difference", math.nan)
        tables["controls"].append(row | whole)
    texts = [TAMIL, ARABIC, "το βιβλίο είναι πάνω στο τραπέζι", HOSTILE]
    for number, label in enumerate((*labels, None, *labels)):
        text = texts[number % 4]
        row = {"unit": 60000 + number, "pdi": 0.5 / (number + 1), "excess": 0.4 / (number + 1)}
        row |= {"q_value": 6.634e-175, "label": label, "held_out": 40, "recall": 0.3}
        row |= {"precision": 0.5 + number / 100, "top_words": text}
        tables["top_units"].append(place | row | {"examples": f"a [[{text}]] b | [[c]] {text}"})
    counts = {"units": 5000, "significant": 812, "units_random": 6000, "significant_random": 97}
    return tables | {"units": tables["top_units"], "unit_counts": [place | counts]}


def dictionary(path, model, **options):
    tables = {f"{name}.csv": rows for name, rows in dictionary_tables(**options).items()}
    summary = {"dictionary/variance_explained/4": 0.87, "dictionary/f1_features/upos/4": 0.4}
    return study(path, "dictionary", model, summary, tables)


def channel_tables(experiments=({"phenomenon": "nsubj_Number"},), depth=4, scale=1.0):
    """The nats that a layer needs are `scale` times one more than its number."""
    tables, rates = defaultdict(list), (0, 0.25, 1, 4, 16, 64, 256)
    costs = {"behaviour": 1, "probe": 0.3, "variance": 70, "arbitrary": 30}

    def back(rate, nats, key="accuracy", start=0.5, end=0.98):
        value = end + (start - end) * 0.1 ** (rate / nats)
        return {key: value, f"{key}_low": value - 0.05, f"{key}_high": value + 0.02}

    for names, layer in product(experiments, range(depth + 1)):
        whole, used = names["phenomenon"] == "whole_prediction", scale * (layer + 1)
        size = {"sentences": 50} if whole else {"unedited_accuracy": 0.98, "pairs": 100}
        where = names | {"layer": layer, "model": "model"}
        row = where | size | {"kept": 0.9, "highest_rate": 256}
        for kind in ("behaviour", "variance") if whole else costs:
            key, nats = {"behaviour": "used", "probe": "read"}.get(kind, kind), used * costs[kind]
            span = {key: nats, f"{key}_low": 0.7 * nats, f"{key}_high": 1.5 * nats}
            row |= {name: end if end <= 256 else math.inf for name, end in span.items()}
            for rate in rates:
                own = where | {"fitted_to": kind, "rate": rate}
                found = back(rate, nats, "kl", 6, 0.05) if whole else back(rate, nats)
                tables["channel"].append(own | size | found)
                for target in ("upos", "feats:Number") if kind in ("behaviour", "variance") else ():
                    own |= {"target": target, "majority": 0.2, "unedited_accuracy": 0.9}
                    found = back(rate, 40 if kind == "variance" else 90, start=0.2, end=0.9)
                    tables["through"].append(own | found | {"words": 2000})
        tables["nats"].append(row)
        for other, rate in product([] if whole else experiments, (1, 16)):
            if other != names:
                row = {f"channel_{key}": name for key, name in other.items()} | {"rate": rate}
                row |= {"own_accuracy": back(rate, used)["accuracy"], "variance_accuracy": 0.55}
                tables["crossed"].append(where | size | row | back(rate, 9 * used))
    return tables


def channel(path, model, seed=1, scale=1.0, depth=4, phenomena=("nsubj_Number", HOSTILE)):
    experiments = [{"language": "French", "phenomenon": name} for name in phenomena]
    tables = {f"{k}.csv": rows for k, rows in channel_tables(experiments, depth, scale).items()}
    summary = {"channel/used/nsubj_Number": 3 * scale}
    return study(path, "channel", model, summary, tables, seed=seed)


def series(path):
    for step, peak in ((100, 0), (2000, 7)):
        lens(
            path / f"step-{step}" / "probes",
            f"/my/gpt2/checkpoint-{step}",
            peak=peak,
            seed=9 - peak,
        )
    (path / "series.json").write_text("{}")


def matrix(path):
    names = ("Hungarian-Szeged", "Tamil-TTB")
    lens(
        path / "abroad", "multi", names[1], info={"origin": {"trained_on": f"UD_{names[0]} (abc)"}}
    )
    rows = [
        {"model": "multi", "trained_on": one, "tested_on": other, "target": "tree", "layer": 7}
        | {"score": 0.7 if one == other else 0.76 if one == names[0] else 0.18}
        for one in names
        for other in names
    ]
    write_table(path / "tables" / "matrix.csv", rows)
    (path / "abroad/tables/test_layers.csv").write_text(
        (path / "abroad/tables/layers.csv").read_text()
    )
    (path / "matrix.json").write_text("{}")


def studies(root):
    """One of every kind of run that studies a model, and a lens with three seeds and a repeat."""
    for name, seed in (("a1", 1), ("a2", 2), ("a3", 3), ("again", 1)):
        lens(root / name, "org/first", peak=7, seed=seed)
    lens(root / "b", "org/second", peak=4, q_value=0.4)
    judge(root / "pairs-a", "org/first")
    judge(root / "pairs-b", "org/second", wrong=20)
    causal(root / "edits", "org/first")
    attention(root / "heads", "org/first")
    circuit(root / "circuit", "org/first")
    dictionary(root / "sparse", "org/first")
    for seed in (1, 2):
        channel(root / f"channel-{seed}", "org/first", seed, scale=seed + 1, depth=1)
    series(root / "series")
    matrix(root / "matrix")
    return root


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
