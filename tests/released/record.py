"""Record what a release stores and offers: `python record.py FOLDER`, with that release importable.

It writes tiny runs on a generated language with their predictions; `interface.json`, the release's
option names and public signatures; and `docs.json`, the Python blocks of its docs. Runs remember
FOLDER, so give a neutral one, such as /tmp/format-2, and move it here afterwards.
"""

import ast
import importlib
import inspect
import json
import os
import pkgutil
import re
import shutil
import signal
import sys
from pathlib import Path

PACKAGES = ("udlens", "callbacks", "datamodules", "lightning_modules", "udlens_cli")
SCRIPTS = ("__main__", "preload")  # which do their work when they are imported
LANGUAGE = "generated:suffixing-agglutinative:sentences=60"
TAGGER = (
    "--config=tagger --model.character_size=8 --model.forward_units=8 --model.backward_units=4 "
    "--model.word_units=6 --model.word_layers=1 --pdi.min_count=1 --pdi.permutations=50 "
    "--data.batch_words=60 --trainer.max_epochs=6"
)
PARSER = (
    "--data.embeddings=tagger --model.lstm_units=8 --model.lstm_layers=1 --model.arc_size=8 "
    "--model.label_size=4 --model.learning_rate=0.02 --model.bottleneck.size=6 "
    "--model.bottleneck.hidden_size=8 --data.batch_words=60 --trainer.max_epochs=6"
)
DISCRETE = f"{PARSER} --model.bottleneck.embedding_size=8"
RUNS = {
    1: {
        "tagger": TAGGER,
        "continuous": f"--config=vib-continuous {PARSER}",
        "discrete": f"--config=vib-discrete {DISCRETE} --config=weight-averaging",
        "annealed": f"--config=anneal {DISCRETE} --data.epoch_words=2000 --anneal.beta_min=0.1 "
        "--trainer.max_epochs=-1",
    }
}
RUNS[2] = RUNS[1] | {
    "curve": f"--config=vib-curve {PARSER} --model.bottleneck.components=4 --curve.points=3 "
    "--model.bottleneck.rates=[1,4] --trainer.check_val_every_n_epoch=2",
    "steered": f"--config=vib-continuous {PARSER} --model.target_rate=2",
    "labels": f"--config=vib-continuous {PARSER} --model.targets=[upos,feats,deprel]",
    "lens": "--config=lens --data.embeddings=tagger --model.targets=[tree,upos] --model.rank=4 "
    "--data.control=true --data.batch_words=60 --lens.permutations=50 --trainer.max_epochs=6",
}
RUNS[3] = RUNS[2]


def predictions(runs):
    """The name of each stored prediction, with the run and the options that made it."""
    found = {name: [name] for name in runs if name != "lens"}
    return found | ({"curve-at-a-rate": ["curve", "--rate=1.5"]} if "curve" in runs else {})


def record_runs(folder, runs):
    from lightning_modules import UDModule
    from udlens.treebank import load_treebank
    from udlens_cli.main import main

    os.chdir(folder)
    os.environ["WANDB_MODE"] = "disabled"
    Path("input.conllu").write_text("".join(s.to_conllu() for s in load_treebank(LANGUAGE).test))
    for name, options in runs.items():
        assert not main(
            ["fit", f"--data.treebank={LANGUAGE}", f"--run_dir={name}", *options.split()]
        )
    for name, arguments in predictions(runs).items():
        streams = ["--input=input.conllu", f"--output={name}.conllu"]
        assert not main(["predict", *arguments, "--confidences", *streams])

    def stop_in_the_third_epoch(module, outputs, batch, batch_idx):
        if module.current_epoch == 2 and batch_idx == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    UDModule.on_train_batch_end = stop_in_the_third_epoch
    for name, options in runs.items():
        main(["fit", f"--data.treebank={LANGUAGE}", f"--run_dir=stopped-{name}", *options.split()])
    for name in runs:  # to keep the fixtures small
        Path(name, "last.ckpt").unlink()
    for extra in (*Path().glob("*/figures"), *Path().glob("*/wandb")):
        shutil.rmtree(extra)
    for extra in (*Path().glob("*/.lock"), *Path().glob("*/tables/activations.json")):
        extra.unlink()


def parameters(function):
    """Each parameter's name, marked `*` if it is keyword-only and `=` if it has a default."""
    return " ".join(
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    )


def constants(module):
    """What a module assigns at its top level, but for its logger and type variables."""
    names = set()
    for node in ast.parse(Path(module.__file__).read_text("utf-8")).body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            leaves = (leaf for leaf in ast.walk(node) if isinstance(leaf, ast.Name))
            names |= {leaf.id for leaf in leaves if isinstance(leaf.ctx, ast.Store)}
    return sorted(n for n in names & set(vars(module)) if n[0].isupper() and len(n) > 1)


def signatures():
    """Constants, functions, classes and members. Lightning's hooks are not for users to call."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        inner = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        names = [m.name for m in inner if not m.name.endswith(SCRIPTS)]
        for module in (package, *map(importlib.import_module, names)):
            found |= dict.fromkeys(f"{module.__name__}:{name}" for name in constants(module))
            for name in sorted({*vars(module), *getattr(module, "__all__", ())}):
                value, path = getattr(module, name), f"{module.__name__}:{name}"
                own = getattr(value, "__module__", None) == module.__name__
                if name.startswith("_") or not (own or name in getattr(module, "__all__", ())):
                    continue
                if inspect.isfunction(value):
                    found[path] = parameters(value)
                elif inspect.isclass(value):
                    found[path] = parameters(value.__init__)
                    for member in vars(value) if own else ():
                        if not member.startswith(("_", "on_")):
                            method = getattr(value, member)
                            is_method = inspect.isfunction(method) or inspect.ismethod(method)
                            found[f"{path}.{member}"] = parameters(method) if is_method else None
    return found


def options(commands):
    """The options in the help of each command, and the shipped configs."""
    import contextlib
    import io

    from udlens_cli import recipes
    from udlens_cli.main import main

    found = {}
    for command in commands:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([*command.split(), "--help"])
        found[command] = sorted(
            set(re.findall(r"^  (?:-\w\b.*?, )?(--[\w.]+)", text.getvalue(), re.M))
        )
    configs = (p.relative_to(recipes.CONFIGS).as_posix() for p in recipes.CONFIGS.rglob("*.yaml"))
    return found | {"configs": sorted(configs)}


def docs(root):
    """Each page's Python blocks, and the options that it says to use them with."""
    found = {}
    for page in sorted(root.glob("docs/*.md")):
        text = page.read_text("utf-8")
        if blocks := re.findall(r"```python\n(.*?)```", text, re.S):
            found[page.name] = {"blocks": blocks, "uses": re.findall(r"Use it with `(.*?)`", text)}
    return found


def record(folder):
    import udlens
    from udlens_cli.main import COMMANDS

    runs = RUNS[pkgutil.resolve_name("udlens.version:FORMAT_VERSION")]
    recipes = sorted({f"fit {run.split()[0]}" for run in runs.values()})
    interface = {"options": options([*COMMANDS, *recipes]), "signatures": signatures()}
    folder.mkdir(parents=True)
    for name, found in (("interface", interface), ("docs", docs(Path(udlens.__file__).parents[1]))):
        (folder / f"{name}.json").write_text(json.dumps(found, indent=0) + "\n")
    record_runs(folder, runs)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
