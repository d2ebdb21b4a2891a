"""Which way users' text is written."""

import unicodedata

_RIGHT_TO_LEFT = {"L": False, "R": True, "AL": True}


def letter_direction(character: str) -> bool | None:
    """True for a letter that is written from right to left, and None for what is no letter."""
    return _RIGHT_TO_LEFT.get(unicodedata.bidirectional(character))


def is_right_to_left(text: str) -> bool:
    """Whether most of its letters are, as in a list of Arabic words with a Latin name in it."""
    if text.isascii():
        return False
    letters = [*map(letter_direction, text)]
    return letters.count(True) > letters.count(False)
