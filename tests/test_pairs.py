"""Mining minimal pairs."""

import cProfile
import json
import pstats
import random
import re
from collections import Counter
from dataclasses import replace
from itertools import product, starmap
from math import log
from pathlib import Path
from unittest.mock import ANY

import pytest
from agreeing import sentences
from helpers import refusal, shared, udlens, write_conllu

from udlens.lens import pairs
from udlens.pairs import mining
from udlens.pairs.baselines import Baselines
from udlens.pairs.files import read_pairs
from udlens.pairs.words import Tree
from udlens.treebank import Treebank

INPUTS = Path(__file__).parent / "inputs/mining"
ENDINGS = {"Acc": "u", "Loc": "e", "Ins": "om"}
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
    f"dog dog NOUN {SING} 0 root; key key NOUN {SING} 1 conj",
    f"dogs dog NOUN {PLUR} 0 root",
]


def mined(*texts, lexicon=FORMS, evidence=EVIDENCE, **options):
    """The pairs of `texts`, which are dev, and why others were dropped."""
    bank = Treebank("t", "t", sentences(*evidence, *lexicon), sentences(*texts))
    found = mining.mine(bank, "dev", **{"phenomena": ["nsubj_Number"]} | options)
    dropped = sum(found.dropped.values(), Counter())
    return [*found.records()], dropped


def copula(subject, verb, more=""):
    return f"{subject} 3 nsubj; {verb} 3 cop; here here ADV _ 0 root{more}"


def test_a_pair_has_every_key():
    text = (
        f"The the DET _ 2 det; keys key NOUN {PLUR} 7 nsubj; to to ADP _ 4 case;"
        f"room room NOUN {SING} 2 nmod; 9 9 NUM _ 4 nummod; are be AUX {ARE} 7 cop;"
        "lost lost ADJ _ 0 root SpaceAfter=No; . . PUNCT _ 7 punct"
    )
    (record,), _ = mined(text)
    assert record == {
        "sentence_good": "The keys to room 9 are lost.",
        # Not "am", though that is commoner: a noun is third person.
        "sentence_bad": "The keys to room 9 is lost.",
        "sentence_counterfactual": "",
        "language": "",
        "treebank": "t",
        "controller_start": 4,
        # Each form is in one other sentence, and that of the bad form does not count.
        "blind_frequency": pytest.approx(log(3), abs=1e-4),
        "blind_ngram": ANY,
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
        f"{good} be AUX {IS} 3 cop; dog dog NOUN {SING} 3 nsubj; in in ADV _ 0 root"
    )
    assert record["sentence_bad"] == f"{bad} dog in"


def test_a_turkish_capital_keeps_its_dot():
    text = f"İner in VERB {IS} 0 root; dog dog NOUN {SING} 1 nsubj"
    (record,), _ = mined(text, lexicon=[*FORMS, f"inerler in VERB {ARE} 0 root"])
    assert record["word_bad"] == "İnerler"


DOG, DOGS = f"dog dog NOUN {SING}", f"dogs dog NOUN {PLUR}"
IT_IS, THEY_ARE = f"is be AUX {IS}", f"are be AUX {ARE}"
DROPPED = {
    "conjoined": copula(DOG, IT_IS, f"; fox fox NOUN {SING} 1 conj"),
    "the other form may be a subjunctive": f"{DOG} 2 nsubj; purrs purr VERB {IS} 0 root;"
    "if if SCONJ _ 2 mark",
    "counted": copula(DOGS, THEY_ARE, "; five five NUM _ 1 nummod"),
    "expletive or second subject": copula(DOG, IT_IS, "; there there PRON _ 3 expl"),
    "the two disagree": copula(DOG, THEY_ARE),
    "foreign, abbreviated or marked": copula(f"dg dog NOUN {SING}|Abbr=Yes", IT_IS),
    "a typo or a false start in the sentence": copula(DOG, IT_IS, "; nw now ADV Typo=Yes 3 advmod"),
    "debris in the sentence": copula(DOG, IT_IS, "; <br> <br> X _ 3 dep"),
    "two sentences run together": copula(DOG, IT_IS, "; But but CCONJ _ 3 cc"),
    "joined to another word": f"1-2 dog's; {copula(DOG, IT_IS)}",
    "over 64 words": copula(DOG, IT_IS, "; ! ! PUNCT _ 3 punct" * 62),
    "no real lemma": copula(DOG, f"is <unknown> AUX {IS}"),
    "no other form attested": copula(DOG, f"naps nap AUX {IS}"),
    "the other form also fits": copula(
        f"you you PRON {PLUR}|Person=2", f"are be AUX {PLUR}|Person=2|VerbForm=Fin"
    ),
    "the controller may have either value": copula(
        f"sheep sheep NOUN {SING}", IT_IS, f"; sheep sheep NOUN {PLUR} 3 obl"
    ),
    "a collective subject": copula(
        f"team team NOUN {SING}", IT_IS, f"; teams team NOUN {PLUR} 3 obl"
    ),
    "the other form may agree with another word": (
        f"{DOG} 3 nsubj; {IT_IS} 3 cop; cats cat NOUN {PLUR} 0 root"
    ),
}


