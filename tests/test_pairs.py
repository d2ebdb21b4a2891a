"""Mining minimal pairs."""

import json
from collections import Counter

import pytest
from agreeing import sentences
from helpers import refusal, shared, udlens, write_conllu

from udlens.lens import pairs
from udlens.pairs import mining
from udlens.treebank import Treebank

SING, PLUR = "Number=Sing", "Number=Plur"
IS, ARE = f"{SING}|Person=3|VerbForm=Fin", f"{PLUR}|VerbForm=Fin"
#: Enough to show that verbs agree in Number. Its nouns and its verb are in no other sentence.
EVIDENCE = [
    f"cat cat NOUN {SING} 2 nsubj; purrs purr VERB {IS} 0 root",
    f"cats cat NOUN {PLUR} 2 nsubj; purr purr VERB {ARE} 0 root",
] * 15
FORMS = [
    f"is be AUX {IS} 0 root",
    f"are be AUX {ARE} 0 root",
    f"am be AUX {SING}|Person=1|VerbForm=Fin 0 root",
    f"am be AUX {SING}|Person=1|VerbForm=Fin 0 root",
    f"are be AUX {SING}|Person=2|VerbForm=Fin 0 root",
]


def mined(*texts, lexicon=FORMS, evidence=EVIDENCE, **options):
    """The pairs of `texts`, which are dev, and why others were dropped."""
    bank = Treebank("t", "t", sentences(*evidence, *lexicon), sentences(*texts))
    found = mining.mine(bank, "dev", **options)
    dropped = sum(found.dropped.values(), Counter())
    return [pair.record() for pair in found.pairs], dropped


def copula(subject, verb, more=""):
    return f"{subject} 3 nsubj; {verb} 3 cop; here here ADV _ 0 root{more}"


def test_a_pair_has_every_key():
    text = (
        f"The the DET _ 2 det; keys key NOUN {PLUR} 7 nsubj; to to ADP _ 4 case;"
        f"room room NOUN {SING} 2 nmod; 9 9 NUM _ 4 nummod; are be AUX {ARE} 7 cop;"
        "lost lost ADJ _ 0 root SpaceAfter=No; . . PUNCT _ 7 punct"
    )
    (record,), _ = mined(text)
    assert list(record) == mining.KEYS and record == {
        "sentence_good": "The keys to room 9 are lost.",
        # Not "am", though that is commoner: a noun is third person.
        "sentence_bad": "The keys to room 9 is lost.",
        "UID": "nsubj_Number",
        "linguistics_term": "subject_verb_agreement",
        "sent_id": "s0",
        "split": "dev",
        "relation": "nsubj",
        "feature": "Number",
        "controller": "keys",
        "word_good": "are",
        "word_bad": "is",
        "value_good": "Plur",
        "value_bad": "Sing",
        "distance": 4,
        "attractors": 1,
    }


@pytest.mark.parametrize("good, bad", [("Is", "Are"), ("IS", "ARE"), ("is", "are")])
def test_the_wrong_form_keeps_the_capitals(good, bad):
    (record,), _ = mined(
        f"{good} be AUX {IS} 3 cop; Ann Ann PROPN {SING} 3 nsubj; in in ADV _ 0 root"
    )
    assert record["sentence_bad"] == f"{bad} Ann in"


def test_a_turkish_capital_keeps_its_dot():
    text = f"İner in VERB {IS} 0 root; Ali Ali PROPN {SING} 1 nsubj"
    (record,), _ = mined(text, lexicon=[f"inerler in VERB {ARE} 0 root"])
    assert record["word_bad"] == "İnerler"


DOG, IT_IS = f"dog dog NOUN {SING}", f"is be AUX {IS}"
DROPPED = {
    "conjoined": copula(DOG, IT_IS, f"; fox fox NOUN {SING} 1 conj"),
    "expletive or second subject": copula(DOG, IT_IS, "; there there PRON _ 3 expl"),
    "the two disagree": copula(DOG, f"are be AUX {ARE}"),
    "misspelt, foreign or marked": copula(f"dogg dog NOUN {SING}|Typo=Yes", IT_IS),
    "target joined to another word": f"1-2 dog's; {copula(DOG, IT_IS)}",
    "over 64 words": copula(DOG, IT_IS, "; ! ! PUNCT _ 3 punct" * 62),
    "no other form attested": copula(DOG, f"naps nap AUX {IS}"),
    "the other form also fits": copula(
        f"you you PRON {PLUR}|Person=2", f"are be AUX {PLUR}|Person=2|VerbForm=Fin"
    ),
    "the controller's form is ambiguous": copula(
        f"sheep sheep NOUN {SING}", IT_IS, f"; sheep sheep NOUN {PLUR} 3 obl"
    ),
}


