"""Surprisals against plain transformers and enumeration, and the command's files."""

import gzip
import itertools
import logging
import math
import re
import subprocess

import conllu
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from architectures import saved, tiny_model, tokenizer
from helpers import COMMAND, INPUTS, TINY_BERT, refusal, udlens
from test_language_models import log_softmax, model_of, with_mask
from test_predict import REFUSED, inputs
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from udlens import UdlensError
from udlens.lens import judge, surprisal
from udlens.text.spacing import SpacedWords, written
from udlens.treebank import read
from udlens.treebank.reader import parse_conllu

WRITTEN = sorted([*(INPUTS / "written").iterdir(), *(INPUTS / "kept").iterdir()])
DOCUMENTS = """\
# newdoc id = a
# sent_id = a1
1\tab

1\tba
2\tb

1\ta

# newdoc
1\tba
2\tb

"""


def documents():
    return re.sub(r"(?m)^(\d.*)$", r"\1" + "\t_" * 8, DOCUMENTS)


def small(kind):
    """A tokenizer for words of a and b."""
    mark = {"bytes": "Ġ", "sentencepiece": "▁", "wordpiece": "##"}[kind]
    pieces = ["<unk>", "<s>", "</s>", "0", "a", "b", f"{mark}a", f"{mark}b", mark, "Ċ", "ab"]
    ids = {piece: i for i, piece in enumerate(pieces)}
    if kind == "wordpiece":
        backend = Tokenizer(models.WordPiece(ids, unk_token="<unk>"))
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    else:
        backend = Tokenizer(models.BPE(ids, [(mark, "a"), (mark, "b")], unk_token="<unk>"))
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        if kind == "bytes":
            backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
            backend.decoder = decoders.ByteLevel()
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def favouring(cutter, **logits):
    """A random decoder whose logits are shifted: by `others`, unless a piece is named."""
    model, others = tiny_model("gptj", "AutoModelForCausalLM"), logits.pop("others")
    with torch.no_grad():
        model.lm_head.bias += others
        for piece, shift in logits.items():
            model.lm_head.bias[cutter.get_vocab()[piece]] += shift - others
    return model


def probability(model, cutter, pieces, then):
    """Of a text's beginning, with any of some pieces after it."""
    ids = cutter.convert_tokens_to_ids(["<s>", *pieces])
    found = log_softmax(model, ids).double().exp()
    after = found[-1, cutter.convert_tokens_to_ids(then)].sum()
    return (found[range(len(ids) - 1), ids[1:]].prod() * after).item()


@pytest.mark.parametrize(
    "kind, boundary, pieces, ends",
    [
        ("bytes", "space", "b a|Ġa|Ġ 0 b", "Ġa Ġb Ġ"),
        ("bytes", "any", "b a|Ġa|Ġ 0 b", "Ġa Ġb Ġ Ċ <s> </s>"),
        ("sentencepiece", "space", "▁b a|▁a|▁ 0 b", "▁a ▁b ▁"),
        ("wordpiece", "space", "b ##a|a|0 ##b", "<unk> <s> </s> 0 a b ab Ċ"),
    ],
)
def test_a_word_and_its_end_given_the_words_before_and_theirs(kind, boundary, pieces, ends):
    model, cutter, words = model_of("llama"), small(kind), [w.split() for w in pieces.split("|")]
    beginnings = itertools.accumulate(words)
    reached = [1, *(probability(model, cutter, own, ends.split()) for own in beginnings)]
    found = surprisal(model, [["ba", "a", "0b"]], tokenizer=cutter, boundary=boundary)
    assert found.surprisal.tolist() == pytest.approx(-np.diff(np.log(reached)), abs=1e-4)
    assert found.pieces.tolist() == [*map(len, words)]


def test_the_words_that_can_come_next_sum_to_1_with_the_end():
    cutter = small("bytes")
    model = favouring(cutter, others=-60, a=-3, b=-3, Ġa=0, Ġb=0, **{"</s>": 0})
    words = ["".join(own) for n in range(1, 8) for own in itertools.product("ab", repeat=n)]

    def total(boundary):
        found = surprisal(model, [["ba", w] for w in words], tokenizer=cutter, boundary=boundary)
        return np.exp(-found.surprisal[1::2]).sum()

    def before(*pieces, then):
        return probability(model, cutter, ["b", "a", *pieces], then)

    end = before(then=["</s>"]) / before(then=["</s>", "Ġa", "Ġb"])
    assert total("any") + end == pytest.approx(1, abs=1e-4)
    last = sum(before(f"Ġ{word[0]}", *word[1:], then=["</s>"]) for word in words[:62])
    assert total("space") + last / before(then=["Ġa", "Ġb"]) == pytest.approx(1, abs=1e-4)
    assert 0.05 < end < 0.95