@pytest.mark.parametrize("reason", DROPPED)
def test_each_reason_to_drop_a_pair(reason):
    found, dropped = mined(DROPPED[reason])
    assert not found
    assert dropped == {reason: 1}


@pytest.mark.parametrize("debris", ["&#39;", "&amp;", "May_2003", "\ufffd", "``", "(;", "*"])
def test_debris(debris):
    (sentence,) = sentences("a a X _ 0 root")
    assert not Tree(sentence, "dev").flaw()
    assert Tree(replace(sentence, forms=[debris]), "dev").flaw() == "debris in the sentence"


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
    assert mined(text, evidence=EVIDENCE + [loose] * 50)[1] == {"no better than chance": 1}
    found, dropped = mined(text, plural, evidence=EVIDENCE + [loose] * 10)
    assert [r["controller"] for r in found] == ["dog"]
    assert dropped == {"optional for this value and order": 1}


def test_a_form_that_is_right_in_another_tense_is_not_wrong():
    forms = [f"wed wed VERB {ARE}|Tense=Pres 0 root", "wed wed VERB Tense=Past|VerbForm=Fin 0 root"]
    text = f"{DOG} 2 nsubj; weds wed VERB {IS}|Tense=Pres 0 root"
    assert len(mined(text, lexicon=[*FORMS, forms[0]])[0]) == 1
    assert mined(text, lexicon=[*FORMS, *forms]) == ([], {"the other form also fits": 1})


def test_one_slip_of_annotation_neither_bars_a_form_nor_makes_one():
    slips = [f"are be AUX {IS} 0 root", f"is be AUX {ARE} 0 root", f"aer be AUX {ARE} 0 root"]
    found, _ = mined(copula(DOG, IT_IS), lexicon=[*FORMS[:2] * 50, *slips, *FORMS[-2:]])
    assert [record["word_bad"] for record in found] == ["are"]


def test_agreement_is_tested_in_each_order():
    """As in Arabic, a verb before its subject may stay singular."""
    before = f"purrs purr VERB {IS} 0 root; cats cat NOUN {PLUR} 1 nsubj"
    texts = [f"{THEY_ARE} 0 root; {DOGS} 1 nsubj", copula(DOGS, THEY_ARE)]
    found, dropped = mined(*texts, evidence=EVIDENCE + [before] * 100)
    assert [record["sentence_bad"] for record in found] == ["dogs is here"]
    assert dropped == {"no better than chance": 1}


def test_a_plural_does_not_pass_for_a_second_person():
    first = f"I I PRON {SING}|Person=1 2 nsubj; purrm purr VERB {SING}|Person=1|VerbForm=Fin 0 root"
    options = {"evidence": EVIDENCE + [first] * 15, "phenomena": ["nsubj_Person"]}
    found = mined(copula(DOG, IT_IS), lexicon=[FORMS[1], FORMS[1], FORMS[4]], **options)
    assert found == ([], {"the other form seldom shows this feature": 1})


def test_where_subjects_may_be_left_out_a_name_after_its_verb_may_be_called_out():
    name, verb = f"Ali Ali PROPN {SING}", f"{IT_IS} 0 root"
    found, dropped = mined(f"{name} 2 nsubj; {verb}", f"{verb}; {name} 1 nsubj")
    assert [record["sentence_bad"] for record in found] == ["Ali are"]
    assert dropped == {"the subject may stand beside a silent one": 1}


