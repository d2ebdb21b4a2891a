"""A text's language, and the code by which a translation model's tokenizer marks it."""

import logging
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from udlens._util.errors import UdlensError
from udlens.text.special_tokens import special_pieces

log = logging.getLogger(__name__)

_UD_FILE = re.compile(r"([a-z]{2,3})(?:_[a-z0-9]+)?-ud-")
_UD_FOLDER = re.compile(r"UD_([A-Za-z_]+)-")
#: As in NLLB (hun_Latn) and in mBART (ta_IN).
_CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}")


@lru_cache
def language_of_file(path: str) -> str | None:
    """`hu` for hu_szeged-ud-dev.conllu, or else `Hungarian` in a folder UD_Hungarian-Szeged."""
    file = PurePath(path)
    matches = [_UD_FILE.match(file.name), *map(_UD_FOLDER.match, reversed(file.parts))]
    return next((match[1].replace("_", " ") for match in matches if match), None)


def language_codes(tokenizer: Any) -> list[str]:
    """The codes of a tokenizer that marks each text with its language, as NLLB's and mBART's do."""
    if not hasattr(tokenizer, "src_lang"):
        return []
    listed = getattr(tokenizer, "lang_code_to_id", None)
    return list(listed or filter(_CODE.fullmatch, tokenizer.get_added_vocab()))


def pieces_around(tokenizer: Any, code: str) -> tuple[list[int], list[int]]:
    """The special pieces before and after a text in the language of that code."""
    default, tokenizer.src_lang = tokenizer.src_lang, code
    pieces = special_pieces(tokenizer)
    tokenizer.src_lang = default
    return pieces


def choose_code(codes: list[str], asked: str | None, named: str | None, example: str) -> str:
    """The code for the language that the user `asked` for, or else that the text's file `named`."""
    own = _code_of(named, codes) if named else None
    if not (language := asked or named):
        raise UdlensError(
            "the model marks each text with its language, and the name of this one's file gives "
            "none; give --data.language (in Python, an option of open_source), or name the file "
            "as UD does, such as hu_mine-ud-test.conllu for Hungarian"
        )
    if not (code := _code_of(language, codes)):
        raise UdlensError(
            f"the model marks each text with its language, and has no code for {language!r}; "
            f"choose another model, or give the nearest of its codes, such as {example}, with "
            "--data.language (in Python, an option of open_source)"
        )
    if own not in (None, code):
        log.warning("The text is read as %s, as asked, though its file's name says %s.", code, own)
    else:
        log.info("The text is read as %s", code)
    return code


def is_another(named: str, usual: str, codes: list[str]) -> bool:
    """Whether the model has a code for `named`, and it is not of the language `usual`."""
    own, other = ((_code_of(name, codes) or "").partition("_")[0] for name in (named, usual))
    return own not in ("", other)


def _code_of(language: str, codes: list[str]) -> str | None:
    """From one of the codes themselves, an ISO 639 code, or an English name."""
    import langcodes

    if language in codes:
        return language
    # mBART's regions are made up, and say nothing.
    tags = {re.sub("_[A-Z]{2}$", "", code): code for code in codes}
    with suppress(LookupError, ValueError):
        wanted = language if langcodes.tag_is_valid(language) else langcodes.find(language)
        # A distance of up to 9 is a variety of the language, and anything further is another one.
        return tags.get(langcodes.closest_match(wanted, [*tags], max_distance=9)[0])
    return None
