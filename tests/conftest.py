import gc
import math
import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import drawing
import pytest
import shortcuts
from browsing import browser, expect, visit  # noqa: F401
from helpers import DEVICE, SMALL_PARSER, SMALL_TAGGER, SMALL_TAGS, TINY_BERT, udlens, write_conllu
from hypothesis import settings
from sharing import changed_folders, made_once

from udlens.treebank.generated import Language

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(50_000, 10, 10)  # or collecting takes a fifth of the imports' time

if DEVICE == "sim":
    import second_device  # noqa: F401

#: These take longest, so they start first, and no worker is left with one of them at the end.
FIRST = ("test_the_gpu_tests_pass_on_the_simulated_device",)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.name not in FIRST)


def pytest_collection_finish():
    drawing.install()
    shortcuts.install()
    gc.freeze()  # or every full collection would walk all that was imported


def pytest_sessionfinish():
    gc.freeze()  # or pytest and then Python would take seconds to collect what the exit frees


@pytest.fixture(scope="session")
def common(tmp_path_factory, pytestconfig):
    """The folder that all of xdist's workers share."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(pytestconfig, "workerinput") else own


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory, pytestconfig, common):
    """No test touches the user's cache, W&B account or working folder."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "NETRC"):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("UDLENS_CACHE", str(common / "udlens_cache"))
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("UDLENS_UD_URL", "none")
        if not pytestconfig.option.markexpr.startswith("gpu"):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.chdir(home)
        yield


@pytest.fixture(autouse=True)
def figures_only_where_asked(request):
    with drawing.rendered(bool(request.node.get_closest_marker("figures"))):
        yield


@pytest.fixture(autouse=True)
def brief_fits_where_asked(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("brief"):
            patch.setenv(shortcuts.BRIEF, "1")
            shortcuts.shorten_fits(patch.setattr)
        yield


@pytest.fixture(autouse=True)
def shared_folders_are_only_read():
    yield
    assert changed_folders() == [], "copy a shared run before writing to it"


@pytest.fixture(scope="session")
def once(common):
    """`once(name, fill)` is a folder that `fill(folder)` made for all workers. Only read it."""

    def folder(name, fill):
        return made_once(common / "once" / name, fill)

    return folder


def toy(folder, test):
    language = Language("suffixing-agglutinative")
    for split, count in (("train", 300), ("dev", 61), ("test", test)):
        write_conllu(folder / f"toy-ud-{split}.conllu", language.sample(split, count))


@pytest.fixture(scope="session")
def treebank(once):
    """A generated language, with an odd number of dev and test sentences."""
    return once("UD_Toy-Test", lambda folder: toy(folder, test=251))


@pytest.fixture(scope="session")
def short_test(once):
    """`treebank` with the same train and dev, and a test split that takes no time to score."""
    return once("UD_Toy-Short", lambda folder: toy(folder, test=21))


@pytest.fixture(scope="session")
def coins(once):
    """A treebank in which each word has the coin of `planted.Planted` in MISC."""
    import planted  # here, since xdist's controller loads this file and has no use for torch

    def write(folder):
        for split, count in (("train", 400), ("dev", 121), ("test", 31)):
            sentences = Language("isolating").sample(split, count)
            marked = [s.with_misc("Coin", planted.marks(s.forms)) for s in sentences]
            write_conllu(folder / f"{split}.conllu", marked)

    return once("coins", write)


@pytest.fixture(scope="session")
def exported(once):
    """What `udlens report --export` writes for made-up runs with awkward names."""
    import made_up_runs as made_up

    def write(root):
        info, rate = {"treebank": made_up.HOSTILE}, {"val/i_xt": math.log(2)}
        made_up.parser(root / "runs/=1+1 & 50%_", 0.1, info=info, summary=rate)
        made_up.annealed(root / "runs/anneal", made_up.HOSTILE, info)
        made_up.attention(root / "runs/தமிழ்", "a")
        udlens("report", root / "runs", "--output", root / "report.html", "--export", root / "out")

    return once("exported", write) / "out"


def fitted(run, treebank, options, epochs):
    given = [f"--data.treebank={treebank}", f"--run_dir={run}", f"--trainer.max_epochs={epochs}"]
    udlens("fit", *given, *options)
    return run


@pytest.fixture(scope="session")
def train(tmp_path_factory, short_test):
    def fit(name, *options, epochs=3):
        return fitted(tmp_path_factory.mktemp("runs") / name, short_test, options, epochs)

    return fit


@pytest.fixture(scope="session")
def train_once(once, treebank):
    """As `train`, for all workers, with the whole test split and real figures."""

    def fit(name, *options, epochs=3):
        with drawing.rendered(True):
            return once(name, lambda run: fitted(run, treebank, options, epochs))

    return fit


@pytest.fixture(scope="session")
def tagger(train_once):
    options = [*SMALL_TAGGER, "--config=ablation", "--wandb.mode=offline"]
    return train_once("tagger", *options, epochs=4)


@pytest.fixture(scope="session")
def parser(train_once):
    options = [*SMALL_PARSER, *SMALL_TAGS, f"--data.embeddings={TINY_BERT}", "--wandb.mode=offline"]
    return train_once("parser", "--config=vib-continuous", *options)


@pytest.fixture(scope="session")
def on_tagger(tagger):
    return [*SMALL_PARSER, f"--data.embeddings={tagger}"]


@pytest.fixture(scope="session")
def discrete(train_once, on_tagger):
    return train_once("discrete", "--config=vib-discrete", *on_tagger, *SMALL_TAGS)


@pytest.fixture(scope="session")
def annealing(on_tagger):
    return [
        "--config=anneal",
        *on_tagger,
        *SMALL_TAGS,
        "--data.epoch_words=4000",
        "--data.batch_words=200",
        "--anneal.alpha=2.5",
        "--anneal.beta_min=0.005",
    ]


@pytest.fixture(scope="session")
def annealed(train_once, annealing):
    return train_once("anneal", *annealing, epochs=-1)
