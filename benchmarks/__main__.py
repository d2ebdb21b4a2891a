"""python -m benchmarks UD_FOLDER [NAME ...], on an idle machine."""

import argparse
import json
import random
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import udlens
from benchmarks.circuits import circuits
from benchmarks.harness import ENGLISH, HUNGARIAN, UDLENS, Bench, peer, run
from benchmarks.long_sentences import confidences, long_training, step_operations
from udlens._util.batching import EVALUATION_WORDS, length_batches
from udlens.bottleneck import VariationalBottleneck
from udlens.data.examples import ParserExamples, TaggerExamples
from udlens.heads import TreeHead
from udlens.networks.decoding import decode
from udlens.store.vectors import StoredVectors
from udlens.treebank import read
from udlens.treebank.vocabulary import Vocabulary


def tagger_training(bench: Bench) -> str:
    sentences = list(read(bench.train_file(ENGLISH)))
    vocabulary = Vocabulary.of(sentences)
    sample = random.Random(0).sample(sentences, 1000)
    tags = iter(TaggerExamples(sample, vocabulary).tags.tolist())
    task = {
        "alphabet": vocabulary.alphabet_size,
        "tag_sets": [len(values) for values in vocabulary.tag_sets],
        "sentences": [[(vocabulary.spell(form), next(tags)) for form in s.forms] for s in sample],
    }
    (bench.scratch / "dynet.json").write_text(json.dumps(task))
    theirs = float(peer("dynet_tagger.py", bench.scratch / "dynet.json").output.split()[-1])
    _, clock = bench.fit(
        f"tagger-{ENGLISH}", "tagger", ENGLISH, "--trainer.max_epochs=2", "--pdi.enabled=false"
    )
    ours = clock["words"] / clock["seconds"]
    return f"udlens {ours:.0f} words/s, DyNet {theirs:.0f}: {ours / theirs:.1f} times"


def tagger_prediction(bench: Bench) -> str:
    data, output, model = (
        bench.copies(HUNGARIAN, 23),
        bench.scratch / "out.conllu",
        bench.scratch / "udpipe",
    )
    peer("udpipe.py", "train", bench.train_file(HUNGARIAN), model)
    tagger = bench.model("tagger", HUNGARIAN, "--pdi.enabled=false")
    theirs = peer("udpipe.py", "tag", model, data, bench.scratch / "udpipe.conllu").seconds
    ours = run(*UDLENS, "predict", tagger, "--input", data, "--output", output).seconds
    return (
        f"{sum(map(len, read(data)))} words: udlens {ours:.1f} s, UDPipe "
        f"{theirs:.1f} s: {theirs / ours:.1f} times"
    )


def prediction_memory(bench: Bench) -> str:
    tagger = bench.model("tagger", ENGLISH, "--pdi.enabled=false")
    one, ten = (
        run(*UDLENS, "predict", tagger, "--input", copies, "--output", copies.with_suffix(".out"))
        for copies in (bench.copies(ENGLISH, n) for n in (1, 10))
    )
    return (
        f"one copy {one.seconds:.1f} s and {one.gigabytes:.2f} GB, ten {ten.seconds:.1f} s and "
        f"{ten.gigabytes:.2f} GB: "
        f"{ten.seconds / one.seconds:.1f} times the time, {ten.gigabytes / one.gigabytes:.2f} "
        "times the memory"
    )


def parser_epoch(bench: Bench) -> str:
    # It fills the cache too. A model in this process would count towards its children's memory.
    _, tenth = bench.fit("tenth", "vib-continuous", ENGLISH, "--trainer.limit_train_batches=0.1")
    usage, full = bench.fit(f"vib-continuous-{ENGLISH}", "vib-continuous", ENGLISH)
    growth = 10 * (full["seconds"] / full["words"]) / (tenth["seconds"] / tenth["words"])
    return (
        f"{full['seconds']:.1f} s and {usage.gigabytes:.2f} GB; the encoder was "
        f"{'loaded' if 'Loading' in usage.output else 'not loaded'}; "
        f"ten times the words take {growth:.1f} times as long"
    )