def test_a_relative_pronoun_must_inflect():
    def text(relation):
        return f"{DOGS} 0 root; čto čto PRON {SING} 3 nsubj; {IT_IS} 1 {relation}"

    found, dropped = mined(text("acl:relcl"), *[text("conj")] * 5)
    assert (len(found), dropped) == (5, {"the controller may have either value": 1})


def test_agreement_is_tested_for_each_controller():
    folk = f"folk folk NOUN {SING}"
    evidence = [*EVIDENCE, copula(folk, THEY_ARE), f"folks folk NOUN {PLUR} 0 root"]
    assert mined(copula(folk, IT_IS), evidence=evidence) == ([], {"optional in this context": 1})


def test_a_participle_with_no_auxiliary_agrees_as_a_verb():
    def text(noun, verb, number):
        return f"{noun} 2 nsubj; {verb} stat VERB {number}|Tense=Past|VerbForm=Part 0 root"

    texts = [text(DOG, "stál", SING), text(DOGS, "stály", PLUR)]
    found, _ = mined(*texts, evidence=texts * 10)
    assert [record["sentence_bad"] for record in found] == ["dog stály", "dogs stál"]


def test_a_clause_that_is_conjoined_to_nothing():
    assert len(mined(f"{DOG} 2 nsubj; {IT_IS} 0 conj; . . PUNCT _ 2 punct")[0]) == 1


def test_two_invariable_nouns_do_not_vouch_for_each_other():
    def text(noun, lemma, number):
        article = "la" if number == SING else "le"
        return f"{article} il DET {number} 2 det; {noun} {lemma} NOUN {number} 0 root"

    regular = [(stem + "a", stem + "a", SING) for stem in ("cas", "port", "sedi", "vit")]
    regular += [(form[:-1] + "e", lemma, PLUR) for form, lemma, _ in regular]
    texts = [text(noun, noun, SING) for noun in ("città", "società", "strada")]
    found, _ = mined(*texts, evidence=[text(*r) for r in regular] * 2, phenomena=["det_Number"])
    assert [record["sentence_bad"] for record in found] == ["le strada"]


def test_a_phrase_must_not_be_right_in_another_case():
    def text(article, noun, case, number):
        shown = f"Case={case}|{number}"
        return f"{article} der DET {shown} 2 det; {noun} Hund NOUN {shown} 0 root"

    datives = [text("dem", "Hund", "Dat", SING), text("den", "Hunden", "Dat", PLUR)] * 10
    options = {"evidence": datives, "phenomena": ["det_Number"]}
    assert mined(datives[0], **options)[0][0]["sentence_bad"] == "den Hund"
    found = mined(datives[0], lexicon=[text("den", "Hund", "Acc", SING)], **options)
    assert found == ([], {"the phrase may be read in another case": 1})


def determined(*phrases, texts, feature):
    """A phrase is an article, its features, and the words after it, of which the last heads it."""

    def text(article, shown, *words):
        rest = [f"{word} {len(words) + 1} amod" for word in words[:-1]]
        first = f"{article} un DET {shown} {len(words) + 1} det"
        return ";".join([first, *rest, f"{words[-1]} 0 root"])

    evidence = [text(*phrase) for phrase in phrases] * 10
    found, dropped = mined(*starmap(text, texts), evidence=evidence, phenomena=[f"det_{feature}"])
    return [record["sentence_bad"] for record in found], dropped


def test_a_form_may_go_by_the_class_of_the_next_word():
    un, des, big = ("un", SING, DOG), ("des", PLUR, DOGS), "gros gros ADJ _"
    phrases = un, des, des, ("de", PLUR, big, DOGS), ("des", PLUR, f"gros gros NOUN {PLUR}")
    texts = un, ("un", SING, big, DOG)
    assert determined(*phrases, texts=texts, feature="Number") == (["des dog", "de gros dog"], {})


