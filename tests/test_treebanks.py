"""Finding, downloading and generating treebanks, and dealing them out to processes."""

import gzip
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import INPUTS, write_conllu

from udlens import UdlensError
from udlens._util.batching import length_batches
from udlens.data.sharding import TrainingShards, evaluation_shards
from udlens.treebank import download, load_treebank
from udlens.treebank.generated import MORPHOLOGIES, Language
from udlens.treebank.gold import check_trees
from udlens.treebank.sentence import FEATS

SENTENCES = Language().sample("train", 100)


def folder_of(tmp_path, **files):
    for name, sentences in files.items():
        write_conllu(tmp_path / f"x-ud-{name.replace('_', '-')}.conllu", sentences)
    return tmp_path


def sizes(treebank):
    return len(treebank.train), len(treebank.dev), len(treebank.test)


def test_train_in_parts_and_gzip(tmp_path):
    folder_of(
        tmp_path,
        train_a=SENTENCES[:30],
        train_b=SENTENCES[30:50],
        dev=SENTENCES[50:60],
        test=SENTENCES[60:],
    )
    part = tmp_path / "x-ud-train-b.conllu"
    part.with_suffix(".conllu.gz").write_bytes(gzip.compress(part.read_bytes()))
    assert sizes(load_treebank(tmp_path)) == (50, 10, 40)  # a file and its own gzip count once
    part.unlink()
    assert [s.forms for s in load_treebank(tmp_path).train] == [s.forms for s in SENTENCES[:50]]


def test_dev_is_held_out_of_train_by_seed(tmp_path):
    folder_of(tmp_path, train=SENTENCES[:80], test=SENTENCES[80:])
    one, same, other = (load_treebank(tmp_path, split_seed=seed) for seed in (1, 1, 2))
    assert sizes(one) == (72, 8, 20) and "no dev" in one.note
    assert one.dev == same.dev != other.dev
    assert not {s.first_line for s in one.dev} & {s.first_line for s in one.train}


def test_a_lone_file_is_split_and_the_note_says_how(tmp_path):
    for location in (folder_of(tmp_path, test=SENTENCES), tmp_path / "x-ud-test.conllu"):
        treebank = load_treebank(location)
        assert sizes(treebank) == (85, 15, 0) and "85 train and 15 dev" in treebank.note


@pytest.mark.parametrize(
    "extra, cause",
    [
        ("test_predicted", "several test files"),
        ("test_2", "several test files"),
        ("notes", "cannot tell"),
    ],
)
def test_a_stray_file_is_never_taken_for_gold(tmp_path, extra, cause):
    with pytest.raises(UdlensError, match=cause):
        load_treebank(folder_of(tmp_path, train=SENTENCES, test=SENTENCES, **{extra: SENTENCES}))


@pytest.fixture
def server(monkeypatch, tmp_path):
    archive, clean = io.BytesIO(), (INPUTS / "clean.conllu").read_bytes()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in (
            "toy-ud-train.conllu",
            "toy-ud-dev.conllu",
            "LICENSE.txt",
            "not-to-release/x-ud-train.conllu",
        ):
            member = tarfile.TarInfo(f"UD_Toy-Test-r2.3/{name}")
            text = clean.replace(b"\t.\t", b"\t!\t") if "dev" in name else clean
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            if self.path != "/UD_Toy-Test/archive/refs/tags/r2.3.tar.gz":
                self.send_error(404)
                return
            self.send_response(200)
            if httpd.requests % 2:  # GitHub often sends no length
                self.send_header("Content-Length", str(len(archive.getvalue())))
            self.end_headers()
            self.wfile.write(archive.getvalue()[: -20 if httpd.requests <= httpd.cuts else None])

        def log_message(self, *_):
            pass

    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    httpd.requests = httpd.cuts = 0
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("UDLENS_UD_URL", f"http://127.0.0.1:{httpd.server_port}")
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_a_download_is_made_once(server):
    assert not download.is_downloaded("Toy-Test")
    assert sizes(load_treebank("Toy-Test")) == sizes(load_treebank("UD_Toy-Test")) == (2, 2, 0)
    assert server.requests == 1 and (download.download("Toy-Test") / "LICENSE.txt").exists()
    assert download.is_downloaded("UD_Toy-Test")


