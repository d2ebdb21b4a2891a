"""What the columns of a table of pairs are called, and what their cells hold."""

import json
import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from udlens._util.tables import Row
from udlens.storage.runs import AT_LAYER

log = logging.getLogger(__name__)

SENTENCES = ("sentence_good", "sentence_bad")
#: The two sentences with a space between any two words, for a script that has none.
SEGMENTED = ("segmented_good", "segmented_bad")
_MINED = ("sent_id", "split", "treebank", "relation", "feature", "controller")
_TEXTS = ("phenomenon", "prefix", "sentence_counterfactual", "word_good", "word_bad", *SEGMENTED)
_COUNTS = ("distance", "attractors", "controller_start")
_NUMBERS = ("blind_frequency", "blind_ngram")
#: For each thing that is read, the names that its key or column may have, the preferred first.
NAMES = {name: (name,) for name in (*_MINED, *_TEXTS, *_COUNTS, *_NUMBERS)} | {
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
#: Only with all three is a table RuBLiMP's, since a corpus of translations has the first two.
RUBLIMP = {"source_sentence": "sentence_good", "target_sentence": "sentence_bad", "pid": "uid"}
#: The columns that a study adds to a pair's row.
_RESULT = re.compile(rf"(margin|right|judged|(logprob|pieces)_(good|bad))({AT_LAYER}\d+)?")
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—")
EXPECTED = "sentence_good and sentence_bad (or good and bad, or sen and wrong_sen)"

#: A table's rows by their lines, each with the cells that are not empty.
Lines = Mapping[int, Row]


def plain(key: object) -> str:
    """A name without its case and spacing. A long text is no name."""
    text = str(key).strip()
    return "_".join(text.lower().replace("-", " ").split()) if len(text) < 100 else text


def is_header(cells: Sequence[Any]) -> bool:
    given = {*map(plain, cells)}
    return given >= {*RUBLIMP} or all(given & {*NAMES[name]} for name in SENTENCES)


@lru_cache(16)
def names_of(keys: tuple[str, ...]) -> dict[str, str]:
    """The name under which each of a record's keys is kept."""
    given = {plain(key): key for key in keys}
    if given.keys() >= {*RUBLIMP}:
        given = {RUBLIMP.get(name, name): key for name, key in given.items()}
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


def columns_in(rows: Lines) -> list[str]:
    return list(dict.fromkeys(name for row in rows.values() for name in row))


def move_aside(rows: Lines, name: str) -> str:
    other = set_aside(name, columns_in(rows))
    for row in (row for row in rows.values() if name in row):
        row[other] = row.pop(name)
    return other


def text_of(cell: Any) -> str:
    """A cell as a table would show it. That is nothing if it is empty, in a file or in pandas."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    text = str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text


def read_numbers(rows: Lines, source: str) -> None:
    """A column becomes numbers if all of it does. Named distances are a column of the user's."""
    for name in (key for key in columns_in(rows) if key not in NAMES or key in _COUNTS + _NUMBERS):
        read = _count if name in _COUNTS else _number if name in _NUMBERS else _exact_value
        cells = {line: row[name] for line, row in rows.items() if name in row}
        values = {text: read(text) for text in {*cells.values()} if text.lower() not in _MISSING}
        unread = [line for line, text in cells.items() if values.get(text, 0) is None]
        if unread and name in NAMES:
            notice = "%s, line %d: %s is %r, so that column is kept as text, under %s."
            first, other = unread[0], move_aside(rows, name)
            log.warning(notice, source, first, name, cells[first][:40], other)
        elif not unread and (values or name in NAMES):
            for line, text in cells.items():
                if text in values:
                    rows[line][name] = values[text]
                else:
                    del rows[line][name]


def _count(text: str) -> int | None:
    """MultiBLiMP's distance is below 0 where the verb comes first."""
    whole = re.fullmatch(r"[-+−]?([0-9]{1,6})(?:[.,]0{1,2})?", text)
    return int(whole[1]) if whole else None


def _number(text: str) -> float | None:
    number = re.fullmatch(r"-?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?", text.replace("−", "-"))
    return float(number[0].replace(",", ".")) if number else None


def _exact_value(text: str) -> Any:
    """The number or truth value that is written exactly so, as 007 and 1.10 are not."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(value := kind(text)) == text and abs(value) < 2**53:
                return value
    return {"true": True, "false": False}.get(text.lower())


@cache
def language_name(text: str) -> str:
    """French for fr, fra, french and français. What is no language's code or name is kept."""
    if not text:
        return text
    if text.lower() in ("sh", "hbs"):  # which langcodes takes for Serbian
        return "Serbo-Croatian"
    import langcodes

    text = unicodedata.normalize("NFKC", text).rstrip(".") or text
    spaced, named = text.replace("_", " "), None
    with suppress(LookupError):
        # This also finds a language by the first words alone, as of "French learners".
        found = langcodes.find(spaced)
        if spaced.casefold() in (found.display_name().casefold(), found.autonym().casefold()):
            named = found.display_name()
    # Mon is a name, and mon is the code of Mongolian.
    if langcodes.tag_is_valid(text) and not (named == text and len(text) > 2):
        named = langcodes.Language.get(text).display_name()
    return named if named and not named.startswith("Unknown") else text