def test_a_form_that_has_either_value_is_not_replaced():
    phrases = ("un", SING, DOG), ("des", PLUR, DOGS), ("de", PLUR, DOGS), ("de", SING, DOG)
    found = determined(*phrases, texts=phrases[-1:], feature="Number")
    assert found == ([], {"the target's own form has either value": 1})


def test_a_name_must_inflect_to_show_its_gender():
    he, she = ("o", "Gender=Masc"), ("i", "Gender=Fem")
    names = [(*she, f"{name} PROPN Gender=Fem") for name in ("Hilari Hilari", "Elada Elada")]
    more = (*he, "topos topos NOUN Gender=Masc"), (*she, "Eladas Elada PROPN Case=Gen|Gender=Fem")
    found = determined(*names, *more, texts=names, feature="Gender")
    assert found == (["o Elada"], {"the controller may have either value": 1})


def test_an_adjective_must_not_pass_for_a_predicate():
    def phrase(case, rest):
        adjective = f"mal{ENDINGS[case]} mal ADJ Case={case} 2 amod"
        return f"{adjective}; {noun('dom', case, rest)}; vidit videt VERB _ 0 root"

    evidence = [phrase(case, "3 obl") for case in ("Acc", "Ins")] * 10
    evidence.append("stal stat VERB _ 0 root; malom mal ADJ Case=Ins 1 xcomp")
    texts = phrase("Acc", "3 obj"), phrase("Acc", "3 obl")
    found, dropped = mined(*texts, evidence=evidence, phenomena=["amod_Case"])
    assert (len(found), dropped) == (1, {"the other form may be a predicate": 1})


def test_where_subjects_may_be_left_out_a_demonstrative_may_stand_alone():
    silent = [f"purrs purr VERB {IS} 0 root"] * 20 + [f"{THIS} 2 nsubj; {IT_IS} 0 root"]
    texts = f"{THIS} 2 det; {DOG} 0 root", f"in in ADP _ 3 case; {THIS} 3 det; {DOG} 0 root"
    found, dropped = mined(*texts, evidence=DETERMINED + silent, phenomena=["det_Number"])
    assert [record["sentence_bad"] for record in found] == ["in these dog"]
    assert dropped == {"the other form may stand alone": 1}


def test_an_adposition_and_an_article_must_be_attested_apart():
    def text(adposition, article, noun):
        number = SING if noun == DOG else PLUR
        determiner = f"{article} le DET {number}|PronType=Art 3 det"
        return f"{adposition} {adposition} ADP _ 3 case; {determiner}; {noun} 0 root"

    evidence = [text("par", "la", DOG), text("par", "les", DOGS)] * 10
    texts = evidence[0], text("de", "la", DOG)
    found, dropped = mined(*texts, evidence=evidence, phenomena=["det_Number"])
    assert [record["sentence_bad"] for record in found] == ["par les dog"]
    assert dropped == {"two words may have to fuse": 1}


@pytest.mark.parametrize(
    "noun, reason",
    [
        ("ghrian grian NOUN Form=Len", "a mutation would lose its cause"),
        ("an an NOUN _", "both orders read the same"),
    ],
)
def test_a_move_must_change_the_order_and_nothing_else(noun, reason):
    text = "an an DET PronType=Art 2 det; {} 0 root"
    evidence = [text.format("lá lá NOUN _")] * 60
    assert mined(text.format(noun), evidence=evidence, phenomena=["det_Order"]) == ([], {reason: 1})


def test_a_noun_that_mostly_governs_a_plural_is_one_of_quantity():
    def text(noun):
        subject = f"{noun} {noun} NOUN {SING} 4 nsubj"
        return f"{subject}; {DOGS} 1 nmod; {IT_IS} 4 cop; here here ADV _ 0 root"

    more = [f"{noun}s {noun} NOUN {PLUR} 0 root" for noun in ("heap", "key")]
    found, dropped = mined(text("heap"), text("heap"), text("key"), lexicon=FORMS + more)
    assert [(record["controller"], record["attractors"]) for record in found] == [("key", 1)]
    assert dropped == {"a collective subject": 2}


