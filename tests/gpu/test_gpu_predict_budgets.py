"""Prediction waits for a device once a chunk, and fetches little but its results."""

import pytest
from helpers import DEVICE

from udlens import load
from udlens.treebank import MISC
from udlens.treebank.generated import Language

pytestmark = pytest.mark.gpu

SENTENCES = Language().sample("dev", 120)
WORDS = sum(map(len, SENTENCES))


@pytest.fixture
def counted(metered, monkeypatch):
    """The counts of a stream of results in batches of so many words, once all is loaded."""

    def count(stream, batch_words):
        monkeypatch.setattr("udlens.models.parser.EVALUATION_WORDS", batch_words)
        list(stream(SENTENCES))
        with metered() as counts:
            list(stream(SENTENCES))
        return counts

    return count


@pytest.mark.parametrize("confidences", [False, True])
def test_a_tagger_fetches_a_chunk_once(trained, metered, confidences):
    tagger = load(trained("tagger"), device=DEVICE)
    list(tagger.stream(SENTENCES[:1], confidences))
    with metered() as few:
        list(tagger.stream(SENTENCES[:10], confidences))
    with metered() as counts:
        list(tagger.stream(SENTENCES, confidences))
    assert counts.waits == 1, counts.waited_at
    assert counts.operations == few.operations
    assert counts.bytes_out == 4 * WORDS * (len(tagger.network.heads.sizes) + 2 * confidences)


@pytest.mark.parametrize("confidences", [False, True])
def test_a_parsers_waits_do_not_grow_with_its_batches(trained, counted, confidences):
    parser = load(trained("annotator"), device=DEVICE)
    some, many = (counted(lambda s: parser.stream(s, confidences), WORDS // n) for n in (3, 12))
    assert some.waits == many.waits == 1, many.waited_at
    # The scores of the arcs, padded to at most twice the words, and then a few ids a word.
    longest = max(map(len, SENTENCES)) + 1
    assert many.bytes_out < WORDS * (2 * 4 * longest + 100)


def test_a_parsers_tags_are_fetched_once_a_chunk(trained, counted):
    parser = load(trained("vib-continuous"), device=DEVICE)
    some, many = (counted(parser.stream_tags, WORDS // n) for n in (3, 12))
    assert some.waits == many.waits == 1, many.waited_at


def test_batches_that_take_turns_give_the_cpus_annotation(trained, monkeypatch):
    expected = list(load(trained("annotator"), device="cpu").stream(SENTENCES, True))
    monkeypatch.setattr("udlens.models.parser.EVALUATION_WORDS", WORDS // 12)
    parser = load(trained("annotator"), device=DEVICE)
    same = 0
    for ours, theirs in zip(parser.stream(SENTENCES, True), expected, strict=True):
        if all(ours.column(column) == theirs.column(column) for column in range(MISC)):
            same += 1
            assert probabilities(ours) == pytest.approx(probabilities(theirs), abs=2e-3)
    assert same >= 0.98 * len(SENTENCES)  # a GPU's rounding may settle a near tie otherwise


def probabilities(sentence):
    entries = [entry for cell in sentence.column(MISC) for entry in cell.split("|")]
    return [float(entry.partition("=")[2]) for entry in entries if "Prob=" in entry]
