"""What was run, and on what data, in words that need no knowledge of udlens."""

from collections.abc import Iterable, Sequence

from udlens._util.tables import grouped
from udlens.results import Run
from udlens.results.across import model_names, series_among
from udlens.studies import STUDIES
from udlens.treebank.generated import PREFIX

_NAMED = 6
#: What the name of a run's data begins with, if it is the pairs that were mined from a treebank.
MINED = "pairs of "
_TARGETS = {
    "tree": "the dependency tree",
    "upos": "the part of speech",
    "xpos": "the treebank's own part of speech",
    "feats": "the word features",
    "deprel": "the relation",
}
#: By kind of run, in the order of the page. Each is filled in by `_facts`.
_KINDS = {
    **{task: entry.description for task, entry in STUDIES.items()},
    "series": "One model was tested at {steps} steps of its training, on {data}, to see when "
    "it learns syntax.",
    "transfer": "Probes on {models} that were trained on one treebank were scored on another.",
    "tagger": "A small network, the tagger, learned to give each word its part of speech by "
    "reading its letters.",
    "parser": "The word vectors of {models} were compressed into tags, and {learner} learned to "
    "predict {targets} from those alone. This shows how little information the task needs. The "
    "{methods}.",
}


def listed(names: Iterable[str]) -> str:
    """Each name once, and of many only the first few."""
    *first, last = dict.fromkeys(names)
    if len(first) >= _NAMED:
        first, last = first[: _NAMED - 1], f"{len(first) - _NAMED + 2} more"
    return f"{', '.join(first)} and {last}" if first else last


def target_name(target: str) -> str:
    return _TARGETS.get(target, f"the label {target}")


def is_invented(run: Run) -> bool:
    return run.treebank.removeprefix(MINED).startswith(PREFIX)


def model_in_words(name: str, taggers: Sequence[Run]) -> str:
    if any(own.folders[0].path.name == name for own in taggers):
        return "the tagger"
    return f"the model {name}" if name else "a model"


def _facts(runs: list[Run], everyone: Sequence[Run]) -> dict[str, object]:
    taggers = [run for run in everyone if run.task == "tagger"]
    methods = dict.fromkeys(run.method.partition(", ")[0] for run in runs)
    names = model_names(everyone)
    models = listed(model_in_words(names[run], taggers) for run in runs)
    if models.count("the model ") > 1:
        models = models.replace("the model ", "")
    return {
        "models": models,
        "targets": listed(target_name(target) for run in runs for target in run.targets),
        "methods": f"method{'s are' if len(methods) > 1 else ' is'} {listed(methods)}",
        "learner": "a parser" if all("tree" in run.targets for run in runs) else "a network",
        "data": listed(run.treebank.removeprefix(MINED) for run in runs),
        "steps": len({run.folders[0].path.resolve().parent for run in runs}),
    }


def experiments(runs: Sequence[Run]) -> list[str]:
    """A sentence or two for each kind of run, with a tagger first if others read its vectors."""
    steps = {run for series in series_among(runs).values() for run in series}

    def kind(run: Run) -> str:
        moved = run.task == "lens" and "trained_on" in run.origin
        return "series" if run in steps else "transfer" if moved else run.task

    kinds, said = grouped(runs, kind), []
    for name in sorted(kinds, key=lambda name: (name != "tagger", [*_KINDS, name].index(name))):
        text = _KINDS.get(name, f"A task of the user's own, {name}, was run.")
        facts, count = _facts(kinds[name], runs), len(kinds[name])
        text = text.format_map(facts) if name in _KINDS else text
        said.append(f"{text} ({count}\u00a0run{'s' * (count > 1)})")
    return said


def data_of(runs: Sequence[Run]) -> list[str]:
    """What the runs read: treebanks, invented languages, and files of pairs."""
    said = []
    files = [run for run in runs if run.task == "judge" and not run.treebank.startswith(MINED)]
    contrasting = [task for task, entry in STUDIES.items() if entry.reads == "contrasts"]
    files += [run for run in runs if run.task in contrasting and run.options.get("data.pairs")]
    if invented := [*filter(is_invented, runs)]:
        said.append(
            "The language is invented: its sentences were generated from a small grammar "
            f"({listed(run.treebank.removeprefix(MINED) for run in invented)}). Its figures show "
            "how the methods work, and say nothing about any real language."
        )
    if real := [run for run in runs if run not in files and not is_invented(run)]:
        names = (name for run in real for name in run.treebank.removeprefix(MINED).split("+"))
        said.append(
            f"The data is {listed(names)}. A treebank like this is a set of sentences, with each "
            "word's part of speech and its place in a dependency tree."
        )
    if files:
        said.append(f"Pairs of sentences come from the files {listed(r.treebank for r in files)}.")
    return said
