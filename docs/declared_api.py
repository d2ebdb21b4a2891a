"""A Griffe extension that keeps the reference page to what udlens declares."""

import ast
import re
from itertools import takewhile

import griffe

#: Python, torch and Lightning call these methods, and a user does not.
HOOKS = re.compile(
    r"__(?!init__)\w+__|on_\w+|configure_\w+|\w+_step|\w+_dataloader|(load_)?state_dict"
    r"|setup|teardown|prepare_data"
)


class DeclaredOnly(griffe.Extension):
    def on_attribute_instance(self, *, attr, agent, **_):
        """The `#:` comment above an attribute is its docstring."""
        above = map(str.strip, reversed(agent.code.splitlines()[: attr.lineno - 1]))
        if comment := [line[3:] for line in takewhile(lambda line: line[:2] == "#:", above)]:
            attr.docstring = griffe.Docstring("\n".join(reversed(comment)), parent=attr)

    def on_module_members(self, *, node, mod, **_):
        """Griffe overlooks constants that are unpacked, as in `ID, FORM = range(2)`."""
        for statement in node.body:
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple):
                for name in statement.targets[0].elts:
                    mod.set_member(name.id, griffe.Attribute(name.id, lineno=name.lineno))

    def on_module(self, *, mod, **_):
        """Griffe takes every submodule for public. Ours is so only if its package lists it."""
        if mod.parent:
            mod.public = mod.name in (mod.parent.exports or ())

    def on_package(self, *, pkg, **_):
        """A name that the top package exports too is shown there alone."""
        submodules = (m for m in pkg.members.values() if not m.is_alias and m.is_module)
        for module in submodules if pkg.name == "udlens" else ():
            for name in set(pkg.exports) & set(module.members):
                module.members[name].public = False

    def on_attribute(self, *, attr, **_):
        """A class shows its properties, and only those attributes that it documents."""
        if attr.parent.is_class and not (attr.docstring or "property" in attr.labels):
            attr.parent.del_member(attr.name)

    def on_function(self, *, func, **_):
        if func.parent.is_class and HOOKS.fullmatch(func.name):
            func.parent.del_member(func.name)