@pytest.mark.parametrize("reason", DROPPED)
def test_each_reason_to_drop_a_pair(reason):
    found, dropped = mined(DROPPED[reason])
    assert [r for r in found if r["feature"] == "Number"] == [] and dropped[reason] >= 1


@pytest.mark.parametrize(
    "form",
    [
        f"'re be AUX {ARE} 0 root SpaceAfter=No; n't not PART _ 1 advmod",
        f"r be AUX {ARE}|Typo=Yes 0 root",
        f"ARE be AUX {ARE} 0 root",
        f"were be AUX {ARE}|Tense=Past 0 root",
        f"beeth be AUX {ARE}|Voice=Pass 0 root",
        f"beings be NOUN {ARE} 0 root",
    ],
)
def test_a_form_that_would_be_wrong_for_another_reason_is_not_used(form):
    found, dropped = mined(copula(DOG, IT_IS), lexicon=[form])
    assert not found and dropped["no other form attested"] == 1


def test_a_form_that_is_also_attested_with_the_right_value_is_not_wrong():
    found, dropped = mined(copula(DOG, IT_IS), lexicon=[*FORMS, f"are be AUX {IS} 0 root"])
    assert not found and dropped["the other form also fits"] == 1


def test_agreement_must_be_shown():
    text, singular, plural = copula(DOG, IT_IS), *EVIDENCE[:2]
    loose = f"cats cat NOUN {PLUR} 2 nsubj; purrs purr VERB {IS} 0 root"
    assert mined(text, evidence=[singular] * 50)[1]["no better than chance"] >= 1
    assert mined(text, evidence=EVIDENCE + [loose] * 10)[1]["under 90% agree"] == 1
    mostly = [singular] * 200 + [plural] * 20 + [loose] * 10
    found, dropped = mined(text, plural, evidence=mostly)
    assert [r["controller"] for r in found] == ["dog"] and dropped["optional for this value"] == 1


def test_for_a_decoder_the_earlier_word_controls():
    this = f"this this DET {SING} 2 det; cat cat NOUN {SING} 0 root"
    evidence = [this, f"these this DET {PLUR} 2 det; cats cat NOUN {PLUR} 0 root"] * 10 + EVIDENCE
    question = f"is be AUX {IS} 0 root; {DOG} 1 nsubj"
    usual, turned = (mined(this, question, evidence=evidence, left_to_right=w) for w in (0, 1))
    assert [record["sentence_bad"] for record in usual[0]] == ["these cat", "are dog"]
    assert [record["sentence_bad"] for record in turned[0]] == ["this cats"]
    assert turned[1]["verb before its subject"] == 1


def test_the_command_writes_what_the_call_gives_and_accounts_for_the_rest(tmp_path, capsys):
    file = write_conllu(tmp_path / "x.conllu", sentences(*EVIDENCE, *FORMS, DROPPED["conjoined"]))
    udlens("pairs", file, "--output", tmp_path / "pairs.jsonl")
    lines = (tmp_path / "pairs.jsonl").read_text().splitlines()
    assert [*map(json.loads, lines)] == pairs(file).to_dict("records")
    assert len(lines) == 26  # the 4 that the held-out part repeats count once
    said = capsys.readouterr().out
    assert "nsubj Number: kept 26 of 27" in said and "1 dropped: conjoined" in said
    assert ".jsonl" in refusal(capsys, "pairs", file, "--output", file)
    assert "no test sentences" in refusal(capsys, "pairs", file, "--split", "test")


def test_a_language_with_no_agreement_gets_a_notice_and_loses_no_file(tmp_path, capsys):
    command = ["pairs", "generated:isolating:sentences=50", "--output", tmp_path / "pairs.jsonl"]
    udlens(*command)
    assert "shows no agreement" in capsys.readouterr().err
    command[-1].write_text("earlier")
    assert "held before" in refusal(capsys, *command) and command[-1].read_text() == "earlier"
    assert list(pairs("generated:isolating:sentences=50")) == mining.KEYS


def test_real_treebanks():
    english = pairs(shared("ud-recent/UD_English-ParTUT"))
    assert (english.relation == "nsubj").sum() >= 250 and english.attractors.max() > 1
    hungarian = pairs(shared("ud-2.3/UD_Hungarian-Szeged"))
    assert set(hungarian.relation) == {"nsubj", "det"}  # its attributive adjectives do not inflect
