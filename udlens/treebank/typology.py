"""The 24 languages of Pinter, Marone and Eisenstein (2019), with their WALS types and results."""

from typing import NamedTuple

STRONG = "strongly suffixing"
WEAK = "weakly suffixing"
EQUAL = "equally prefixing and suffixing"
LITTLE = "little affixation"
PREFIXING = "weakly prefixing"
AFFIXATION = (STRONG, WEAK, EQUAL, LITTLE, PREFIXING)
SYNTHESIS = ("introflexive", "fusional", "agglutinative", "isolating")
INTROFLEXIVE, FUSIONAL, AGGLUTINATIVE, ISOLATING = SYNTHESIS


class Language(NamedTuple):
    affixation: str
    synthesis: str
    #: The paper's UPOS accuracy in percent (Table 1), and its mass and head forwardness (Table 4).
    dev: float | None
    test: float | None
    mass: float
    forwardness: float


#: By the UD 2.3 treebank that the paper used.
LANGUAGES = {
    "Arabic-PADT": Language(STRONG, INTROFLEXIVE, 96.11, 95.93, 12.6, 58.7),
    "Basque-BDT": Language(EQUAL, AGGLUTINATIVE, 92.99, 92.43, 20.6, 64.7),
    "Bulgarian-BTB": Language(STRONG, FUSIONAL, 97.91, 97.80, 15.6, 46.2),
    "Chinese-GSD": Language(STRONG, ISOLATING, 93.05, 93.11, 23.8, 42.6),
    "Coptic-Scriptorium": Language(PREFIXING, AGGLUTINATIVE, 92.54, 92.51, 58.1, 71.4),
    "Danish-DDT": Language(STRONG, FUSIONAL, 95.59, 95.46, 21.7, 44.4),
    "English-EWT": Language(STRONG, FUSIONAL, 93.65, 93.30, 16.0, 20.0),
    "Greek-GDT": Language(STRONG, FUSIONAL, 96.13, 96.46, 31.2, 45.5),
    "Hebrew-HTB": Language(WEAK, INTROFLEXIVE, 95.71, 94.60, 11.4, 74.5),
    "Hindi-HDTB": Language(STRONG, FUSIONAL, 95.03, 94.91, 8.4, 41.2),
    "Hungarian-Szeged": Language(STRONG, AGGLUTINATIVE, 94.14, 92.00, 47.9, 50.9),
    "Indonesian-GSD": Language(STRONG, ISOLATING, 92.55, 92.68, 20.3, 71.1),
    "Irish-IDT": Language(EQUAL, FUSIONAL, None, 89.35, 62.0, 42.9),
    "Italian-ISDT": Language(STRONG, FUSIONAL, 96.82, 96.95, 14.1, 56.2),
    "Latvian-LVTB": Language(WEAK, FUSIONAL, 94.70, 93.09, 17.0, 42.3),
    "Persian-Seraji": Language(WEAK, FUSIONAL, 96.07, 96.10, 10.3, 46.0),
    "Russian-SynTagRus": Language(STRONG, FUSIONAL, 95.29, 95.25, 25.9, 40.7),
    "Spanish-GSD": Language(STRONG, FUSIONAL, 95.75, 95.00, 16.1, 33.3),
    "Swedish-Talbanken": Language(STRONG, FUSIONAL, 95.80, 95.73, 20.8, 34.0),
    "Tamil-TTB": Language(STRONG, AGGLUTINATIVE, 86.46, 87.58, 71.0, 49.1),
    "Thai-PUD": Language(LITTLE, FUSIONAL, 91.37, None, 25.9, 47.3),
    "Turkish-IMST": Language(STRONG, AGGLUTINATIVE, 92.08, 92.48, 30.1, 57.4),
    "Ukrainian-IU": Language(STRONG, FUSIONAL, 95.68, 95.26, 25.0, 37.0),
    "Vietnamese-VTB": Language(LITTLE, ISOLATING, 88.51, 86.58, 24.2, 36.4),
}
