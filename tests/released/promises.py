"""Record what a release's docs show: `python promises.py FOLDER`, with that release importable.

`interface.json` has the names in its reference with their parameters, and its commands' options and
its configs. `docs.json` has each page's Python, and the commands that the pages give.
"""

import contextlib
import importlib
import inspect
import io
import json
import re
import shlex
import sys
from pathlib import Path
from string import Template

from jsonargparse._parameter_resolvers import get_signature_parameters

#: Python, torch and Lightning call these methods, and so the reference leaves them out.
HOOKS = re.compile(
    r"_\w+|on_\w+|configure_\w+|\w+_step|\w+_dataloader|(load_)?state_dict"
    r"|setup|teardown|prepare_data"
)


def parameters(value):
    """Each one's name, marked `*` if it is keyword-only and `=` if it has a default.

    Those that a function or a class passes on through `**kwargs` are among them.
    """
    function = value.__init__ if inspect.isclass(value) and not issubclass(value, tuple) else value
    given = inspect.signature(function).parameters.values()
    own = [p for p in given if p.name != "self" and not p.name.startswith("_")]
    found = {
        p.name: ("*" if p.kind is p.KEYWORD_ONLY else "", "" if p.default is p.empty else "=")
        for p in own
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    if inspect.isfunction(function) and any(p.kind is p.VAR_KEYWORD for p in own):
        found |= {
            p.name: ("*", "=") for p in get_signature_parameters(value) if p.name not in found
        }
    return " ".join(f"{star}{name}{default}" for name, (star, default) in found.items())


def declared_in(module):
    """Its `__all__`. A declared submodule that has none declares what it defines."""
    own = [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
    ]
    return vars(module).get("__all__", own)


def _members(kind):
    """The methods and properties that the reference lists, which it reads from the source."""
    defined = re.findall(r"^    def (\w+)", inspect.getsource(kind), re.M)
    return [name for name in defined if not HOOKS.fullmatch(name)]


def _parameters_if_any(value):
    return parameters(value) if inspect.isfunction(value) or inspect.ismethod(value) else None


def _names(module):
    """The parameters of each thing that it declares, or None for what is not called."""
    found = {}
    for name in declared_in(module):
        path = f"{module.__name__}:{name}"
        if hasattr(module, name):
            value = getattr(module, name)
        else:
            value = importlib.import_module(f"{module.__name__}.{name}")
        if inspect.ismodule(value):
            found |= _names(value)
        elif inspect.isclass(value):
            found[path] = parameters(value)
            for member in _members(value):
                found[f"{path}.{member}"] = _parameters_if_any(getattr(value, member))
        else:
            found[path] = _parameters_if_any(value)
    return found


def options(command):
    """Those in the command's help."""
    from udlens_cli.main import main

    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    return sorted(set(re.findall(r"^  (?:-\w\b.*?, )?(--[\w.]+)", text.getvalue(), re.M)))


def configs():
    from udlens_cli.recipes import CONFIGS

    return sorted(path.relative_to(CONFIGS).as_posix() for path in CONFIGS.rglob("*.yaml"))


def _interface(root):
    from udlens_cli.main import COMMANDS

    names = {}
    for package in re.findall(r"^::: (\S+)", (root / "docs/reference.md").read_text(), re.M):
        names |= _names(importlib.import_module(package))
    recipes = ("tagger", "vib-continuous", "lens", "judge", "causal")  # one of each task
    commands = [*COMMANDS, *(f"fit --config={recipe}" for recipe in recipes)]
    commands.append("fit --config=lens --data.stream=attention")
    return {"names": names, "options": {c: options(c) for c in commands}, "configs": configs()}


def _commands_in(script):
    """What follows `udlens` in a shell script, with each loop's variable at its first value."""
    script = script.replace("\\\n", " ")
    variables = dict(re.findall(r'^(\w+)="(.*?)"', script, re.M))
    variables |= dict(re.findall(r"^for (\w+) in (\S+)", script, re.M))
    lines = Template(re.sub(r'^\w+=".*', "", script, flags=re.M)).safe_substitute(variables)
    for command in re.findall(r"\budlens(?:_cli)? +([^|>#\n]+)", lines):
        yield shlex.join(shlex.split(command))


def _docs(root):
    python, commands = {}, []
    for page in (root / "README.md", *sorted(root.glob("docs/*.md"))):
        text = page.read_text("utf-8")
        blocks = re.findall(r"```(\w*)\n(.*?)```", text, re.S)
        if own := [block for language, block in blocks if language == "python"]:
            python[page.name] = own
        scripts = [block for language, block in blocks if language == "sh"]
        for script in (*scripts, *re.findall(r"`(udlens \w+ [^`\n]+)`", text)):
            commands += _commands_in(script)
    cells = json.loads((root / "docs/tutorial.ipynb").read_text("utf-8"))["cells"]
    python["tutorial.ipynb"] = [
        "".join(line for line in cell["source"] if not line.startswith("%"))
        for cell in cells
        if cell["cell_type"] == "code"
    ]
    uses = re.findall(r"Use it with `(.*?)`", (root / "docs/architecture.md").read_text("utf-8"))
    return {"python": python, "uses": uses, "commands": list(dict.fromkeys(commands))}


if __name__ == "__main__":
    import udlens

    for name, read in (("interface", _interface), ("docs", _docs)):
        content = json.dumps(read(Path(udlens.__file__).parents[1]), indent=0)
        Path(sys.argv[1], f"{name}.json").write_text(content + "\n")