def test_where_subjects_may_be_left_out_a_subject_must_not_pass_for_an_object():
    bites = f"bites bite VERB {IS} 0 root"
    forms = [*FORMS, f"bite bite VERB {ARE} 0 root; {DOG} 1 obj"]
    texts = [f"{DOG} 2 nsubj; {bites}", f"{DOG} 2 nsubj; {bites}; {DOGS} 2 obj"]
    found, dropped = mined(*texts, lexicon=forms)
    assert [record["sentence_bad"] for record in found] == ["dog bite dogs"]
    assert dropped == {"the subject may be read as an object": 1}
    assert len(mined(*texts, lexicon=forms, evidence=EVIDENCE * 5)[0]) == 2


def test_an_adjective_must_not_fit_a_higher_noun():
    noir, noirs = f"noir noir ADJ {SING}", f"noirs noir ADJ {PLUR}"
    evidence = [f"{DOG} 0 root; {noir} 1 amod", f"{DOGS} 0 root; {noirs} 1 amod"] * 10
    texts = [f"{high} 0 root; {DOG} 1 nmod; {noir} 2 amod" for high in (DOG, DOGS)]
    found, dropped = mined(*texts, evidence=evidence, phenomena=["amod_Number"])
    assert [record["sentence_bad"] for record in found] == ["dog dog noirs"]
    assert dropped == {"the other form may agree with another word": 1}


def test_a_new_form_must_suit_the_word_before_it():
    """French "ne" loses its vowel before "est"."""
    elided = f"n' ne ADV _ 2 advmod SpaceAfter=No; est be VERB {IS} 0 root"
    forms = [f"{DOGS} 0 root", f"{DOG} 0 root", f"est be AUX {IS} 0 root", *[elided] * 20]
    forms += [f"est be AUX {IS} 0 root"] * 30
    plain = copula(DOGS, f"sont be AUX {ARE}")
    negated = f"{DOGS} 3 nsubj; ne ne ADV _ 3 advmod; sont be AUX {ARE} 0 root"
    found, dropped = mined(plain, negated, lexicon=forms)
    assert [record["sentence_bad"] for record in found] == ["dogs est here"]
    assert dropped == {"the next sound may ask for another form": 1}


THIS, THESE = f"this this DET {SING}", f"these this DET {PLUR}"
DETERMINED = [*EVIDENCE, *[f"{THIS} 2 det; {DOG} 0 root", f"{THESE} 2 det; {DOGS} 0 root"] * 10]


def test_what_agrees_with_the_controller_changes_with_it_in_the_counterfactual():
    text = f"{THIS} 2 det; {DOG} 3 nsubj; {IT_IS} 0 root; purrs purr VERB {IS} 3 conj"
    found, _ = mined(text, evidence=DETERMINED, phenomena=["nsubj_Number", "det_Number"])
    assert [(r["sentence_bad"], r["sentence_counterfactual"]) for r in found] == [
        ("these dog is purrs", "this dogs are purr"),
        ("this dog are purrs", "these dogs is purr"),
    ]


@pytest.mark.parametrize("determiner", [f"a a DET {SING}", "each each DET _"])
def test_no_counterfactual_where_a_dependent_cannot_change(determiner):
    (record,), _ = mined(f"{determiner} 2 det; {DOG} 3 nsubj; {IT_IS} 0 root")
    assert record["sentence_counterfactual"] == ""


def test_no_counterfactual_where_the_predicate_is_a_noun():
    (record,), _ = mined(f"{DOG} 3 nsubj; {IT_IS} 3 cop; cat cat NOUN {SING} 0 root")
    assert record["sentence_counterfactual"] == ""


def test_personal_pronouns_are_one_paradigm():
    he, they = (f"{w} {w.lower()} PRON {n}|Person=3" for w, n in [("He", SING), ("they", PLUR)])
    found, _ = mined(copula(he, IT_IS), copula(they, THEY_ARE))
    assert [r["sentence_counterfactual"] for r in found] == ["They is here", "he are here"]


def test_distance_and_attractors_can_be_asked_for():
    far = f"{DOG} 3 nsubj; {{}} 1 nmod; {IT_IS} 0 root"
    texts = [copula(DOG, IT_IS), far.format(DOG), far.format(DOGS)]
    found, dropped = mined(*texts, min_distance=2)
    assert ([r["distance"] for r in found], dropped) == ([2, 2], {"a distance under 2": 1})
    found, dropped = mined(*texts, min_attractors=1)
    assert [r["sentence_good"] for r in found] == ["dog dogs is"]
    assert dropped == {"fewer attractors than 1": 2}


