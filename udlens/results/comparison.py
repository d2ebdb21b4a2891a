"""Which runs may be averaged or compared, and how to name them by what sets them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from udlens._util.tables import grouped
from udlens.results.measures import measure
from udlens.results.run import BETA, SEED, TARGET_RATE, Run

#: The method's name already gives these.
_NAMED_BY_METHOD = ("model.bottleneck.class_path", "init_from", "trained_on")
_SHORT = {SEED: "seed", BETA: "β", "model.gamma": "γ", "model.bottleneck.size": "tag size"}
#: A name lists up to this many settings as they come. Of more, it prefers the principal ones.
_LISTED = 4
_PRINCIPAL = ("model.targets", "data.embeddings", BETA, TARGET_RATE, "model.bottleneck.size")


def natural_order(text: str) -> list[tuple[str, float]]:
    """A key that puts beta-0.03 before beta-0.2, and trial-9 before trial-10."""
    parts = re.findall(r"(\D*)([0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)?", text)
    return [(words.casefold(), float(number or -1)) for words, number in parts]


def seed_of(run: Run) -> str:
    """Judging pairs draws nothing at random, so there the option means nothing."""
    return "none" if run.task == "judge" else str(run.settings.get(SEED))


def is_copy(run: Run, other: Run) -> bool:
    """Of two runs of one setting: whether they are one result, whatever their seeds."""
    if run.info.get("evaluation") or other.info.get("evaluation"):
        return run.info.get("weights") == other.info.get("weights")
    splits = ("val", "test")
    return run.summary == other.summary and all(
        run.sentences(split) == other.sentences(split) for split in splits
    )


def repeats(runs: Iterable[Run]) -> list[list[Run]]:
    """Each finished run, with those that add no evidence to it: by their seed, or their result."""
    found = []
    for alike in grouped((run for run in runs if run.finished), Run.signature).values():
        own: list[list[Run]] = []
        for run in alike:
            earlier = (s for s in own if seed_of(s[0]) == seed_of(run) or is_copy(s[0], run))
            if same := next(earlier, None):
                same.append(run)
            else:
                own.append([run])
        found += own
    return found


def seed_groups(runs: Iterable[Run]) -> list[list[Run]]:
    """Finished runs that differ only in seed, without their repeats."""
    return [*grouped((same[0] for same in repeats(runs)), Run.signature).values()]


def values_of(group: Iterable[Run], key: str) -> list[float]:
    return [value for run in group if (value := run.value(key)) is not None]


def ends_of(group: Iterable[Run], key: str) -> tuple[list[float], list[float]]:
    """The lows and the highs of the intervals over sentences, of the runs that have one."""
    ends = [own for run in group if (own := run.ends(key))]
    return [low for low, _ in ends], [high for _, high in ends]


def mean_of(group: Iterable[Run], key: str) -> float | None:
    values = values_of(group, key)
    return fmean(values) if values else None


def best_on_dev(groups: Iterable[list[Run]]) -> list[Run]:
    """The seed group with the best mean of its own score on dev."""

    def merit(group: list[Run]) -> float:
        key = f"val/{group[0].score}"
        return measure(key).merit(mean_of(group, key) or 0)

    return max(groups, key=merit)


def differing(runs: Sequence[Run], *ignored: str) -> list[str]:
    """The settings that take several values among the runs of one task."""
    values = defaultdict(set)
    for run in runs:
        for key, value in run.settings.items():
            values[key, run.task].add(str(value))
    left_out = (*ignored, *_NAMED_BY_METHOD)
    keys = (key for (key, _), seen in values.items() if len(seen) > 1 and key not in left_out)
    return list(dict.fromkeys(keys))


def setting_names(keys: Iterable[str]) -> dict[str, str]:
    """Each option's last word, or its whole name where two would look alike."""
    short = {key: _SHORT.get(key, key.rpartition(".")[2].replace("_", " ")) for key in keys}
    uses = Counter(short.values())
    return {key: name if uses[name] == 1 else key for key, name in short.items()}


def setting_text(value: object) -> str:
    """A value in brief. A class goes by its own name, without its options."""
    if isinstance(value, dict) and "class_path" in value:
        return str(value["class_path"]).rpartition(".")[2]
    if isinstance(value, list) and value:
        first = value[0]
        consecutive = isinstance(first, int) and value == [*range(first, first + len(value))]
        if consecutive and len(value) > 2:
            return f"{first}–{value[-1]}"
        return ("/" if isinstance(first, list) else "+").join(map(setting_text, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return "unset" if value is None else str(value)


def describe(run: Run, keys: Iterable[str]) -> str:
    """Some settings in a line, such as `β=0.1, layer=7`."""
    return ", ".join(
        f"{name}={setting_text(run.settings[key])}"
        for key, name in setting_names(keys).items()
        if key in run.settings
    )


def apart(groups: Sequence[list[Run]], *ignored: str) -> dict[Run, str]:
    """Every setting that sets each seed group apart from the others, by the group's first run."""
    firsts = [group[0] for group in groups]
    keys = differing(firsts, SEED, *ignored)
    return {run: describe(run, keys) for run in firsts}


def contrasts(runs: Sequence[Run], *ignored: str) -> dict[Run, str]:
    """What sets each run apart from the others of its method.

    Of many settings, it gives those that it takes to tell the runs apart, and counts the rest.
    """
    found = {}
    for alike in grouped(runs, lambda run: run.method).values():
        keys = differing(alike, *ignored)
        shown = keys if len(keys) <= _LISTED else _telling(alike, keys)
        for run in alike:
            rest = sum(key in run.settings and key not in shown for key in keys)
            parts = describe(run, shown), f"and {rest} more" if rest else ""
            found[run] = ", ".join(filter(None, parts))
    return found


def _telling(runs: Sequence[Run], keys: Sequence[str]) -> list[str]:
    """Each of `keys` that tells apart two runs which the keys before it do not."""

    def kinds(chosen: Sequence[str]) -> int:
        return len({tuple(str(run.settings.get(key)) for key in chosen) for run in runs})

    shown: list[str] = []
    for key in sorted(keys, key=lambda key: key not in _PRINCIPAL):
        if kinds([*shown, key]) > kinds(shown):
            shown.append(key)
    return shown


def data_names(runs: Iterable[Run], across_tasks: bool = False) -> dict[tuple[str, str], str]:
    """Each body of data by its treebank's name, numbered where one name covers several.

    Runs of different tasks are never compared, so by default they cause no numbers.
    """
    names = {}
    for treebank, own in grouped(runs, lambda run: run.treebank).items():
        rivals = grouped(own, lambda run: across_tasks or run.task).values()
        several = any(len({run.data for run in alike}) > 1 for alike in rivals)
        for number, data in enumerate(dict.fromkeys(run.data for run in own), 1):
            names[data] = f"{treebank} (version {number})" if several else treebank
    return names


def labels(runs: Sequence[Run], *ignored: str, with_method: bool = False) -> list[str]:
    """A distinct name for each run, from its method and the settings that differ within that."""
    settings, names = contrasts(runs, *ignored), []
    with_method = with_method or len({run.method for run in runs}) > 1
    for run in runs:
        method = run.method if with_method or not settings[run] else ""
        names.append(", ".join(filter(None, (method, settings[run]))))
    uses = Counter(names)
    return [
        name if uses[name] == 1 else f"{name} ({run.name})"
        for name, run in zip(names, runs, strict=True)
    ]
