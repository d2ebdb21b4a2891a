import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import planted
import pytest
from helpers import DEVICE, SMALL_PARSER, SMALL_TAGGER, SMALL_TAGS, TINY_BERT, udlens, write_conllu
from hypothesis import settings

from udlens.treebank.generated import Language

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

if DEVICE == "sim":
    import second_device  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory, pytestconfig):
    """No test touches the user's cache, W&B account or working folder."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in (
            "UDLENS_CACHE",
            "WANDB_DATA_DIR",
            "WANDB_CACHE_DIR",
            "WANDB_CONFIG_DIR",
            "NETRC",
        ):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("UDLENS_UD_URL", "none")
        if not pytestconfig.option.markexpr.startswith("gpu"):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.chdir(home)
        yield


@pytest.fixture(scope="session")
def treebank(tmp_path_factory):
    """A generated language, with an odd number of dev and test sentences."""
    folder = tmp_path_factory.mktemp("data") / "UD_Toy-Test"
    language = Language("suffixing-agglutinative")
    for split, count in (("train", 300), ("dev", 61), ("test", 251)):
        write_conllu(folder / f"toy-ud-{split}.conllu", language.sample(split, count))
    return folder


@pytest.fixture(scope="session")
def coins(tmp_path_factory):
    """A treebank in which each word has the coin of `planted.Planted` in MISC."""
    folder = tmp_path_factory.mktemp("coins")
    for split, count in (("train", 400), ("dev", 121), ("test", 31)):
        sentences = Language("isolating").sample(split, count)
        marked = [s.with_misc("Coin", planted.marks(s.forms)) for s in sentences]
        write_conllu(folder / f"{split}.conllu", marked)
    return folder


@pytest.fixture(scope="session")
def train(tmp_path_factory, treebank):
    def fit(name, *options, epochs=3):
        run = tmp_path_factory.mktemp("runs") / name
        udlens(
            "fit",
            f"--data.treebank={treebank}",
            f"--run_dir={run}",
            f"--trainer.max_epochs={epochs}",
            *options,
        )
        return run

    return fit


@pytest.fixture(scope="session")
def tagger(train):
    return train("tagger", *SMALL_TAGGER, "--config=ablation", "--wandb.mode=offline", epochs=4)


@pytest.fixture(scope="session")
def parser(train):
    options = [*SMALL_PARSER, *SMALL_TAGS, f"--data.embeddings={TINY_BERT}", "--wandb.mode=offline"]
    return train("parser", "--config=vib-continuous", *options)


@pytest.fixture(scope="session")
def on_tagger(tagger):
    return [*SMALL_PARSER, f"--data.embeddings={tagger}"]


@pytest.fixture(scope="session")
def discrete(train, on_tagger):
    return train("discrete", "--config=vib-discrete", *on_tagger, *SMALL_TAGS)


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
def annealed(train, annealing):
    return train("anneal", *annealing, epochs=-1)
