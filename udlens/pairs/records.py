"""Records as pairs, by one set of rules for a file's lines, a DataFrame's rows and mined pairs."""

import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from udlens._util.errors import FormatError, UdlensError
from udlens.storage.runs import AT_LAYER

log = logging.getLogger(__name__)

#: The two sentences with a space between any two words, for a script that has none.
SEGMENTED = ("segmented_good", "segmented_bad")
SENTENCES = ("sentence_good", "sentence_bad")
_TEXTS = (
    "prefix",
    "sentence_counterfactual",
    "sent_id",
    "split",
    "treebank",
    "relation",
    "feature",
)
_WORDS = ("controller", "word_good", "word_bad", *SEGMENTED)
_COUNTS = ("distance", "attractors", "controller_start")
_NUMBERS = ("blind_frequency", "blind_ngram")
#: For each thing that is read, the names that its key or column may have, the preferred first.
NAMES = {name: (name,) for name in (*_TEXTS, *_WORDS, *_COUNTS, *_NUMBERS)} | {
    "sentence_good": ("sentence_good", "sen", "good", "good_sentence", "grammatical"),
    "sentence_bad": ("sentence_bad", "wrong_sen", "bad", "bad_sentence", "ungrammatical"),
    "language": ("language", "lang"),
    "phenomenon": ("phenomenon", "uid"),
    "pair_id": ("pair_id", "pairid", "id", "item"),
    "category": ("category", "linguistics_term"),
    "value_good": ("value_good", "grammatical_feature"),
    "value_bad": ("value_bad", "ungrammatical_feature"),
    "distance": ("distance", "dependency_length"),
    # MultiBLiMP's `attractors` is a list, which has the nouns of either value.
    "attractors": ("num_incongruent_attractors", "attractors"),
}
#: The columns that a study adds to a pair's row.
_RESULT = re.compile(rf"(margin|right|judged|(logprob|pieces)_(good|bad))({AT_LAYER}\d+)?")
EXPECTED = "sentence_good and sentence_bad (or good and bad, or sen and wrong_sen)"

#: A record of a file, with the line that it starts on.
Numbered = tuple[int, Mapping[str, Any]]


@dataclass(frozen=True)
class Pair:
    good: str
    bad: str
    phenomenon: str
    #: Every other column. One that is called like a result has `given_` before its name.
    about: Mapping[str, Any]
    #: Where it stands, for messages.
    source: str
    line: int
    #: These three are empty if it has none.
    language: str = ""
    #: What a model reads before either sentence, and is not scored on.
    prefix: str = ""
    #: The good sentence with its controller changed, so that the bad form would be right.
    counterfactual: str = ""


def pairs_of(records: Iterable[Numbered], source: str, name: str) -> list[Pair]:
    """`name` is the phenomenon of a record that gives none."""
    rows: dict[int, dict[str, Any]] = {}
    for line, record in records:
        names = _names_of(tuple(record))
        row = {names[key]: text for key, cell in record.items() if (text := text_of(cell))}
        if not all(key in row for key in SENTENCES):
            raise FormatError(source, line, f"a pair needs two texts, as {EXPECTED}")
        if re.search("[\ud800-\udfff]", "".join([*row, *row.values()])):
            raise FormatError(source, line, "a text has half of a UTF-16 character; remove that")
        rows[line] = row
    if not rows:
        raise UdlensError(f"{source} has no pairs; give some, as {EXPECTED}")
    _read_numbers(rows, source)
    return [_pair(row, name, source, line) for line, row in rows.items()]


def _pair(row: dict[str, Any], name: str, source: str, line: int) -> Pair:
    good, bad = map(row.pop, SENTENCES)
    phenomenon, language = row.pop("phenomenon", name), language_name(row.pop("language", ""))
    prefix, counterfactual = row.pop("prefix", ""), row.pop("sentence_counterfactual", "")
    return Pair(good, bad, phenomenon, row, source, line, language, prefix, counterfactual)


def plain(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def set_aside(name: str, taken: Iterable[str]) -> str:
    """What a user's column is called if udlens needs its name."""
    return set_aside(aside, taken) if (aside := f"given_{name}") in taken else aside


@lru_cache(16)
def _names_of(keys: tuple[str, ...]) -> dict[str, str]:
    """The name under which each of a record's keys is kept."""
    given = {plain(key): key for key in keys}
    if "wrong_sen" in given:
        given.pop("prefix", None)  # MultiBLiMP's is the start of the sentence itself
    found = {name: [given[key] for key in known if key in given] for name, known in NAMES.items()}
    names = {candidates[0]: name for name, candidates in found.items() if candidates}
    for key in (key for key in keys if key not in names):
        name = str(key).strip()
        clashes = plain(name) in NAMES or _RESULT.fullmatch(name)
        names[key] = set_aside(name, [*keys, *names.values()]) if clashes else name
    return names


def text_of(cell: Any) -> str:
    """A cell as a table would show it. That is nothing if it is empty, in a file or in pandas."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if (text := str(cell)) in ("None", "nan", "<NA>", "NaT") else text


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


def _read_numbers(rows: Mapping[int, dict[str, Any]], source: str) -> None:
    """A column becomes numbers if all of it does. Named distances are a column of the user's."""
    columns = dict.fromkeys(key for row in rows.values() for key in row)
    for name in (key for key in columns if key not in NAMES or key in (*_COUNTS, *_NUMBERS)):
        read = _count if name in _COUNTS else _number if name in _NUMBERS else _exact_value
        cells = {line: row[name] for line, row in rows.items() if name in row}
        values = {t: read(t) for t in {*cells.values()} if t.lower() not in ("na", "n/a", "nan")}
        unread = next((line for line, text in cells.items() if values.get(text, 0) is None), None)
        if unread is None and (values or name in NAMES):
            for line, text in cells.items():
                if text in values:
                    rows[line][name] = values[text]
                else:
                    del rows[line][name]
        elif unread is not None and name in NAMES:
            aside = set_aside(name, columns)
            notice = "%s, line %d: %s is %r, so that column is kept as text, under %s."
            log.warning(notice, source, unread, name, cells[unread][:40], aside)
            for line in cells:
                rows[line][aside] = rows[line].pop(name)


@cache
def language_name(text: str) -> str:
    """French for fr, fra, french and français. What is no language's code or name is kept."""
    if not text:
        return text
    import langcodes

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


def is_header(cells: Sequence[str]) -> bool:
    names = {*map(plain, cells)}
    return all(names & {*NAMES[key]} for key in SENTENCES)
