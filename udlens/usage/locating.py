"""Where a pair's controller and target stand in its text.

The target is where the bad sentence differs from the good one. The controller is the word that the
pair names, or that its counterfactual changes. Users edit sentences by hand, so a column serves
only where the text bears it out, and a pair that leaves a choice is not located.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from os.path import commonprefix

from udlens.pairs.columns import SEGMENTED
from udlens.pairs.records import Pair
from udlens.text.spacing import SpacedWords, Span, spans_of
from udlens.usage.changes import (
    Change,
    after_changes,
    around_target,
    changes_between,
    is_another_form,
    moved,
    on_words,
    word_spans,
)
from udlens.usage.cutting import after_prefix

_FOLLOWS = "the controller follows its target"


class Unfit(Exception):
    """A pair cannot serve, for the reason that this gives."""


@dataclass(frozen=True)
class Located:
    pair: Pair
    #: The prefix and the good sentence. All spans are of this.
    text: str
    controller: Span
    #: It makes the bad sentence.
    target: Change
    #: They make the counterfactual, which has the good form at the target. It may have none.
    counterfactual: Sequence[Change]
    turned: bool = False
    #: Whether it is its pair's counterfactual.
    mirrored: bool = False

    @property
    def has_controller(self) -> bool:
        """If none is known, the target stands in its place."""
        return self.controller != self.target[:2]

    @property
    def forms(self) -> tuple[str, str, str]:
        """The controller, and the target's good form and its bad one."""
        start, end, bad = self.target
        return self.text[slice(*self.controller)], self.text[start:end], bad

    @property
    def differences(self) -> tuple[str, str]:
        """The two forms, without any words that both end in."""
        good, bad = self.forms[1:]
        end = changes_between(good, bad)[-1].end
        return good[:end], bad[: len(bad) - len(good) + end]

    def mirror(self) -> "Located":
        """The counterfactual, in which the two forms change places."""
        changes = [*self.counterfactual, self.target]
        text, end = after_changes(self.text, changes), moved(self.target.end, changes)
        back = Change(end - len(self.target.text), end, self.forms[1])
        first, last = (moved(place, changes) for place in self.controller)
        for start, stop, new in self.counterfactual:
            # Words that are added right after the controller are part of it: *the dog and I*.
            between = self.text[self.controller[1] : start]
            if self.controller[1] <= start == stop and not between.strip():
                last = moved(start, changes) + len(new)
        controller = on_words(text, (first, last))
        return Located(self.pair, text, controller, back, [], self.turned, mirrored=True)

    @cached_property
    def _ends(self) -> list[int]:
        """Of its words, among which the controller is one and the target is one."""
        whole = self.controller, self.target[:2]
        ends = {end for _, end in (*word_spans(self.text), *whole)}
        return sorted(end for end in ends if not any(first < end < last for first, last in whole))

    def place(self, span: Span) -> int:
        """The number of the word in which a span ends."""
        return bisect_left(self._ends, span[1])

    def words(self, changes: Sequence[Change] = ()) -> SpacedWords:
        """The text after some changes, for an aligner. Its words keep their numbers."""
        text, ends = after_changes(self.text, changes), [moved(end, changes) for end in self._ends]
        words = [text[start:end] for start, end in pairwise([0, *ends[:-1], len(text)])]
        return SpacedWords(words, [False] * len(words))

    def left_to_right(self) -> "Located":
        """With the controller first, as a decoder needs: *this dog* against *this dogs*."""
        (start, end), target = self.controller, self.target
        if end <= target.start:
            return self
        if _is_subject(self.pair):
            raise Unfit("the verb comes before its subject")
        if not self.counterfactual:
            raise Unfit(f"{_FOLLOWS}, with no sentence_counterfactual")
        inside = [own for own in self.counterfactual if start <= own.start <= own.end <= end]
        # A counterfactual that was not edited with its sentence has other words there too.
        if len(inside) != 1 or not is_another_form(self.text, inside[0]):
            raise Unfit(f"{_FOLLOWS}, and the counterfactual has no other form of just that word")
        # That word would decide the noun's form, whatever an edit made of the first one.
        if any(own.touches((target.end, start)) for own in self.counterfactual):
            raise Unfit(f"{_FOLLOWS}, and the counterfactual changes a word between")
        form = self.text[start : inside[0].start] + inside[0].text + self.text[inside[0].end : end]
        earlier = [change for change in self.counterfactual if change.end <= target.start]
        return replace(
            self,
            controller=(target.start, target.end),
            target=Change(start, end, form),
            counterfactual=[*earlier, target],
            turned=True,
        )


