"""Which trial comes next, and the record that lets a second call go on."""

import random
from dataclasses import asdict, dataclass, field
from pathlib import Path

from udlens.errors import UdlensError
from udlens.files import read_json, write_json
from udlens.runs import RunFolder
from udlens.version import FORMAT_VERSION, check_format
from udlens_cli.sweeps.definition import Sweep, Values

RANDOM_STARTS = 5


@dataclass
class Trial:
    name: str
    values: Values
    #: Where each value lies in its distribution, from 0 to 1: the space that the search models.
    shares: dict[str, float] = field(default_factory=dict)


class Search:
    def __init__(self, sweep: Sweep, folder: Path, count: int | None) -> None:
        self.sweep, self.folder = sweep, folder
        self.count = count or sweep.content.get("run_cap")
        if not self.count and sweep.method != "grid":
            raise UdlensError(
                f"a {sweep.method} sweep has no end; give --count, or run_cap in the file"
            )
        # A grid may gain values between calls. A search may not, as its shares would shift.
        self._identity = {
            "command": sweep.arguments({}),
            "space": None if sweep.method == "grid" else sweep.content["parameters"],
        }
        self._configs = sweep.config_hashes()
        self.known: list[Trial] = []
        if (folder / "sweep.json").exists():
            saved = read_json(folder / "sweep.json")
            check_format(saved["format_version"], folder)
            if saved["identity"] != self._identity:
                raise UdlensError(
                    f"{folder} holds a sweep with other options; choose another --run_dir"
                )
            for name, digest in saved["configs"].items():
                if self._configs.setdefault(name, digest) != digest:
                    raise UdlensError(
                        f"{name} has changed since the sweep in {folder} began; "
                        "choose another --run_dir"
                    )
            self.known = [Trial(**trial) for trial in saved["trials"]]
        elif any(folder.glob("trial-*")):
            raise UdlensError(f"{folder} holds trials but no sweep.json; choose another --run_dir")
        if sweep.method == "grid":
            self.trials = [self._find(values) for values in sweep.grid()[: self.count]]
            self.count = len(self.trials)
        else:
            self.trials = self.known[: self.count]

    def _find(self, values: Values, shares: dict[str, float] | None = None) -> Trial:
        for trial in self.known if shares is None else ():
            if trial.values == values:
                return trial
        self.known.append(Trial(f"trial-{len(self.known) + 1:03d}", values, shares or {}))
        return self.known[-1]

    def save(self) -> None:
        trials = [asdict(trial) for trial in self.known]
        write_json(
            self.folder / "sweep.json",
            {
                "format_version": FORMAT_VERSION,
                "identity": self._identity,
                "configs": self._configs,
                "trials": trials,
            },
        )

    def run(self, trial: Trial) -> RunFolder:
        return RunFolder(self.folder / trial.name)

    def finished(self, trial: Trial) -> bool:
        return bool(self.run(trial).info.get("finished"))

    def score(self, trial: Trial) -> float | None:
        return (
            self.run(trial).summary.get(self.sweep.metric or "") if self.finished(trial) else None
        )

    def trial(self, number: int) -> Trial:
        """Trials must be asked for in order, since a new one learns from those finished by then."""
        if number == len(self.trials):
            rng = random.Random(number)
            shares = {name: rng.random() for name in self.sweep.parameters}
            if self.sweep.method == "bayes":
                shares = self._suggest(number) or shares
            self.trials.append(
                self._find(
                    {name: p.at(shares[name]) for name, p in self.sweep.parameters.items()}, shares
                )
            )
        return self.trials[number]

    def _suggest(self, seed: int) -> dict[str, float] | None:
        import optuna

        scored = [
            (trial, score) for trial in self.trials if (score := self.score(trial)) is not None
        ]
        if len(scored) < RANDOM_STARTS:
            return None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space: dict[str, optuna.distributions.BaseDistribution] = {
            name: optuna.distributions.FloatDistribution(0, 1) for name in self.sweep.parameters
        }
        study = optuna.create_study(
            direction="maximize" if self.sweep.maximise else "minimize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=0),
        )
        for trial, score in scored:
            study.add_trial(
                optuna.trial.create_trial(params=trial.shares, distributions=space, value=score)
            )
        return study.ask(space).params
