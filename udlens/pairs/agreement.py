"""Agreement: the target takes another form of its lemma, which differs in one feature."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from udlens._util.tables import grouped
from udlens.pairs import changes
from udlens.pairs.changes import Change, Phenomenon, Rules, best_of, first_reason
from udlens.pairs.counterfactuals import Counterfactuals
from udlens.pairs.evidence import Evidence, likely_share
from udlens.pairs.exceptions import UNCHANGING
from udlens.pairs.lexicon import Form, Lexicon
from udlens.pairs.links import RELATIONS, Link, links_in, with_layers
from udlens.pairs.neighbours import Neighbours, as_form
from udlens.pairs.readings import Readings
from udlens.pairs.words import FEATURES, NOUNS, Tree, compatible, overlap

#: A form has a second use, and not just a slip of annotation, if that is this share of its uses.
_SECOND_USE = 0.1
#: A value is right in a context if it has this share of the cases, which slips seldom reach.
_OPTIONAL = 0.2


class Agreement(Rules):
    def __init__(self, trees: Sequence[Tree], lexicon: Lexicon, neighbours: Neighbours) -> None:
        super().__init__(lexicon, neighbours)
        links = with_layers(link for tree in trees for link in links_in(tree))
        self._links = grouped(links, lambda link: link.tree)
        self._readings = Readings(trees, lexicon)
        self._counterfactuals = Counterfactuals(trees, lexicon, neighbours)
        found = {key: Counter[tuple[str, str]]() for key in product(RELATIONS, FEATURES)}
        in_order = defaultdict[tuple[str, str, bool], Counter[tuple[str, str]]](Counter)
        #: By phenomenon, controller's value and context, how often the target has each value.
        self._in_context = defaultdict[tuple[object, ...], Counter[str]](Counter)
        for link in (link for link in links if not link.doubt):
            contexts = link.contexts()
            for feature in FEATURES:
                if values := link.values(feature):
                    found[link.relation, feature][values] += 1
                    in_order[link.relation, feature, link.is_backward][values] += 1
                    for context in contexts:
                        self._in_context[link.relation, feature, values[0], context][values[1]] += 1
        self.evidence = {key: Evidence(counts) for key, counts in found.items() if counts}
        self._in_order = {key: Evidence(counts) for key, counts in in_order.items()}

    def changes(self, tree: Tree, flaw: str) -> Iterator[tuple[Phenomenon, Change | str]]:
        for link in self._links.get(tree, ()):
            used = set[str]()
            for feature in FEATURES:
                if link.values(feature) and (link.relation, feature) in self.evidence:
                    reason = flaw or self._objection(link, feature)
                    found = reason or self._change(link, feature, used)
                    if isinstance(found, Change):
                        used.add(found.words[link.target.place].form)
                    yield (link.relation, feature), found

    def _objection(self, link: Link, feature: str) -> str:
        if link.doubt:
            return link.doubt
        anywhere = self.evidence[link.relation, feature]
        here = self._in_order[link.relation, feature, link.is_backward]
        return first_reason({
            "no better than chance": not (anywhere.beats_chance or here.beats_chance),
            "the two disagree": not compatible(link.target.features, link.wanted),
            "the target is likely misspelt or mislabelled": self.lexicon.is_slip(link.target),
            "optional for this value and order": link.given[feature] in here.optional_values,
            changes.IRREGULAR: link.controller.irregular or link.target.irregular,
            changes.JOINED: link.target.bound,
            changes.NO_LEMMA: not self.lexicon.has_lemma(link.target),
        })  # fmt: skip

    def _change(self, link: Link, feature: str, used: set[str]) -> Change | str:
        forms = self.lexicon.other_forms(link.target, feature + link.layer, link.wanted)
        found = best_of(self._with(link, feature, form, used) for form in forms)
        if isinstance(found, str):
            return found
        return replace(found, counterfactual=self._counterfactuals.of(link, feature, found))

    def _with(self, link: Link, feature: str, form: Form, used: set[str]) -> Change | str:
        tree, target, value = link.tree, link.target, form.features[feature + link.layer]
        words = {target.place: as_form(target, form)}
        reason = (
            self._fault_of_form(link, feature, form)
            or self._readings.objection(link, feature, form)
            or self._is_optional(link, feature, value)
            or self.neighbours.clash(tree, words)
        )
        if reason or form.text in used:
            return reason or "same pair as for another feature"
        unmarked = "3" if feature == "Person" else ""
        nouns = [word for word in tree.between(link.controller, target) if word.upos in NOUNS]
        lures = sum(overlap(noun.features.get(feature, unmarked), value) for noun in nouns)
        return Change(link.controller, target, words, link.given[feature], value, lures)

    def _fault_of_form(self, link: Link, feature: str, form: Form) -> str:
        target, wanted, lexicon = link.target, link.wanted, self.lexicon
        name = feature + link.layer
        same = form.text.casefold() == target.form.casefold()
        if same or lexicon.attests(target, form.text, name, wanted):
            return changes.ALSO_FITS
        # French "de" is for either number, so "des" in its place is wrong for another reason.
        if lexicon.attests(target, target.form, name, {**wanted, name: form.features[name]}):
            return "the target's own form has either value"
        # English "puts" becomes "put", which is right in the past.
        tense, given = target.features.get("Tense"), link.given
        analyses = lexicon.analyses(target, form.text)
        other_tense = sum(
            uses
            for features, uses in analyses
            if features.get("VerbForm") == "Fin"
            and features.get("Tense", tense) != tense
            and compatible(features, given)
        )
        # English "were" is a second person only now and then, and else a plural.
        shown = sum(
            uses if name in features else -uses
            for features, uses in analyses
            if features.get("VerbForm") == form.features.get("VerbForm")
        )
        unknown = [
            other for other in FEATURES if other + link.layer in form.features.keys() - wanted
        ]
        return first_reason({
            changes.ALSO_FITS: other_tense > _SECOND_USE * sum(uses for _, uses in analyses)
            or (link.relation == "nsubj" and form.text.casefold() in UNCHANGING),
            changes.ANOTHER_WORD: lexicon.share_as(form.text, "ADV", "ADP", "SCONJ") > _SECOND_USE,
            "the other form seldom shows this feature": shown < 0,
            "the other form may be wrong in two features": unknown
            and link.controller.upos in NOUNS,
        })  # fmt: skip

    def _is_optional(self, link: Link, feature: str, value: str) -> str:
        for context in link.contexts():
            taken = self._in_context[link.relation, feature, link.given[feature], context]
            if taken[value] and likely_share(taken[value], taken.total()) > _OPTIONAL:
                return "optional in this context"
        return ""
