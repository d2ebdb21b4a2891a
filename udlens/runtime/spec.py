"""How a model is read. Each option is declared here, and nowhere else.

A field becomes an option of the commands and the DataModules under its own name, and of the
notebook's calls without `encoder_`. Unless it is at its default, a checkpoint keeps it, the cache's
key covers it, and a trained model refuses another value.
"""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Literal, Self, get_args, get_origin

from udlens._util.errors import UdlensError

Pooling = Literal["mean", "first", "last"]
Precision = Literal["32", "bf16", "fp16"]
DeviceMap = Literal["auto", "balanced", "balanced_low_0", "sequential"]


def _short(option: Field) -> str:
    return option.name.removeprefix("encoder_")


@dataclass(frozen=True, kw_only=True)
class LoadingSpec:
    """How a transformer is loaded. In a function's call, these options go without `encoder_`.

    Args:
        encoder_precision: bf16 and fp16 load a transformer in half the memory, and run it faster
            on a GPU. Unset: on a GPU the precision that it was saved in, and on a CPU 32.
        encoder_device_map: Spread a transformer that is too large for one device over several.
    """

    encoder_precision: Precision | None = None
    # `free`: a trained model may be given another. `incidental`: it changes no vector.
    encoder_device_map: DeviceMap | None = field(
        default=None, metadata={"free": True, "incidental": True}
    )

    def check(self) -> None:
        """For what a user gives. The record of a source of their own may hold other values."""
        for option in fields(self):
            value = getattr(self, option.name)
            for kind in (option.type, *get_args(option.type)):
                if get_origin(kind) is Literal and value not in (option.default, *get_args(kind)):
                    choices = " or ".join(map(repr, get_args(kind)))
                    raise UdlensError(f"there is no {_short(option)} {value!r}; give {choices}")

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From a notebook's call, in which None leaves an option unset."""
        names = {_short(option): option.name for option in fields(cls)}
        if unknown := options.keys() - names.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return cls(**{names[name]: value for name, value in options.items() if value is not None})


@dataclass(frozen=True, kw_only=True)
class ReadingSpec(LoadingSpec):
    """How a word's vector is taken from a model. It has the options of `LoadingSpec` too.

    Args:
        pooling: How a word's pieces become one vector.
        as_written: Whether a transformer reads each sentence's text whole, or its words one by one
            with a space before each. Unset: as in training, or else whole.
        language: For a model that marks each text with its language, such as NLLB. Unset: the
            one that the names of the treebank's files give.
    """

    pooling: Pooling = "mean"
    as_written: bool | None = None
    language: str | None = field(default=None, metadata={"free": True})

    @classmethod
    def of_record(cls, saved: Mapping[str, Any]) -> Self:
        given = {_short(option): saved.get(_short(option)) for option in fields(cls)}
        unsaid = {"as_written": False, "precision": "32"}
        return cls.of(**given | {name: saved.get(name, usual) for name, usual in unsaid.items()})

    def _given(self) -> dict[Field, Any]:
        values = {option: getattr(self, option.name) for option in fields(self)}
        return {option: value for option, value in values.items() if value != option.default}

    def record(self) -> dict[str, Any]:
        """Beside the pooling, which every source records. 32 and word by word go without saying."""
        given = replace(self, pooling="mean")._given().items()
        said = {_short(option): value for option, value in given if value}
        return {name: value for name, value in said.items() if (name, value) != ("precision", "32")}

    def changed_by(self, asked: "ReadingSpec") -> Self:
        """A trained model's spec, with what a later command asks for."""
        for option, value in asked._given().items():
            if value != (trained := getattr(self, option.name)) and not option.metadata.get("free"):
                raise UdlensError(
                    f"this model was trained with --data.{option.name} {trained}; keep it"
                )
        return replace(self, **{option.name: value for option, value in asked._given().items()})


INCIDENTAL = {_short(option) for option in fields(ReadingSpec) if "incidental" in option.metadata}