def locate(pair: Pair, any_change: bool = False) -> Located:
    """`any_change`: the counterfactual must change something, which may serve as the controller."""
    text = after_prefix(pair, pair.good)
    target = _target(pair, text, after_prefix(pair, pair.bad))
    other = after_prefix(pair, pair.counterfactual) if pair.counterfactual else text
    changes, lines_up = around_target(text, target, other)
    if any_change and not lines_up:
        raise Unfit("the counterfactual has neither form of the target, nor one word in its place")
    if any_change and not changes:
        raise Unfit("the counterfactual changes nothing but the target")
    if any_change and not pair.about.get("controller"):
        earlier = [change for change in changes if change.end <= target.start]
        controller = on_words(text, (earlier[-1] if earlier else changes[0])[:2])
        if target.touches(controller):
            raise Unfit("controller is missing, and the counterfactual only adds to the target")
        return Located(pair, text, controller, target, changes)
    return Located(pair, text, _controller(pair, text, target, changes), target, changes)


def differing(pair: Pair, to_the_end: bool = False) -> Located:
    """Any pair, with no controller. Its target is all from its first difference to its last."""
    text, bad = after_prefix(pair, pair.good), after_prefix(pair, pair.bad)
    if not (changes := changes_between(text, bad)):
        raise Unfit("the two sentences are the same")
    # Whole words, and so a neighbour too where one sentence has a word that the other lacks.
    words = word_spans(text)
    start = max((first for first, _ in words if first <= changes[0].start), default=0)
    later = (last for _, last in words if last >= changes[-1].end and last > start)
    end = len(text) if to_the_end else min(later, default=len(text))
    target = Change(start, end, bad[start : len(bad) - len(text) + end])
    return Located(pair, text, (start, end), target, [])


def _is_subject(pair: Pair) -> bool:
    relation = pair.about.get("relation", pair.phenomenon)
    return relation.startswith("nsubj") or pair.about.get("category") == "subject_verb_agreement"


def _target(pair: Pair, good: str, bad: str) -> Change:
    if not (changes := changes_between(good, bad)):
        raise Unfit("the two sentences are the same")
    start, end = changes[0].start, changes[-1].end
    if pair.about.get("feature") == "Order" or _only_moves(good, bad):
        raise Unfit("words move, and no form changes")
    if named := next(_named_targets(pair, good, bad), None):
        start, end = min(start, named[0]), max(end, named[1])
    form = bad[start : len(bad) - len(good) + end]
    counts = [len(side.split()) for side in (good[start:end], form)]
    if not all(counts):
        raise Unfit("one sentence has a word that the other lacks")
    if not named and (len(changes) > 1 or max(counts) > 1):
        raise Unfit("the sentences differ in more than one word or place")
    return Change(start, end, form)


def _only_moves(good: str, bad: str) -> bool:
    first, second = ([t[i:j].casefold() for i, j in word_spans(t)] for t in (good, bad))
    return first != second and sorted(first) == sorted(second)


def _named_targets(pair: Pair, good: str, bad: str) -> Iterator[Span]:
    """Where a word that the pair's columns give is all that the sentences differ in."""
    about, shared = pair.about, len(commonprefix([good, bad]))
    segmented = zip(*(about.get(key, "").split() for key in SEGMENTED), strict=False)
    for old, new in [(about.get("word_good", ""), about.get("word_bad", "")), *segmented]:
        for start in range(max(0, shared - len(old)), shared + 1) if old != new else ():
            end = start + len(old)
            if good[start:end] == old and good[:start] + new + good[end:] == bad:
                yield start, end


def _controller(pair: Pair, text: str, target: Change, changes: Sequence[Change]) -> Span:
    name = pair.about.get("controller", "")
    if not name:
        if not pair.counterfactual:
            raise Unfit("both controller and sentence_counterfactual are missing")
        if len(changes) != 1 or len(text[changes[0].start : changes[0].end].split()) != 1:
            raise Unfit("controller is missing, and the counterfactual is not one changed word")
        return changes[0].start, changes[0].end
    start = pair.about.get("controller_start")
    stated = None if start is None else len(text) - len(pair.good) + start
    found = [span for span in _occurrences(pair, text, name, stated) if not target.touches(span)]
    changed = [span for span in found if any(own.touches(span) for own in changes)]
    if not found:
        raise Unfit("the word under controller is not in the sentence, apart from the target")
    if len(found) > 1 and len(changed) != 1:
        raise Unfit("the controller occurs several times, and no controller_start says which")
    # The controller has been rewritten, and what is found is another use of the same word.
    if changes and not changed and stated not in (None, found[0][0]):
        raise Unfit("controller_start and the counterfactual do not point to the controller")
    return (changed or found)[0]


def _occurrences(pair: Pair, text: str, name: str, start: int | None) -> list[Span]:
    """The places that a word may have. `start` settles it, if a whole word is there."""
    offset = len(text) - len(pair.good)
    edges = {edge for span in word_spans(text) for edge in span}
    if known := spans_of(pair.about.get(SEGMENTED[0], "").split(), pair.good):
        edges = {edge for edge in edges if edge < offset}
        edges |= {offset + edge for span in known for edge in span}
    matches = re.finditer(re.escape(name), text, re.IGNORECASE)
    whole = [match.span() for match in matches if edges.issuperset(match.span())]
    if start is None or not text.startswith(name, start):
        return whole
    # Part of a word may be a noun with a clitic, or else an accident of an edited sentence.
    stated = start, start + len(name)
    return [stated] if stated in whole else [stated, *whole]