def case(name):
    table = pairs(INPUTS / f"{name}.conllu")
    return {phenomenon: own.sentence_bad.tolist() for phenomenon, own in table.groupby("UID")}


def test_no_bad_sentence_lacks_a_contraction():
    (bad,) = case("contraction").values()
    assert "Léa regarde le ville." in bad
    assert not any(" de le " in text for text in bad)


def test_an_article_suits_the_next_sound():
    found = case("article-allomorph")
    assert "Anna guarda le casa." in found["det_Number"]
    assert "Anna guarda il casa." in found["det_Gender"]
    for text in found["det_Number"] + found["det_Gender"]:
        article, noun = text.split()[2:]
        impure = re.match("z|s[^aeiou]", noun)
        assert article not in (("il", "i") if impure else ("lo", "gli"))


def test_a_noun_must_show_its_value():
    found = case("invariable-noun")
    assert len(found["det_Number"]) == 12
    assert not re.search("tapis|souris|prix|colis", " ".join(found["det_Number"]))
    assert "pianiste" not in " ".join(found["det_Gender"])


def test_no_subjunctive_is_called_wrong():
    (bad,) = case("subjunctive-were").values()
    assert len(bad) == 10
    assert not any(" if " in text for text in bad)


@pytest.mark.parametrize("name", ["multi-valued", "layered-features"])
def test_values_that_list_several_and_layered_features(name):
    assert len(case(name)["nsubj_Number"]) == 12


def test_the_subjects_case_tells_which_layer_agrees_with_it():
    def clause(subject, case, absolutive, ergative):
        noun = f"n{subject}{case} n NOUN Case={case}|Number={subject} 2 nsubj"
        layers = f"Number[abs]={absolutive}|Number[erg]={ergative}|VerbForm=Fin"
        return f"{noun}; v{absolutive}{ergative} v VERB {layers} 0 root"

    numbers = list(product(["Sing", "Plur"], repeat=2))
    texts = [clause(a, "Abs", a, e) for a, e in numbers] + [
        clause(e, "Erg", a, e) for a, e in numbers
    ]
    found, _ = mined(texts[1], texts[5], evidence=texts * 5, lexicon=[])
    assert [r["sentence_bad"] for r in found] == ["nSingAbs vPlurPlur", "nPlurErg vSingSing"]


@pytest.mark.parametrize("lemma", ["-", "_", "<unknown>", "UNK", "xyz"])
def test_placeholders_are_no_lemmas(lemma, tmp_path, capsys):
    text = (INPUTS / "placeholder-lemmas.conllu").read_text().replace("\t-\t", f"\t{lemma}\t")
    (tmp_path / "x.conllu").write_text(text)
    udlens("pairs", tmp_path / "x.conllu", "--output", tmp_path / "x.jsonl")
    assert "no real lemma, so give a treebank whose LEMMA" in capsys.readouterr().err
    assert not (tmp_path / "x.jsonl").exists()


def test_the_work_for_a_word_does_not_grow_with_its_lemmas_forms():
    def calls(size):
        verbs = [f"purr{i} purr VERB {IS}|Person[x]={i // 2} 0 root" for i in range(size)]
        texts = [f"{DOG} 2 nsubj; {verb}" for verb in verbs]
        with cProfile.Profile() as profile:
            mined(*texts)
        return pstats.Stats(profile).total_calls

    calls(10)
    assert calls(2000) < 4.4 * calls(500)


def noun(stem, case, rest):
    return f"{stem}{ENDINGS[case]} {stem} NOUN Case={case} {rest}"


def governed(adposition, case, stem="dom", more=""):
    return f"{adposition} {adposition} ADP _ 2 case; {noun(stem, case, '0 root')}{more}"


