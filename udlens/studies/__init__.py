"""The studies of a frozen model, with one entry each.

A study's command, run folder, figures, report section and dashboard panels follow from its entry.
Entries name their code by path, so reading this table imports none of it.
"""

from udlens.studies.attention import ATTENTION
from udlens.studies.causal import CAUSAL
from udlens.studies.channel import CHANNEL
from udlens.studies.circuit import CIRCUIT
from udlens.studies.dictionary import DICTIONARY
from udlens.studies.entry import Entry
from udlens.studies.judge import JUDGE
from udlens.studies.lens import LENS

#: By task, in the order in which the report and the dashboard show them.
STUDIES: dict[str, Entry] = {
    entry.task: entry for entry in (LENS, JUDGE, CAUSAL, CIRCUIT, CHANNEL, ATTENTION, DICTIONARY)
}
