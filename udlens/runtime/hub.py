"""A Hugging Face model's files: where they are, and opening them with none of their own code."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from udlens._util.errors import UdlensError, first_line
from udlens._util.files import hash_files, read_json
from udlens.runtime.configs import DEPTH_KEYS, depth_of
from udlens.runtime.identity import ADAPTER_CONFIG, CONFIG, model_files
from udlens.runtime.spec import Precision

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_HALVES: dict[str, Precision] = {"bfloat16": "bf16", "float16": "fp16"}


@dataclass(frozen=True)
class ModelFiles:
    """A folder, or one commit of a repository on the hub."""

    location: str
    #: That commit.
    revision: str | None
    #: The same for the same weights, wherever they lie.
    version: str
    #: The folder itself, or the hub's cache of the commit.
    folder: Path
    #: The model that these files adapt, if they are a PEFT adapter alone.
    base: "ModelFiles | None" = None

    @classmethod
    def find(cls, name: str, may_adapt: bool = True) -> "ModelFiles":
        """From a folder, a hub name, or `name@revision`."""
        if Path(name).is_dir():
            folder, revision = Path(name).resolve(), None
            location, version = str(folder), hash_files(model_files(folder))
        else:
            location, _, asked = name.partition("@")
            folder = hub_config(location, asked or None).parent
            version = revision = folder.name
        # Of a repository, only the config has been fetched so far.
        whole = (folder / CONFIG).exists() and (revision or has_weights(folder))
        if whole or not (may_adapt and (folder / ADAPTER_CONFIG).exists()):
            return cls(location, revision, version, folder)
        adapter = read_json(folder / ADAPTER_CONFIG)
        named = "@".join(filter(None, map(adapter.get, ("base_model_name_or_path", "revision"))))
        try:
            base = cls.find(named or "unnamed", may_adapt=False)
        except UdlensError as error:
            raise UdlensError(
                f"{location} is a PEFT adapter, and the model that its {ADAPTER_CONFIG} names as "
                f"base_model_name_or_path is needed too: {error}"
            ) from None
        return cls(location, revision, adapted_version(version, base.version), folder, base)

    @property
    def weights(self) -> "ModelFiles":
        """The files that hold the model's config and its full weights."""
        return self.base or self

    def config(self) -> Any:
        return pretrained("AutoConfig", self.weights.location, self.weights.revision)

    def tokenizer(self, **options: object) -> Any:
        """An adapter's own, if it has one."""
        if self.base and not any(map(self.has, ("tokenizer_config.json", "tokenizer.json"))):
            return self.base.tokenizer(**options)
        options["split_special_tokens"] = True
        return pretrained("AutoTokenizer", self.location, self.revision, **options)

    def _settings(self) -> dict[str, Any]:
        """The config as it is written, which takes no slow import."""
        settings = read_json(self.weights.folder / CONFIG)
        return settings if isinstance(settings, dict) else {}

    def precision(self) -> Precision:
        """The one that it was saved in. A model of text and images may name only its parts'."""
        settings = self._settings()
        parts = [part for part in (settings, settings.get("text_config")) if isinstance(part, dict)]
        names = (part.get(key) for part in parts for key in ("dtype", "torch_dtype"))
        return _HALVES.get(str(next(filter(None, names), None)), "32")

    def depth(self) -> int:
        """The text model's blocks."""
        settings = self._settings()
        nested = any(isinstance(v, dict) and v.get("model_type") for v in settings.values())
        depths = {depth for key in DEPTH_KEYS if isinstance(depth := settings.get(key), int)}
        if len(depths) == 1 and not nested:
            return depths.pop()
        return depth_of(self.config() if "model_type" in settings else None, self.location)

    def has(self, name: str) -> bool:
        """Whether there is such a file, which is then in `folder`."""
        if self.revision is None:
            return (self.folder / name).exists()
        from transformers.utils import cached_file

        quiet = dict.fromkeys(
            ("_raise_exceptions_for_missing_entries", "_raise_exceptions_for_connection_errors"),
            False,
        )
        with loading("the encoder", self.location):
            return bool(cached_file(self.location, name, revision=self.revision, **quiet))


def adapted_version(adapter: str, base: str) -> str:
    return hashlib.sha256(f"{adapter} {base}".encode()).hexdigest()


def has_weights(folder: Path) -> bool:
    return any(file for pattern in WEIGHT_FILES for file in folder.glob(pattern))


def hub_config(name: str, revision: str | None) -> Path:
    """The config file of a model or else of an adapter. Its folder is named after the revision."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetch(file: str) -> Path:
        cached = try_to_load_from_cache(name, file, revision=revision)
        if cached and not isinstance(cached, str) and file == CONFIG:  # known to be missing
            return fetch(ADAPTER_CONFIG)
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(name, file, revision=revision)
        )

    with asking_the_hub(f"the encoder {name!r}", name):
        for file in (CONFIG, ADAPTER_CONFIG):
            with suppress(RemoteEntryNotFoundError):
                return fetch(file)
    raise UdlensError(
        f"{name} is on the Hugging Face hub, but has no {CONFIG}; choose a repository in the "
        "format of transformers"
    )


@contextmanager
def asking_the_hub(wanted: str, repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client raises its HTTP library's errors too
        _refuse_if_gated(error, repository)
        raise UdlensError(
            f"cannot find {wanted}, as a folder or on the Hugging Face hub "
            f"({first_line(error)}). Check the name and the network, or give its folder instead"
        ) from None


def _refuse_if_gated(error: BaseException | None, name: str) -> None:
    from huggingface_hub.errors import GatedRepoError

    while error and not isinstance(error, GatedRepoError):
        error = error.__cause__
    if error:
        raise UdlensError(
            f"{name} is gated. Ask for access at https://huggingface.co/{name}, and then log in "
            "with `hf auth login` or set HF_TOKEN"
        ) from None


@contextmanager
def loading(part: str, location: str) -> Iterator[None]:
    """Keep transformers quiet, and turn whatever it raises into one message."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except UdlensError:
        raise
    except Exception as error:  # each weight and tokenizer format raises its own kind
        _refuse_if_gated(error, location)
        if "trust_remote_code" in str(error):
            raise UdlensError(
                f"{location} needs code of its own, which udlens never runs; choose a model that "
                "transformers has built in, or load it yourself and pass it in a notebook"
            ) from None
        raise UdlensError(f"cannot load {part} {location}: {first_line(error)}") from None


def pretrained(loader: str, location: str, revision: str | None, **options: object) -> Any:
    """`transformers.<loader>.from_pretrained`, which never prompts and fails in one message."""
    import transformers

    pinned = {"revision": revision} if revision else {}
    with loading("the tokenizer of" if loader == "AutoTokenizer" else "the encoder", location):
        return getattr(transformers, loader).from_pretrained(
            location, trust_remote_code=False, **pinned, **options
        )
