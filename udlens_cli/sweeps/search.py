"""Which trial comes next, and the record that lets a second call go on."""

import random
from dataclasses import asdict, dataclass
from pathlib import Path

import optuna

from udlens._util.errors import UdlensError
from udlens._util.files import read_json, write_json
from udlens._util.version import FORMAT_VERSION, check_format
from udlens.storage.migrations.information import migrate_figures
from udlens.storage.migrations.sweeps import config_hash, is_unchanged, migrate_command
from udlens.storage.outputs import check_folder_for
from udlens.storage.runs import RunFolder
from udlens_cli.sweeps.definition import Sweep, Values

RANDOM_STARTS = 5
_OF_THE_MODEL = ("config", "data.embeddings", "data.encoder_precision")


@dataclass
class Trial:
    name: str
    values: Values


class Search:
    def __init__(self, sweep: Sweep, folder: Path, count: int | None) -> None:
        self.sweep, self.folder = sweep, folder
        self.count = count or sweep.content.get("run_cap")
        if not self.count and sweep.method != "grid":
            raise UdlensError(
                f"a {sweep.method} sweep has no end; give --count, or run_cap in the file"
            )
        if self.count is not None and not (isinstance(self.count, int) and self.count > 0):
            raise UdlensError(f"run_cap is {self.count!r}; give a whole number above 0")
        # A grid may gain values between calls. A search may not: its trials came from them.
        self._identity = {
            "command": sweep.arguments({}),
            "space": None if sweep.method == "grid" else sweep.content["parameters"],
        }
        configs = sweep.configs()
        self._hashes = {name: config_hash(content) for name, content in configs.items()}
        self.known: list[Trial] = []
        if (folder / "sweep.json").exists():
            saved = read_json(folder / "sweep.json")
            if not (isinstance(saved, dict) and "identity" in saved):
                raise UdlensError(f"{folder} holds another sweep.json; choose another --run_dir")
            check_format(saved["format_version"], folder)
            if saved["identity"] != self._identity:
                raise UdlensError(
                    f"{folder} holds a sweep with other options; choose another --run_dir"
                )
            self._hashes |= saved["configs"]
            for name, content in configs.items():
                if not is_unchanged(content, self._hashes[name]):
                    raise UdlensError(
                        f"{name} has changed since the sweep in {folder} began; "
                        "choose another --run_dir"
                    )
            self.known = [Trial(trial["name"], trial["values"]) for trial in saved["trials"]]
        else:
            check_folder_for(folder, ["ranking.csv", *(t.name for t in folder.glob("trial-*"))])
        if sweep.method == "grid":
            self.trials = [self._find(values) for values in sweep.grid(self.count)]
            self.count = len(self.trials)
        else:
            self.trials = self.known[: self.count]

    def _find(self, values: Values) -> Trial:
        return next((t for t in self.known if t.values == values), None) or self._add(values)

    def _add(self, values: Values) -> Trial:
        self.known.append(Trial(f"trial-{len(self.known) + 1:03d}", values))
        return self.known[-1]

    def save(self) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "identity": self._identity,
            "configs": self._hashes,
            "trials": [asdict(trial) for trial in self.known],
        }
        write_json(self.folder / "sweep.json", record)

    def arguments(self, trial: Trial) -> list[str]:
        """What follows `udlens` in the trial's command."""
        hashes = [self._hashes[name] for name in self.sweep.config_names(trial.values)]
        command, *options = migrate_command(self.sweep.arguments(trial.values), hashes)
        return [command, *self._precision(trial), *options]

    def _precision(self, trial: Trial) -> list[str]:
        """That of an earlier trial of the same model, since the default depends on the device."""
        for earlier in self.known:
            same = all(earlier.values.get(name) == trial.values.get(name) for name in _OF_THE_MODEL)
            begun = same and (self.run(earlier).path / "config.yaml").exists()
            data = self.run(earlier).config.get("data", {}) if begun else {}
            if precision := data.get("encoder_precision"):
                return [f"--data.encoder_precision={precision}"]
        return []

    def run(self, trial: Trial) -> RunFolder:
        return RunFolder(self.folder / trial.name)

    def finished(self, trial: Trial) -> bool:
        return self.run(trial).finished

    def score(self, trial: Trial) -> float | None:
        summary = self.run(trial).summary if self.finished(trial) else {}
        return migrate_figures(summary, {}).get(self.sweep.metric or "")

    def trial(self, number: int) -> Trial:
        """Trials must be asked for in order, since a new one learns from those finished by then."""
        if number == len(self.trials):
            suggested = self._suggest(number) if self.sweep.method == "bayes" else None
            self.trials.append(self._add(suggested or self._draw(number)))
        return self.trials[number]

    def _draw(self, seed: int) -> Values:
        rng = random.Random(seed)
        return {name: p.at(rng.random()) for name, p in self.sweep.parameters.items()}

    def _suggest(self, seed: int) -> Values | None:
        scored = [(t, score) for t in self.trials if (score := self.score(t)) is not None]
        if len(scored) < RANDOM_STARTS:
            return None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        parameters = self.sweep.parameters
        space: dict[str, optuna.distributions.BaseDistribution] = {
            name: parameter.distribution for name, parameter in parameters.items()
        }
        study = optuna.create_study(
            direction="maximize" if self.sweep.maximise else "minimize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=0),
        )
        for trial, score in scored:
            point = {name: p.to_optuna(trial.values[name]) for name, p in parameters.items()}
            study.add_trial(optuna.create_trial(params=point, distributions=space, value=score))
        point = study.ask(space).params
        return {name: p.from_optuna(point[name]) for name, p in parameters.items()}
