"""A pair's controller and target, from its text and from whichever columns a user has kept."""

import pytest

from udlens.pairs.records import pairs_of
from udlens.text.spacing import written
from udlens.usage.locating import Unfit, locate


def located(good, bad, counterfactual="", **columns):
    record = {"good": good, "bad": bad, "sentence_counterfactual": counterfactual} | columns
    return locate(*pairs_of([(1, record)], "<pairs>", "agreement"))


def shown(found):
    """With the controller in brackets, and the target's two forms in braces."""
    words, bad = found.words(), found.words([found.target])
    assert written(words)[0] == found.text
    controller, target = map(found.place, (found.controller, found.target[:2]))
    words[controller] = f"[{words[controller]}]".replace("[ ", " [")
    words[target] = f"{{{words[target]}|{bad[target].strip()}}}".replace("{ ", " {")
    return "".join(words)


TWICE = "The dog near the dog barks.", "The dog near the dog bark."
CATS = "猫们喜欢熊猫们", "猫们喜爱熊猫们"


@pytest.mark.parametrize(
    "pair, columns, expected",
    [
        (("Keys are here.", "Keys is here."), {"controller": "keys"}, "[Keys] {are|is} here."),
        (("He ate; he is.", "He ate; he are."), {"controller": "he", "controller_start": "8.0"},
         "He ate; [he] {is|are}."),
        ((*TWICE, "The dogs near the dog barks."), {}, "The [dog] near the dog {barks|bark}."),
        ((*TWICE, "The dogs near the dog bark."), {}, "The [dog] near the dog {barks|bark}."),
        ((*TWICE, "These dogs near the dog barks."), {"controller": "dog", "controller_start": 9},
         "The [dog] near the dog {barks|bark}."),
        (("So the he is", "So the he are"), {"controller": "he", "controller_start": 0},
         "So the [he] {is|are}"),
        (("L'homme est-il là ?", "L'homme sont-il là ?"), {"controller": "homme"},
         "L'[homme] {est|sont}-il là ?"),
        (("लड़के जाते हैं", "लड़के जाता हैं"), {"controller": "लड़के"}, "[लड़के] {जाते|जाता} हैं"),
        (("הילד הולך", "הילד הולכים"), {"controller": "ילד", "controller_start": 1},
         "[הילד] {הולך|הולכים}"),
        (("are here", "is here"), {"prefix": "The keys", "controller": "keys"},
         "The [keys] {are|is} here"),
        (("It is.", "It are."), {"prefix": "It rains.", "controller": "It", "controller_start": 0},
         "It rains. [It] {is|are}."),
        (("New York has been", "New York have be"),
         {"controller": "New York", "word_good": "has been", "word_bad": "have be"},
         "[New York] {has been|have be}"),
        (("We run", "We runs"), {"controller": "We", "word_good": "go", "word_bad": "goes"},
         "[We] {run|runs}"),
        (CATS, {"controller": "猫们", "segmented_good": "猫们 喜欢 熊猫们",
                "segmented_bad": "猫们 喜爱 熊猫们"}, "[猫们]{喜欢|喜爱}熊猫们"),
        (("三本书们", "三本书"), {"controller": "三", "word_good": "书们", "word_bad": "书"},
         "[三]本{书们|书}"),
    ],
)  # fmt: skip
def test_the_controller_and_the_target(pair, columns, expected):
    assert shown(located(*pair, **columns)) == expected


@pytest.mark.parametrize(
    "pair, columns, reason",
    [
        (("A b", "A b"), {}, "are the same"),
        (("The dog barks.", "Dog the barks."), {"controller": "dog"}, "words move"),
        (("我的猫", "我猫的"), {"controller": "我"}, "words move"),
        (("Les chat dort", "Le chats dort"), {"controller": "dort"}, "more than one word"),
        (("Dogs are in it", "Dogs are it"), {"controller": "Dogs"}, "the other lacks"),
        (("Dogs have been", "Dogs has be"), {"controller": "Dogs"}, "more than one word"),
        (("Dogs are here now", "Dogs is here then"), {"controller": "Dogs"}, "more than one word"),
        (("他喜欢猫", "她喜欢狗"), {"controller": "喜"}, "more than one word"),
        (TWICE, {}, "both controller and sentence_counterfactual are missing"),
        (TWICE, {"controller": "dog"}, "several times"),
        (TWICE, {"controller": "dog", "controller_start": 5}, "several times"),
        (("So the he is", "So the he are"), {"controller": "he", "controller_start": 4}, "several"),
        ((*TWICE, "The dogs near the dogs barks."), {"controller": "dog"}, "several times"),
        (CATS, {"controller": "猫们"}, "several times"),
        (TWICE, {"controller": "do"}, "not in the sentence"),
        (TWICE, {"controller": "barks"}, "not in the sentence"),
        ((*TWICE, "These dogs near the dog barks."), {}, "not one changed word"),
        ((*TWICE, TWICE[1]), {}, "not one changed word"),
        # The sentences were edited, and the other columns were left as they were.
        (("this cat", "these cat", "this dogs"), {"controller": "dog"}, "not in the sentence"),
        (("He said Al runs", "He said Al run", "He said they runs"),
         {"controller": "he", "controller_start": 8}, "do not point to the controller"),
    ],
)  # fmt: skip
def test_nothing_is_guessed(pair, columns, reason):
    with pytest.raises(Unfit, match=reason):
        located(*pair, **columns)


@pytest.mark.parametrize(
    "pair, expected, counterfactual",
    [
        (("This big dog ran", "These big dog ran", "This big dogs ran"),
         "[This] big {dog|dogs} ran", "These big dog ran"),
        (("This dog ran", "These dog ran", "These dogs ran"),
         "[This] {dog|dogs} ran", "These dog ran"),
        (("le dog noir", "les dog noir", "le dogs noirs"), "[le] {dog|dogs} noir", "les dog noir"),
        (("l'ancien dog", "l'anciens dog", "les ancien dogs"),
         "l'[ancien] {dog|dogs}", "les anciens dog"),
    ],
)  # fmt: skip
def test_a_decoder_gets_the_earlier_word_as_the_controller(pair, expected, counterfactual):
    turned = located(*pair, controller="dog").left_to_right()
    assert shown(turned) == expected
    assert "".join(turned.words(turned.counterfactual)) == counterfactual


@pytest.mark.parametrize(
    "pair, columns, reason",
    [
        (("Is the dog", "Are the dog", "Is the dogs"), {"relation": "nsubj"}, "verb comes before"),
        (("this dog", "these dog"), {}, "no sentence_counterfactual"),
        (("this dog ran", "these dog ran", "this dog runs"), {}, "no other form"),
        (("this dog ran", "these dog ran", "this big dogs ran"), {}, "no other form"),
        (("this dog.", "these dog.", "this dogs, which ran."), {}, "no other form"),
        (("this dog ran", "these dog ran", "this dogs, ran"), {}, "no other form"),
        (("le petit dog", "les petit dog", "le petits dogs"), {}, "a word between"),
    ],
)
def test_a_pair_is_turned_only_where_that_is_sound(pair, columns, reason):
    with pytest.raises(Unfit, match=reason):
        located(*pair, controller="dog", **columns).left_to_right()
