"""Probes: small models that are fitted to frozen vectors, to see what those hold.

`tags` reads a bottleneck's tags with the `classifiers` of single words, and `transfer` with a whole
head.
"""

from udlens.probes.tags import lemma_stem_probe, stem_probe, syntactic_probe, upos_probe
from udlens.probes.transfer import TransferResult, transfer_probe

__all__ = [
    "TransferResult",
    "lemma_stem_probe",
    "stem_probe",
    "syntactic_probe",
    "transfer_probe",
    "upos_probe",
]
