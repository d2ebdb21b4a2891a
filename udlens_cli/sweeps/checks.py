"""What is refused before a sweep's trials run, or before they are ranked."""

import json
from typing import TYPE_CHECKING

from udlens._util.errors import UdlensError
from udlens.storage.runs import RunFolder
from udlens_cli.sweeps import workers
from udlens_cli.sweeps.definition import Sweep
from udlens_cli.sweeps.search import Search, Trial
from udlens_cli.training.request import Request

if TYPE_CHECKING:
    from udlens_cli.training.lightning_cli import UdlensCLI

#: A hash of each split, and of the source of the word vectors if that is known.
Fingerprints = dict[str, str | None]
_MODEL = ("vectors", "revision")
_BATCHING = ("batch_words", "epoch_words", "num_workers")


def _parsed(arguments: list[str]) -> "UdlensCLI":
    from udlens_cli.training.lightning_cli import UdlensCLI

    return UdlensCLI(Request.parse("fit", arguments[1:]), build=False)


def check_options(sweep: Sweep, *added: str) -> None:
    """Refuse a mistake that every trial would fail on. One that only some have is left to them."""
    errors = []
    for quantile in (0.0, 0.5, 1.0):
        values = {name: parameter.at(quantile) for name, parameter in sweep.parameters.items()}
        try:
            _parsed([*sweep.arguments(values), *added]).refuse_idle_options()
            return
        except UdlensError as error:
            errors.append(error)
    raise errors[0]


def _fingerprints(arguments: list[str]) -> Fingerprints:
    from callbacks.provenance import model_read, source_of
    from udlens.runtime.old_reading import reading_of

    cli = _parsed(arguments)
    data = cli.datamodule
    source = source_of(data)
    return data.fingerprints() | {
        "vectors": cli.vectors_key(),
        "revision": model_read(data).get("revision"),
        "reading": reading_of(source.describe() if source else None),
    }


def _same_model(arguments: list[str], *keys: str | None) -> bool:
    """A trial from before format 4 recorded another key for it."""
    from callbacks.provenance import source_of
    from udlens.embeddings.lookup import former_keys

    source = source_of(_parsed(arguments).datamodule)
    return bool(source and {*keys} <= former_keys(source))


def _recorded(run: RunFolder) -> Fingerprints:
    return run.info["fingerprints"] | {key: run.info.get(key) for key in (*_MODEL, "reading")}


class SameData:
    """Trials that name the same data must have read the same data, or no ranking holds."""

    def __init__(self, search: Search) -> None:
        self.search = search
        #: For each choice of the data options, the first trial that made it.
        self._first: dict[str, Trial] = {}

    def check_earlier_trials(self) -> None:
        """Hold what they read against each other, and against what a new trial would read."""
        for trial in self.search.trials:
            self.check(trial)
        for trial in self._first.values():
            self._compare(trial, workers.call(_fingerprints, self.search.arguments(trial)))

    def check(self, trial: Trial) -> None:
        run = self.search.run(trial)
        if run.last.exists() or run.finished:
            options = {k: v for k, v in run.config["data"].items() if k not in _BATCHING}
            first = self._first.setdefault(json.dumps(options, sort_keys=True), trial)
            self._compare(first, _recorded(run))

    def _compare(self, trial: Trial, now: Fingerprints) -> None:
        run = self.search.run(trial)
        then = _recorded(run)
        changed = [name for name in then | now if then.get(name) != now.get(name)]
        if "reading" in changed:
            raise UdlensError(
                f"{run.path} comes from a release of udlens that read transformers in another way, "
                "so the trials cannot be ranked together; choose another --run_dir"
            )
        changed = [name for name in changed if name not in _MODEL or (then[name] and now[name])]
        arguments, keys = self.search.arguments(trial), (then["vectors"], now["vectors"])
        if changed == ["vectors"] and workers.call(_same_model, arguments, *keys):
            return
        if changed:
            options = run.config["data"]
            what = (
                f"the model {options['embeddings']}"
                if changed[0] in _MODEL
                else f"the {changed[0]} data of {options['treebank'] or options['pairs']}"
            )
            raise UdlensError(
                f"{what} has changed since {run.path} read it, so the trials cannot be ranked "
                "together; restore it, or choose another --run_dir"
            )
