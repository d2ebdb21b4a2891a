"""What a treebank cannot show, because the other form is right but rare, or is never annotated.

Each table goes by the words themselves, so that a file need not name its language. An entry can
only drop a pair.
"""

import re

#: Markup, lost characters, words that a corpus has glued together, emptied brackets, and bullets.
DEBRIS = re.compile(
    r"&#?\w{2,8};|</?[a-z]{1,10}\b[^<>]{0,80}>|[\ufffd\x00-\x1f]|\w_+\w|``|\( ?[,;)]|^[*•·]"
)
#: A shortened word, a mark of stress in Cyrillic, and the second accent that a Greek clitic causes.
ODD_SPELLING = re.compile(r"\w\.$|[\u0400-\u04ff]\u0301|[άέήίόύώΆΈΉΊΌΎΏ]\w*[άέήίόύώ]")

#: Subjects that take a verb of either number.
COLLECTIVES = frozenset(
    """administration agency army assembly audience authority band bank board cabinet class
    club commission committee community company congress corporation council couple court
    crew crowd data delegation department enemy faculty family firm fund gang generation
    government group jury leadership management media military ministry opposition orchestra
    organisation organization pair panel parliament party police population presidency press
    public senate staff team union workforce youth any bulk dozen either half handful lot
    majority minority neither none number percent percentage plenty proportion quarter range
    remainder rest series third total variety economics ethics politics statistics studies
    αντιπολίτευση ομάδα πλειοψηφία""".split()
)
#: Nouns for people that have one form for either sex, or their endings.
EITHER_GENDER = tuple(
    """aire ante ente graphe ista iste logue adulte architecte athlète auteur chef collègue
    élève enfant interprète jeune joven juge médecin membre ministre peintre pilote professeur
    responsable γράφος λόγος ουργός της τής""".split()
)
#: English verbs whose past and participle are spelt like the plain form.
UNCHANGING = frozenset(
    """beat bet bid broadcast burst cast cost cut fit forecast hit hurt let offset put quit read rid
    set shed shut split spread thrust upset""".split()
)
#: In a clause that one of these opens or governs, English has "were" for any subject.
UNREAL = frozenset("if imagine rather suppose though unless whether wish".split())
#: In a clause that one of these governs, English has the plain form for any subject.
#: It may have that after those above too.
DEMANDING = frozenset(
    """advise ask condition crucial demand essential imperative important insist lest move necessary
    order propose proposal recommend recommendation request require requirement suggest suggestion
    urge vital""".split()
)
