"""What a tagger and a parser share: taking sentences in any form, and giving them back."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, overload

import conllu
from conllu.parser import parse_dict_value

from udlens._util.batching import CHUNK_WORDS, chunks
from udlens._util.errors import UdlensError
from udlens.treebank.sentence import COLUMNS, FEATS, HEAD, MISC, Sentence
from udlens.treebank.token_lists import as_sentence, words_of

#: One sentence.
Words = Sequence[str] | conllu.TokenList
#: How `conllu` holds the cells that are not plain text.
_PARSERS: dict[int, Callable[[str], Any]] = {HEAD: int, FEATS: parse_dict_value}


class Model(ABC):
    """What a `Tagger` and a `Parser` share: annotating sentences."""

    task: ClassVar[str]
    #: The columns that this model fills in.
    columns: tuple[int, ...]
    named_columns: tuple[str, ...] = ()
    confidence_keys: tuple[str, ...]

    @abstractmethod
    def _annotate(self, sentences: Sequence[Sentence], confidences: bool) -> list[Sentence]: ...

    def with_rate(self, rate: float | None) -> Self:
        """This model at so many nats a word, which only a curve model can be."""
        if rate is not None:
            raise UdlensError(f"a {self.task} has no rate; give one to a vib-curve model only")
        return self

    def stream(
        self, sentences: Iterable[Sentence], confidences: bool = False, rate: float | None = None
    ) -> Iterator[Sentence]:
        """Annotate what `udlens.treebank.read` yields, in bounded memory, keeping all else."""
        model = self.with_rate(rate)
        for chunk in chunks(sentences, CHUNK_WORDS):
            yield from model._annotate(chunk, confidences)

    @overload
    def annotate(  # type: ignore[overload-overlap]
        self, sentences: Words, confidences: bool = False, rate: float | None = None
    ) -> conllu.TokenList: ...

    @overload
    def annotate(
        self, sentences: Iterable[Words], confidences: bool = False, rate: float | None = None
    ) -> list[conllu.TokenList]: ...

    def annotate(self, sentences: Any, confidences: bool = False, rate: float | None = None) -> Any:
        """Annotate one sentence or many. Each is a list of words or a TokenList, left unchanged.

        With `confidences`, each word's `misc` gets the probability of what was predicted.
        `rate` is in nats a word, for a curve model.
        """
        if isinstance(sentences, str):
            raise UdlensError("give a list of words, not one string; udlens does not tokenise")
        given: Any = sentences if isinstance(sentences, conllu.TokenList) else list(sentences)
        if isinstance(sentences, conllu.TokenList) or (given and isinstance(given[0], str)):
            return self.annotate([given], confidences, rate)[0]
        inputs = (as_sentence(words, i) for i, words in enumerate(given, 1))
        pairs = zip(given, self.stream(inputs, confidences, rate), strict=True)
        return [self._token_list(words, sentence, confidences) for words, sentence in pairs]

    def _token_list(self, given: Words, sentence: Sentence, confidences: bool) -> conllu.TokenList:
        if isinstance(given, conllu.TokenList):
            result = copy.deepcopy(given)
        else:
            blank = dict.fromkeys(name.lower() for name in COLUMNS)
            tokens = [conllu.Token(blank, id=i, form=form) for i, form in enumerate(given, 1)]
            result = conllu.TokenList(tokens)
        words = words_of(result)
        for column in (c for c in self.columns if c != MISC):
            for token, cell in zip(words, sentence.column(column), strict=True):
                token[COLUMNS[column].lower()] = _PARSERS.get(column, str)(cell)
        for name in self.named_columns:
            for token, cell in zip(words, sentence.named(name), strict=True):
                token[name.lower()] = cell
        if confidences or MISC in self.columns:
            before = as_sentence(given).column(MISC)
            for token, old, new in zip(words, before, sentence.column(MISC), strict=True):
                token["misc"] = _updated(token.get("misc") or {}, old, new) or None
        return result


def _updated(misc: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    """Change only what the model changed, since `conllu` does not give every value back."""
    before, after = parse_dict_value(old) or {}, parse_dict_value(new) or {}
    kept = {key: value for key, value in misc.items() if key in after or key not in before}
    return kept | {key: value for key, value in after.items() if before.get(key) != value}


def with_probabilities(
    sentence: Sentence, keys: Sequence[str], probabilities: Iterable[Sequence[float]]
) -> Sentence:
    for key, values in zip(keys, probabilities, strict=True):
        sentence = sentence.with_misc(key, (f"{value:.4f}" for value in values))
    return sentence
