"""The shipped recipes, fragments and sweeps, found by name."""

from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.files import cache_dir, write_text
from udlens.studies import STUDIES

_PACKAGE = Path(__file__).parent
#: Inside the package in a wheel, and beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
RECIPES, FRAGMENTS, SWEEPS = CONFIGS, CONFIGS / "fragments", CONFIGS / "sweeps"


def names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))


def find_config(name: str) -> Path:
    """A YAML file by path, or a shipped recipe or fragment by name."""
    if found := _find(name, RECIPES, FRAGMENTS):
        return found
    if name in STUDIES:  # one whose recipe would only name its task needs no file
        write_text(found := cache_dir() / "recipes" / f"{name}.yaml", f"task: {name}\n")
        return found
    raise UdlensError(
        f"there is no file or recipe {name!r}. Recipes: {', '.join(names(RECIPES))}. Fragments: "
        f"{', '.join(names(FRAGMENTS))}"
    )


def find_sweep(name: str) -> Path:
    if found := _find(name, SWEEPS, CONFIGS):
        return found
    raise UdlensError(
        f"there is no file or shipped sweep {name!r}; choose from {', '.join(names(SWEEPS))}"
    )


def _find(name: str, *folders: Path) -> Path | None:
    stem = name.removeprefix("configs/").removesuffix(".yaml")
    candidates = [Path(name).expanduser(), *(folder / f"{stem}.yaml" for folder in folders)]
    return next((path for path in candidates if path.is_file()), None)
