"""Parts that a config or a checkpoint names by class path and options: bottlenecks and heads."""

import functools
import inspect
from typing import Any, Self, TypedDict

from torch import nn

from udlens._util.class_paths import class_path, import_class
from udlens._util.errors import UdlensError
from udlens._util.stored_names import check_stored_names


class Description(TypedDict):
    class_path: str
    init_args: dict[str, Any]


class Configurable(nn.Module):
    """A module whose constructor takes only options, which are kept to make it again."""

    #: The arguments of the outermost constructor, with its defaults filled in.
    options: dict[str, Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        constructor = cls.__init__
        if "__init__" not in vars(cls) and hasattr(constructor, "keeps_options"):
            return

        @functools.wraps(constructor)
        def keeping_options(self: Configurable, *args: Any, **kwargs: Any) -> None:
            constructor(self, *args, **kwargs)
            # The outermost constructor returns last, so its arguments are the ones that stay.
            self.options = _by_name(inspect.signature(constructor).bind(self, *args, **kwargs))

        vars(keeping_options)["keeps_options"] = True
        cls.__init__ = keeping_options  # type: ignore[method-assign]

    def __init__(self) -> None:
        super().__init__()

    def describe(self) -> Description:
        for name, value in self.options.items():
            if name.startswith("*"):
                raise UdlensError(f"a checkpoint keeps options by name; give no values to {name}")
            if not _is_primitive(value):
                raise UdlensError(
                    f"{type(self).__name__}'s option {name} is a {type(value).__name__}, which a "
                    "checkpoint cannot hold; use numbers, text, and lists or dicts of them"
                )
        return {"class_path": class_path(type(self)), "init_args": dict(self.options)}

    @classmethod
    def restore(cls, saved: Description) -> Self:
        check_stored_names(saved["class_path"], "the checkpoint")
        return import_class(saved["class_path"], cls)(**saved.get("init_args", {}))


def _by_name(call: inspect.BoundArguments) -> dict[str, Any]:
    call.apply_defaults()
    options: dict[str, Any] = {}
    for name, value in list(call.arguments.items())[1:]:
        kind = call.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            options |= value
        elif kind is not inspect.Parameter.VAR_POSITIONAL:
            options[name] = value
        elif value:
            options[f"*{name}"] = value
    return options


def _is_primitive(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_primitive, (*value, *value.values())))
    if isinstance(value, list | tuple):
        return all(map(_is_primitive, value))
    return type(value) in (type(None), bool, int, float, str)