def test_a_noun_takes_a_case_that_its_adposition_never_has():
    evidence = [governed("v", case, stem) for case in ("Acc", "Loc") * 3 for stem in ("dom", "sad")]
    evidence += [noun(stem, "Ins", "0 root") for stem in ("dom", "sad", "most")]
    texts = [governed("v", "Loc"), governed("pri", "Loc"), governed("v", "Loc", "les")]
    texts.append(governed("v", "Loc", more="; etom etot DET Case=Loc 2 det"))
    found, dropped = mined(*texts, evidence=evidence, phenomena=["case_Case"])
    assert [(r["sentence_bad"], r["controller"], r["value_bad"]) for r in found] == [
        ("v domom", "v", "Ins")  # and not the commoner accusative, which "v" allows
    ]
    reasons = "too few cases of this governor", "no other form attested"
    assert dropped == dict.fromkeys([*reasons, "other words agree with the noun"], 1)


def test_a_verb_takes_a_form_that_its_auxiliary_never_has():
    def clause(stem):
        return f"will will AUX VerbForm=Fin 2 aux; {stem} {stem} VERB VerbForm=Inf 0 root"

    forms = [f"{stem}ing {stem} VERB VerbForm=Ger 0 root" for stem in ("go", "see", "build")]
    forms += ["building building NOUN _ 0 root", *[f"goes go VERB {IS} 0 root"] * 3]
    options = {"evidence": [clause("run")] * 10, "lexicon": forms, "phenomena": ["aux_VerbForm"]}
    found, dropped = mined(clause("go"), clause("build"), **options)
    assert [record["sentence_bad"] for record in found] == ["will going"]
    assert dropped == {"the other form may be read as another word": 1}


def test_a_word_with_a_rigid_order_moves_with_its_subtree():
    phrase = "{} {} ADP _ 2 case; town town NOUN _ 0 root"
    evidence = [phrase.format(word, word) for word in ("in", "over")] * 30
    evidence += ["went go VERB _ 0 root; over over ADP _ 1 compound:prt"] * 3
    texts = [
        "Right right ADV _ 2 advmod; in in ADP _ 3 case; Paris Paris PROPN _ 0 root SpaceAfter=No;"
        ". . PUNCT _ 3 punct",
        "In in ADP _ 2 case; town town NOUN _ 0 root",
        phrase.format("over", "over"),
        "in in ADP _ 2 case; town town NOUN _ 3 obl; dogs dog NOUN _ 0 root",
    ]
    found, dropped = mined(*texts, evidence=evidence * 3, phenomena=["case_Order"])
    assert [(r["sentence_bad"], r["word_good"]) for r in found] == [
        ("Paris right in.", "Right in Paris"),
        ("Town in", "In town"),
    ]
    reasons = (
        "the other form may be read as another word",
        "the word may belong to its new neighbour",
    )
    assert dropped == dict.fromkeys(reasons, 1)


def test_a_move_doubles_no_word():
    phrase = "in in ADP _ 2 case; town town NOUN _ 0 root"
    text = f"{phrase}; in in ADP _ 4 case; May May PROPN _ 2 nmod"
    found, dropped = mined(text, evidence=[phrase] * 60, phenomena=["case_Order"])
    assert [record["sentence_bad"] for record in found] == ["in town May in"]
    assert dropped == {"two words of its class would meet": 1}


def test_words_of_a_script_with_no_spaces_move_too():
    text = "在 在 ADP _ 2 case SpaceAfter=No; 家 家 NOUN _ 0 root"
    (record,), _ = mined(text, evidence=[text] * 30, phenomena=["case_Order"])
    assert (record["sentence_bad"], record["segmented_bad"]) == ("家在", "家 在")


def test_blind_baselines_are_those_of_models_that_never_saw_the_sentence():
    rng = random.Random(0)
    texts = [*{tuple(rng.choices("abcd", k=rng.randint(1, 6))) for _ in range(60)}]
    good = max(text for text in texts if len(text) > 4 and "a" not in text)
    rest = [("<", "<", *text, ">") for text in texts if text != good]

    def chance(history, word):
        seen = [t[i] for t in rest for i in range(2, len(t)) if t[i - len(history) : i] == history]
        if not history:
            return (seen.count(word) - (word not in (*good, ">")) + 0.5) / (len(seen) + 0.5 * 5)
        return (seen.count(word) + 10 * chance(history[1:], word)) / (len(seen) + 10)

    def score(text, length):
        words = ("<", "<", *text, ">")
        return sum(log(chance(words[i - length : i], words[i])) for i in range(2, len(words)))

    assert {*good} < {*"abcd"}
    baselines = Baselines([*texts, good])
    for place, word in product(range(len(good)), "abcd"):
        bad = (*good[:place], word, *good[place + 1 :])
        expected = [score(good, length) - score(bad, length) for length in (0, 2)]
        found = baselines.margins(good, bad)
        assert [found["blind_frequency"], found["blind_ngram"]] == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def treebank(tmp_path):
    made = sentences(*EVIDENCE, *FORMS, DROPPED["conjoined"])
    return write_conllu(tmp_path / "en_x-ud-train.conllu", made)