def test_a_word_that_is_certain_has_no_surprisal_below_0():
    cutter = small("sentencepiece")
    model = favouring(cutter, others=-80, **{"▁a": 0})
    found = surprisal(model, [["a"] * 30], tokenizer=cutter).surprisal
    assert [f"{value:.4f}" for value in found] == ["0.0000"] * 30


@pytest.fixture(scope="module")
def gpt2():
    """Its own tokenizer, with random weights."""
    cutter = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    return model_of("gpt2", vocab_size=len(cutter), n_positions=128), cutter


def test_a_sum_over_words_has_each_piece_of_the_text_once(gpt2):
    (model, cutter), sentences = gpt2, [s for file in WRITTEN for s in read(file)]
    spaces = [i for piece, i in cutter.get_vocab().items() if piece[0] == "Ġ"]
    plain, moved = (
        surprisal(model, sentences, tokenizer=cutter, boundary=own) for own in ("none", "space")
    )
    for number, sentence in enumerate(sentences, 1):
        text, _ = written(SpacedWords.of(sentence))
        ids = [cutter.bos_token_id, *cutter(text).input_ids]
        logprobs = log_softmax(model, ids).double()
        total = -logprobs[range(len(ids) - 1), ids[1:]].sum().item()
        end = 0 if text.endswith("。") else -logprobs[-1, spaces].logsumexp(0).item()
        sums = [table.surprisal[table.sentence == number].sum() for table in (plain, moved)]
        assert sums == pytest.approx([total, total + end], abs=1e-3)
    assert moved.surprisal.min() >= 0


def test_words_that_share_pieces_or_have_no_space_after_them(gpt2):
    model, cutter = gpt2
    file = INPUTS / "written/contraction.conllu"
    found = surprisal(model, file, tokenizer=cutter, boundary="none")
    ids = [cutter.bos_token_id, *cutter("Otters don't sleep.").input_ids]
    *_, don, t, sleep, stop = -log_softmax(model, ids)[range(len(ids) - 1), ids[1:]].numpy()
    assert found.surprisal[-4:].tolist() == pytest.approx([don / 2, don / 2 + t, sleep, stop], 1e-4)
    assert found.form[found.shared == 1].tolist() == ["de", "le", "do", "n't"]
    assert found.region.tolist() == [1, 2, 3, 4, 4, 5, 5, 1, 2, 2, 3, 3]
    assert found.surprisal[3] == found.surprisal[4]


def test_a_tokenizer_of_bytes_with_no_offsets():
    model, cutter = model_of("llama", vocab_size=384), transformers.ByT5Tokenizer()
    ids = [model.config.bos_token_id, *(byte + 3 for byte in "é a bc ".encode())]
    pieces = -log_softmax(model, ids)[range(len(ids) - 1), ids[1:]].numpy()
    found = surprisal(model, [["é"], ["a", "bc"]], tokenizer=cutter, context=1)
    assert found.surprisal.tolist() == pytest.approx(np.add.reduceat(pieces, [0, 3, 5]), abs=1e-4)


def test_a_masked_model_gives_what_judge_sums(caplog):
    sentences = [s for file in WRITTEN for s in read(file)]
    found = surprisal(TINY_BERT, sentences)
    texts = [written(SpacedWords.of(sentence))[0] for sentence in sentences]
    pairs = [{"good": text, "bad": "no"} for text in texts]
    unspaced = pairs[texts.index("水獺喜歡吃魚。")]
    unspaced |= {"segmented_good": "水獺 喜歡 吃 魚 。", "segmented_bad": "no"}
    expected = -judge(TINY_BERT, pairs).pairs.logprob_good
    assert found.groupby("sentence").surprisal.sum().tolist() == pytest.approx(expected, abs=1e-3)
    assert found.attrs == {"masked": True, "device": "cpu", "precision": "32"}
    assert found[found.pieces == 0][["form", "surprisal"]].values.tolist() == [["\u200b", 0]]
    assert "😀" in found.form[found.unknown == 1].tolist()
    warnings = "\n".join(r.getMessage() for r in caplog.records if r.levelno == logging.WARNING)
    for said in ("pseudo-surprisals", "have an unknown piece", "get no piece"):
        assert said in warnings