def test_a_download_that_a_copy_left_as_zeros_is_made_again(server):
    file = next(download.download("Toy-Test").glob("*train.conllu"))
    file.write_bytes(bytes(file.stat().st_size))
    assert sizes(load_treebank("Toy-Test")) == (2, 2, 0) and server.requests == 2


@pytest.mark.parametrize("name, release", [("Klingon-X", "2.3"), ("Toy-Test", "2.10")])
def test_an_unknown_name_or_release(server, name, release):
    with pytest.raises(UdlensError, match=f"no folder or treebank {name} .UD {release}"):
        load_treebank(name, release)


def test_a_cut_connection_is_retried_and_leaves_nothing(server, tmp_path):
    server.cuts = 5
    with pytest.raises(UdlensError, match="cut"):
        load_treebank("Toy-Test")
    assert not list(tmp_path.rglob("*.conllu"))
    assert sizes(load_treebank("Toy-Test")) == (2, 2, 0) and server.requests == 6


def test_with_no_network_it_says_how_to_pass_a_folder(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(UdlensError, match="pass a folder"):
        load_treebank("Toy-Test")


@pytest.mark.parametrize("morphology", MORPHOLOGIES)
def test_generated_languages_are_seeded_and_have_trees(morphology):
    one, same, other = (
        load_treebank(f"generated:{morphology}:sentences=50:seed={seed}") for seed in (1, 1, 2)
    )
    check_trees(one.train + one.dev + one.test)
    assert sizes(one) == (50, 10, 10) and one.train == same.train != other.train


@pytest.mark.parametrize("synthesis", ["agglutinative", "fusional"])
def test_the_prefixing_language_mirrors_the_suffixing_one(synthesis):
    suffixing, prefixing = (
        Language(f"{side}-{synthesis}").sample("train", 40) for side in ("suffixing", "prefixing")
    )
    for one, other in zip(suffixing, prefixing, strict=True):
        assert [form[::-1] for form in one.forms] == other.forms
        assert (one.heads, one.column(FEATS)) == (other.heads, other.column(FEATS))


@pytest.mark.parametrize("count", [1, 2, 7, 301])
@pytest.mark.parametrize("world", [1, 2, 3])
def test_shards_cover_each_sentence_once(count, world):
    lengths = np.random.default_rng(count).integers(1, 40, count).tolist()
    evaluation = [evaluation_shards(lengths, 100, rank, world) for rank in range(world)]
    assert all(evaluation)
    assert sorted(i for own in evaluation for s in own if s.weight for i in s.sentence_ids) == list(
        range(count)
    )
    orders = []
    for epoch in range(3):
        plans = [
            TrainingShards(lengths, 100, 1, lambda epoch=epoch: epoch, rank, world)
            for rank in range(world)
        ]
        steps = list(zip(*plans, strict=True))
        assert len(steps) == len(plans[0])
        for step in steps:
            words = [sum(lengths[i] for i in share.sentence_ids) for share in step]
            assert (
                all(words)
                and sum(n for n, share in zip(words, step, strict=True) if share.weight) <= 100
            )
            assert sum(
                n * share.weight for n, share in zip(words, step, strict=True)
            ) == pytest.approx(world)
        orders.append(
            [i for step in steps for share in step if share.weight for i in share.sentence_ids]
        )
        assert sorted(orders[-1]) == list(range(count))
    assert count < 100 or orders[0] != orders[1]


def test_short_epochs_go_on_through_the_data():
    epochs = [
        list(TrainingShards([10] * 120, 100, 1, lambda e=e: e, epoch_words=300)) for e in range(4)
    ]
    assert sorted(i for epoch in epochs for share in epoch for i in share.sentence_ids) == list(
        range(120)
    )


def test_a_long_sentence_is_not_padded_against_many_short_ones():
    assert length_batches([5] * 100 + [900], 2000) == [list(range(100)), [100]]