def test_the_command_writes_what_the_call_gives_and_accounts_for_the_rest(treebank, capsys):
    udlens("pairs", treebank, "--output", treebank.parent / "pairs.jsonl")
    records = [*map(json.loads, (treebank.parent / "pairs.jsonl").read_text().splitlines())]
    assert records == pairs(treebank).to_dict("records")
    assert {record["language"] for record in records} == {"English"}
    said = capsys.readouterr().out
    assert f"nsubj Number: kept {len(records)} of {len(records) + 1}" in said
    assert "1 dropped: conjoined" in said
    assert ".jsonl" in refusal(capsys, "pairs", treebank, "--output", treebank)
    assert "no test sentences" in refusal(capsys, "pairs", treebank, "--split", "test")
    assert "nsubj_Number" in refusal(capsys, "pairs", treebank, "--phenomena", "nsubj_Tense")
    udlens("pairs", treebank, "--min_distance", 9)
    assert "The commonest reason is: a distance under 9" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["x.csv", "x.tsv", "x.jsonl.gz"])
def test_each_format_gives_the_same_pairs(treebank, name):
    def read(name):
        udlens("pairs", treebank, "--output", treebank.parent / name)
        return [replace(p, source="", line=0) for p in read_pairs([treebank.parent / name])]

    assert read(name) == read("x.jsonl") == read(name)


def test_a_file_that_was_cleaned_by_hand_is_not_replaced(treebank, capsys):
    command = ["pairs", treebank, "--output", file := treebank.parent / "x.csv"]
    udlens(*command)
    file.write_bytes(cleaned := b"".join(file.read_bytes().splitlines(keepends=True)[:3]))
    assert "has been edited" in refusal(capsys, *command)
    assert file.read_bytes() == cleaned


def test_a_language_with_no_agreement_gets_a_notice_and_loses_no_file(tmp_path, capsys):
    command = ["pairs", "generated:isolating:sentences=5", "--output", tmp_path / "pairs.jsonl"]
    udlens(*command)
    assert "shows no agreement" in capsys.readouterr().err
    command[-1].write_text("earlier")
    assert "held before" in refusal(capsys, *command)
    assert command[-1].read_text() == "earlier"
    assert list(pairs(command[1])) == list(pairs(INPUTS / "contraction.conllu"))
    udlens("pairs", "generated:isolating:sentences=50")
    written, said = capsys.readouterr()
    assert "case_Order" in written
    assert "shows no agreement" in said


def test_real_treebanks():
    english = pairs(shared("ud-recent/UD_English-ParTUT"))
    verbs = english[english.UID == "nsubj_Number"]
    assert (verbs.sentence_counterfactual != "").sum() >= 231
    assert verbs.attractors.max() > 1
    assert not verbs.controller.isin(["Parliament", "none"]).any()
    french = pairs(shared("ud-recent/UD_French-GSD"), phenomena=["det_Number", "det_Gender"])
    assert len(french) > (3853 + 2891) / 2
    clash = re.compile(r"\b(?:(?:de|à) les? |(?:de|que|le|la|ce|sa) [aeéèiu])", re.IGNORECASE)
    for good, bad in zip(french.sentence_good, french.sentence_bad, strict=True):
        assert len(clash.findall(bad)) <= len(clash.findall(good)), bad
    hungarian = pairs(shared("ud-2.3/UD_Hungarian-Szeged"))
    assert "amod" not in set(hungarian.relation)  # its attributive adjectives do not inflect