def _english_parser(bench: Bench, split: str) -> tuple[udlens.Parser, ParserExamples]:
    parser = udlens.load(bench.model("vib-continuous", ENGLISH))
    assert isinstance(parser, udlens.Parser) and parser.source
    (file,) = bench.train_file(ENGLISH).parent.glob(f"*-{split}.conllu")
    sentences = list(read(file))
    return parser, ParserExamples(
        sentences, parser.network.vocabulary, StoredVectors(parser.source, sentences).fill()
    )


@torch.no_grad()
def decoder(bench: Bench) -> str:
    parser, examples = _english_parser(bench, "dev")
    network, batches = parser.network, []
    for ids in length_batches(examples.lengths, EVALUATION_WORDS):
        inputs = examples.batch(ids).inputs
        (scores,) = network.outputs(network.encode(inputs).value, inputs.layout)
        batches.append((scores.arcs, inputs.layout.lengths))
    matrices = [
        arcs[i, : n + 1, : n + 1].double().numpy()
        for arcs, lengths in batches
        for i, n in enumerate(lengths)
    ]
    np.savez(bench.scratch / "scores.npz", *matrices)
    theirs = json.loads(peer("edmonds.py", bench.scratch / "scores.npz").output)
    ours = min(timeit.repeat(lambda: [decode(*batch) for batch in batches], number=1, repeat=5))
    trees = [
        heads.numpy() for arcs, lengths in batches for heads in decode(arcs, lengths).split(lengths)
    ]
    totals = [
        m[heads, np.arange(1, len(m))].sum() for m, heads in zip(matrices, trees, strict=True)
    ]
    return (
        f"udlens {1000 * ours:.1f} ms, ufal {1000 * theirs['seconds']:.1f} ms: "
        f"{theirs['seconds'] / ours:.1f} times; "
        f"{np.isclose(totals, theirs['totals'], rtol=0, atol=1e-6).sum()} of {len(trees)} trees "
        "score the same"
    )


def tree_loss(bench: Bench) -> str:
    """The same batches under both losses in turn, so that a drifting machine hits both alike."""
    parser, examples = _english_parser(bench, "train")
    network, bottleneck = parser.network.train(), parser.network.bottleneck
    (head,) = network.heads
    assert isinstance(bottleneck, VariationalBottleneck)
    assert isinstance(head, TreeHead)
    optimizer, seconds = (
        torch.optim.AdamW(network.parameters(), 1e-5, fused=True),
        {True: 0.0, False: 0.0},
    )
    for number, ids in enumerate(length_batches(examples.lengths, 1000)[2::5]):
        for tree in (number % 2 == 0, number % 2 == 1):
            started, batch = time.perf_counter(), examples.batch(ids)
            code, layout = network.encode(batch.inputs), batch.inputs.layout
            (scores,) = network.outputs(bottleneck.for_training(code, 0), layout)
            head.normalise = "tree" if tree else "head"
            loss = head.loss(scores, batch.gold.ids, layout, partial=False).sum()
            optimizer.zero_grad()
            (
                loss
                + torch.stack(bottleneck.bounds(code, network.encode_types(batch.inputs))).sum()
            ).backward()
            optimizer.step()
            seconds[tree] += (time.perf_counter() - started) * bool(number)  # the first warms up
    return f"the Matrix-Tree loss adds {100 * (seconds[True] / seconds[False] - 1):.1f}% to a step"


def help_time(bench: Bench) -> str:
    return f"{max(run(*UDLENS, '--help').seconds for _ in range(5)):.2f} s at worst of five"


BENCHMARKS: list[Callable[[Bench], str]] = [
    help_time,
    tagger_training,
    tagger_prediction,
    prediction_memory,
    parser_epoch,
    decoder,
    tree_loss,
    step_operations,
    confidences,
    long_training,
    circuits,  # last, since it loads models and leaves one thread
]


def main() -> None:
    named = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "treebanks", type=Path, help=f"with UD_{ENGLISH}, UD_{HUNGARIAN} and UD_English-ParTUT"
    )
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(named)} (default: all)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(named):
        parser.error(f"no benchmark is called {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, benchmark in named.items():
            if name in options.names or not options.names:
                print(f"{name}: {benchmark(Bench(options.treebanks, Path(scratch)))}", flush=True)


if __name__ == "__main__":
    main()
