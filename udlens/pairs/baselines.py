"""What can be had with no grammar: the margins of word frequency, and of a trigram model.

Both learn from all of the treebank but the sentence that they judge, and its copies. A bad form
was chosen for being attested, so it loses one use too. Otherwise they would be worse than chance.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from udlens._util.tables import Row

_ORDER = 3
#: How many cases the shorter history is worth, beside those of a longer one (a Dirichlet prior).
_PRIOR = 10.0
#: What every word is given beside its own count.
_UNSEEN = 0.5
#: No word has a tab or a line break.
_START, _END = "\t", "\n"

Gram = tuple[str, ...]


def _padded(forms: Iterable[str]) -> Gram:
    return (*[_START] * (_ORDER - 1), *map(str.casefold, forms), _END)


@lru_cache(1)
def _counts(words: Gram) -> tuple[Counter[Gram], Counter[Gram]]:
    """Of a sentence's n-grams, and of their histories."""
    ends = range(_ORDER, len(words) + 1)
    grams = [words[end - length : end] for end in ends for length in range(1, _ORDER + 1)]
    return Counter(grams), Counter(gram[:-1] for gram in grams)


class Baselines:
    def __init__(self, sentences: Iterable[Sequence[str]]) -> None:
        self._grams, self._histories = Counter[Gram](), Counter[Gram]()
        for grams, histories in map(_counts, dict.fromkeys(map(_padded, sentences))):
            self._grams.update(grams)
            self._histories.update(histories)
        self._words = sum(len(gram) == 1 for gram in self._grams)

    def margins(self, sentence: Sequence[str], other: Sequence[str]) -> Row:
        """In nats, for one of the sentences against another of as many words."""
        good, bad = _padded(sentence), _padded(other)
        every = range(_ORDER, len(good) + 1)
        ends = [end for end in every if good[end - _ORDER : end] != bad[end - _ORDER : end]]

        def margin(order: int) -> float:
            scores = [
                math.fsum(math.log(self._chance(words[end - order : end], good)) for end in ends)
                for words in (good, bad)
            ]
            return round(scores[0] - scores[1], 4) + 0.0

        return {"blind_frequency": margin(1), "blind_ngram": margin(_ORDER)}

    def _chance(self, gram: Gram, left_out: Gram) -> float:
        """That of its last word after the others."""
        grams, histories = _counts(left_out)
        count = self._grams[gram] - grams[gram]
        cases = self._histories[gram[:-1]] - histories[gram[:-1]]
        if len(gram) == 1:
            count = count if grams[gram] else max(0, count - 1)
            return (count + _UNSEEN) / (cases + _UNSEEN * self._words)
        return (count + _PRIOR * self._chance(gram[1:], left_out)) / (cases + _PRIOR)