def test_a_sentence_that_the_tokenizer_drops_whole():
    assert surprisal(TINY_BERT, [["\u200b"]]).surprisal.tolist() == [0]


@pytest.mark.parametrize("kind", ["llama", "mamba"])
def test_past_its_window_a_decoder_reads_half_a_window_or_more(kind):
    model, cutter = model_of(kind), small("sentencepiece")
    cutter.model_max_length = 9
    words = np.random.default_rng(0).choice(["a", "b"], 21).tolist()
    ids, expected = cutter.convert_tokens_to_ids([f"▁{word}" for word in words]), []
    for place, piece in enumerate(ids):
        start = 14 if place == 20 else max(0, place // 4 * 4 - 4)
        expected.append(-log_softmax(model, [1, *ids[start:place]])[-1, piece].item())
    found = surprisal(model, [words], tokenizer=cutter, boundary="none")
    assert found.surprisal.tolist() == pytest.approx(expected, abs=1e-4)
    assert surprisal(model, [words], tokenizer=cutter).surprisal.min() >= 0


def test_past_its_window_a_masked_model_has_each_word_in_the_middle():
    model, cutter = model_of("bert"), with_mask()
    cutter.model_max_length = 8
    found = surprisal(model, [[*"abcdef", "g" * 20]], tokenizer=cutter)
    alone = surprisal(model, [[*"bcd"]], tokenizer=cutter)
    assert found.surprisal[2] == pytest.approx(alone.surprisal[1], abs=1e-4)
    assert found.pieces.tolist() == [2] * 6 + [21]


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece", "masked"])
def test_context_is_the_earlier_sentences_of_the_document(kind):
    model, cutter = (
        (model_of("bert"), with_mask()) if kind == "masked" else (model_of("llama"), small(kind))
    )

    def scored(text, **options):
        return surprisal(model, text, tokenizer=cutter, **options).surprisal.tolist()

    alone = [["ab"], ["ab", "ba", "b"], ["ba", "b", "a"], ["ab", "ba", "b", "a"], ["ba", "b"]]
    first, second, third, whole, other = (scored([words]) for words in alone)
    for context, last in ((1, third[-1]), (5, whole[-1])):
        expected = pytest.approx([*first, *second[1:], last, *other], abs=1e-4)
        assert scored(parse_conllu(documents().split("\n")), context=context) == expected
    assert scored(conllu.parse(documents()), context=5) == expected


def test_no_space_comes_between_sentences_that_are_written_with_none(caplog):
    model, cutter = model_of("llama"), tokenizer()
    cutter.backend_tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    cutter.add_tokens(["水", "魚", "\n"])
    apart = [SpacedWords([word], [False]) for word in "水魚"]
    found = surprisal(model, apart, tokenizer=cutter, context=1)
    ids = cutter.convert_tokens_to_ids(["<s>", "水", "魚"])
    expected = -log_softmax(model, ids)[[0, 1], ids[1:]]
    assert found.surprisal.tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    assert "has no '# newdoc'" in caplog.text


@pytest.mark.parametrize(
    "words, text", [("水 魚 ab cd 水", "水魚ab cd水"), ("ab 水 cd", "ab 水 cd")]
)
def test_chinese_that_is_divided_by_spaces_is_read_with_none(words, text, gpt2):
    model, cutter = gpt2
    found = surprisal(model, [words.split()], tokenizer=cutter, boundary="none")
    ids = [cutter.bos_token_id, *cutter(text).input_ids]
    expected = -log_softmax(model, ids)[range(len(ids) - 1), ids[1:]].sum()
    assert found.surprisal.sum() == pytest.approx(expected.item(), abs=1e-3)


@pytest.mark.parametrize(
    "kind, options, cause",
    [
        ("llama", {"boundary": "word"}, "no boundary 'word'"),
        ("llama", {"context": -1}, "context"),
        ("bert", {"boundary": "any"}, "masked model"),
    ],
)
def test_wrong_options(kind, options, cause):
    with pytest.raises(UdlensError, match=cause):
        surprisal(model_of(kind), [["a"]], tokenizer=with_mask(), **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved(model_of("llama"), tmp_path_factory.mktemp("decoder"))


@pytest.fixture
def run(folder, tmp_path):
    def output_of(file, *options, name="out.conllu"):
        udlens("surprisal", folder, "--input", file, "--output", tmp_path / name, *options)
        return (tmp_path / name).read_bytes()

    return output_of


def test_files_as_tools_save_them_give_the_clean_output(run):
    assert {*map(run, (INPUTS / "same").iterdir())} == {run(INPUTS / "clean.conllu")}


@pytest.mark.parametrize(
    "file", [*WRITTEN, INPUTS / "treebanks/extra-columns/x-dev.conllu"], ids=lambda f: f.name
)
def test_every_word_gets_a_surprisal_and_all_else_is_kept(run, file):
    output = run(file).decode()
    restored, count = re.subn(r"(?:\||(\t))Surprisal=\d+\.\d{4}", r"\1", output)
    assert re.sub(r"\t(?=[\t\n])", "\t_", restored) == file.read_bytes().decode()
    assert count == sum(map(len, read(file)))


def test_a_file_with_no_misc_gains_it(run):
    file = INPUTS / "treebanks/plus/x-dev.conllup"
    assert re.sub(rb"\tSurprisal=[\d.]+| MISC", b"", run(file)) == file.read_bytes()


@inputs("refused")
@pytest.mark.parametrize("name", ["out.conllu", "out.csv"])
def test_a_refused_file_leaves_the_output_alone(run, folder, file, name, tmp_path, capsys):
    precious, (line, cause) = run(INPUTS / "clean.conllu", name=name), REFUSED[file.stem]
    message = refusal(capsys, "surprisal", folder, "--input", file, "--output", tmp_path / name)
    assert re.search(f"{re.escape(str(file))}, line {line}: .*{cause}", message)
    assert [own.read_bytes() for own in tmp_path.iterdir()] == [precious]


@inputs("text")
def test_untokenised_text_is_warned_of(run, folder, file, capsys):
    assert run(file).count(b"Surprisal=") == len(surprisal(folder, file))
    assert "pipe in a tokeniser's CoNLL-U" in capsys.readouterr().err


def test_tables_have_the_notebooks_rows_in_any_buffer(run, folder, tmp_path):
    (file := tmp_path / "in.conllu").write_text(documents().replace("\ta\t", '\t=a,"\t'))
    expected = surprisal(folder, file, context=2).replace('=a,"', "'=a,\"")
    for name, separator, words in (("a.csv", ",", 1), ("a.TSV", "\t", 3), ("a.tsv.gz", "\t", 99)):
        run(file, "--context=2", f"--buffer_words={words}", name=name)
        found = pd.read_csv(tmp_path / name, sep=separator, keep_default_na=False)
        pd.testing.assert_frame_equal(found, expected, atol=2e-4)
    assert gzip.decompress((tmp_path / name).read_bytes()).startswith(b"sentence\tsent_id\t")
    assert expected.sent_id.tolist() == ["a1", *[""] * 5]


def test_what_a_user_made_is_never_replaced(run, folder, tmp_path, capsys):
    (file := tmp_path / "in.conllu").write_text(documents())
    table = run(file, name="times.csv").replace(b"unknown\n", b"unknown,time\n")
    precious = {
        "times.csv": table,
        "text.txt": b"a b\n",
        "gold": (INPUTS / "clean.conllu").read_bytes(),
    }
    for name, content in precious.items():
        (output := tmp_path / name).write_bytes(content)
        source = output if name == "text.txt" else file
        message = refusal(capsys, "surprisal", folder, "--input", source, "--output", output)
        assert "left as it was" in message
        assert output.read_bytes() == content
    assert run(file) == run(file, name="in.conllu")


def test_a_pipe_answers_at_once_and_needs_no_training_packages(folder, tmp_path):
    for name in ("callbacks", "datamodules", "lightning_modules", "lightning", "wandb", "umap"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    command = [*COMMAND, "surprisal", folder, "--buffer_words=1", "--precision=bf16"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, cwd=tmp_path, text=True) as pipe:
        pipe.stdin.write("otters\n")
        pipe.stdin.flush()
        row = pipe.stdout.readline()
        assert "bfloat16" in pipe.communicate()[1]
    assert pipe.returncode == 0
    assert 0 < float(row.partition("\tSurprisal=")[2]) < math.inf


def test_a_model_that_is_not_found_gets_no_option_of_another_command(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(UdlensError, match=r"cannot find .*no network.* its folder instead$"):
        surprisal("nobody/nothing", [["a"]])
