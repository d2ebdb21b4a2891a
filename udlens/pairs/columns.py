"""What the columns of a table of pairs are called, and what their cells hold."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from udlens.storage.runs import AT_LAYER

SENTENCES = ("sentence_good", "sentence_bad")
#: The two sentences with a space between any two words, for a script that has none.
SEGMENTED = ("segmented_good", "segmented_bad")
_MINED = ("sent_id", "split", "treebank", "relation", "feature", "controller")
_TEXTS = ("phenomenon", "prefix", "sentence_counterfactual", "word_good", "word_bad", *SEGMENTED)
COUNTS = ("distance", "attractors", "controller_start")
NUMBERS = ("blind_frequency", "blind_ngram")
#: For each thing that is read, the names that its key or column may have, the preferred first.
NAMES = {name: (name,) for name in (*_MINED, *_TEXTS, *COUNTS, *NUMBERS)} | {
    "sentence_good": ("sentence_good", "sen", "good", "good_sentence", "grammatical"),
    "sentence_bad": ("sentence_bad", "wrong_sen", "bad", "bad_sentence", "ungrammatical"),
    "language": ("language", "lang"),
    "pair_id": ("pair_id", "pairid", "id", "item"),
    "category": ("category", "linguistics_term"),
    "value_good": ("value_good", "grammatical_feature"),
    "value_bad": ("value_bad", "ungrammatical_feature"),
    "distance": ("distance", "dependency_length"),
    # MultiBLiMP's `attractors` is a list, which has the nouns of either value.
    "attractors": ("num_incongruent_attractors", "attractors"),
}
KNOWN = {key for keys in NAMES.values() for key in keys}
#: Only with all three is a table RuBLiMP's, since a corpus of translations has the first two.
_RUBLIMP = {"source_sentence": "sentence_good", "target_sentence": "sentence_bad", "pid": "uid"}
#: The columns that a study adds to a pair's row.
_RESULT = re.compile(rf"(margin|right|judged|(logprob|pieces)_(good|bad))({AT_LAYER}\d+)?")
EXPECTED = "sentence_good and sentence_bad (or good and bad, or sen and wrong_sen)"


def plain(key: object) -> str:
    """A name without its case and spacing. A long text is no name."""
    text = str(key).strip()
    return "_".join(text.lower().replace("-", " ").split()) if len(text) < 100 else text


def is_header(cells: Iterable[Any]) -> bool:
    given = {*map(plain, cells)}
    return given >= {*_RUBLIMP} or all(given & {*NAMES[name]} for name in SENTENCES)


def is_results(names: Iterable[str]) -> bool:
    """Whether they are those of a run's own table, whose groups are taken as they stand."""
    return len({*names} & {"given_margin", "given_right", "given_judged", "edited_word"}) > 1


@lru_cache(16)
def names_of(keys: tuple[str, ...]) -> dict[str, str]:
    """The name under which each of a record's keys is kept."""
    given = {plain(key): key for key in keys}
    if given.keys() >= {*_RUBLIMP}:
        given = {_RUBLIMP.get(name, name): key for name, key in given.items()}
    if "swap_head" in given:
        given.pop("prefix", None)  # MultiBLiMP's is the start of the sentence itself
    found = {name: [given[key] for key in known if key in given] for name, known in NAMES.items()}
    names = {candidates[0]: name for name, candidates in found.items() if candidates}
    if "uid" in given:
        names[given["uid"]] = "UID"
    for key in (key for key in keys if key not in names):
        name = str(key).strip()
        clashes = plain(name) in NAMES or _RESULT.fullmatch(name) or name in names.values()
        names[key] = set_aside(name, [*keys, *names.values()]) if clashes else name
    return names


def set_aside(name: str, taken: Iterable[str]) -> str:
    """What a user's column is called if udlens needs its name."""
    return set_aside(other, taken) if (other := f"given_{name}") in taken else other


def text_of(cell: Any) -> str:
    """A cell as a table would show it. That is nothing if it is empty, in a file or in pandas."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    text = str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text


def number_of(name: str, text: str) -> Any:
    """What a cell of that column stands for, or None if it is no number or truth value.

    A user's number must be written as Python would, which 007 and 1.10 are not.
    """
    if name in COUNTS:  # MultiBLiMP's distance is below 0 where the verb comes first
        whole = re.fullmatch(r"[-+−]?([0-9]{1,6})(?:[.,]0{1,2})?", text)
        return int(whole[1]) if whole else None
    for kind in (int, float):
        with suppress(ValueError):
            value = kind(text.replace(",", ".").replace("−", "-"))
            if (name in NUMBERS or str(value) == text) and abs(value) < 2**53:
                return float(value) if name in NUMBERS else value
    return {"true": True, "false": False}.get(text.lower())


@cache
def language_name(text: str) -> str:
    """French for fr, fra, french and français. What is no language's code or name is kept."""
    if text.lower() in ("", "sh", "hbs"):  # langcodes takes these codes for Serbian
        return text and "Serbo-Croatian"
    import langcodes

    spaced = text.replace("_", " ")
    # Mon is a name, and mon is the code of Mongolian.
    if re.fullmatch("[a-z]{2,3}|[A-Z]{2}", text) and langcodes.tag_is_valid(text):
        named = langcodes.Language.get(text).display_name()
        return text if named.startswith("Unknown") else named
    with suppress(LookupError):
        found = langcodes.find(spaced)  # also by the first words alone, as of "French learners"
        if spaced.casefold() in (found.display_name().casefold(), found.autonym().casefold()):
            return found.display_name()
    return text
