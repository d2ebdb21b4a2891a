"""The features of a sparse dictionary as units. `udlens probe --dictionary` starts it."""

from udlens.studies.entry import Entry

DICTIONARY = Entry(
    task="dictionary",
    title="Dictionaries",
    description="The features of a sparse dictionary for {models} were tested for whether they "
    "stand for a label of {targets}.",
    reads="words",
    study="udlens.features.study:FeatureStudy",
    settings="udlens.features.study:FeatureSettings",
    target="upos",
    long_tables={"units": None},
    section="udlens.report.dictionaries:dictionaries_section",
)
