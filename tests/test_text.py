"""The text as it is written: real tokenizers, and the pieces that each word gets."""

import json
import unicodedata

import pytest
import transformers
from architectures import tiny_model, tokenizer
from helpers import INPUTS, SMALL_PARSER, TINY_BERT, shared, write_conllu

from udlens import UdlensError, load
from udlens.embeddings import SpacedWords, open_source
from udlens.embeddings.lookup import restore_source, trained_on
from udlens.lens import activations
from udlens.text.languages import choose_code
from udlens.treebank import Sentence, read

WRITTEN = sorted((INPUTS / "written").glob("*.conllu"))
TOKENIZERS = {
    "wordpiece": TINY_BERT,
    "sentencepiece": "google-t5/t5-small",
    "byte-level": "openai-community/gpt2",
}


def source_with(tokens):
    return open_source(tiny_model("bert", vocab_size=len(tokens)), tokenizer=tokens)


@pytest.fixture(scope="module")
def sources():
    tokenizers = {k: transformers.AutoTokenizer.from_pretrained(v) for k, v in TOKENIZERS.items()}
    tokenizers["bytes"] = transformers.ByT5Tokenizer()  # which gives no offsets
    return {kind: source_with(tokens) for kind, tokens in tokenizers.items()}


def text_of(sentence):
    return next(line for line in sentence.lines if line.startswith("# text = "))[9:]


def spelt(source, alignment):
    """Each word's pieces as text."""
    ids = ([alignment.pieces[i] for i in places] for places in alignment.word_pieces)
    return [source.transformer.tokenizer.decode(own).strip() for own in ids]


def aligned(source, name):
    return source.alignments([SpacedWords.of(s) for s in read(INPUTS / "written" / name)])


@pytest.mark.parametrize("kind", [*TOKENIZERS, "bytes"])
def test_the_model_gets_each_text_with_its_special_tokens_as_text(kind, sources):
    source, sentences = sources[kind], [s for file in WRITTEN for s in read(file)]
    found, tokens = activations(source, sentences, [1]), source.transformer.tokenizer
    assert len(WRITTEN) == 5 and len(found.vectors[1]) == sum(map(len, sentences))
    for sentence, alignment in zip(sentences, found.alignments, strict=True):
        assert alignment.text == text_of(sentence)
        assert not set(alignment.pieces) & set(tokens.all_special_ids) - {tokens.unk_token_id}
        if kind in ("byte-level", "bytes"):
            assert tokens.decode(alignment.pieces) == text_of(sentence)
    assert "/s>" in spelt(source, found.alignments[4])[1].replace(" ", "")


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize(
    "file",
    [
        "English-EWT/en_ewt-ud-dev",
        "Greek-GDT/el_gdt-ud-dev",
        "Turkish-IMST/tr_imst-ud-dev",
        "Coptic-Scriptorium/cop_scriptorium-ud-dev",
        "Thai-PUD/th_pud-ud-test",
    ],
)
def test_treebanks_are_cut_as_their_texts_are(file, kind, sources):
    source, sentences = sources[kind], list(read(shared(f"ud-2.3/UD_{file}.conllu")))
    found = source.alignments([SpacedWords.of(s) for s in sentences])
    own = source.transformer.tokenizer(
        [*map(text_of, sentences)], add_special_tokens=False, verbose=False
    )
    assert [alignment.pieces for alignment in found] == own["input_ids"]
    assert [sum(map(bool, a.word_pieces)) for a in found] == [*map(len, sentences)]


@pytest.mark.parametrize("kind", ["byte-level", "bytes"])
def test_words_divide_a_token_that_they_spell_and_share_one_that_they_do_not(kind, sources):
    source = sources[kind]
    french, english = aligned(source, "contraction.conllu")
    assert spelt(source, french) == ["La", "loutre", "sort", "du", "du", "lac", "."]
    assert french.shared == [False] * 3 + [True] * 2 + [False] * 2
    # GPT-2 cuts don + 't, and the n makes the first piece a part of both words.
    assert spelt(source, english)[1:3] == (["do", "n't"] if kind == "bytes" else ["don", "don't"])
    assert spelt(source, *aligned(source, "clitics.conllu"))[:3] == ["ביתו"] * 3
    assert spelt(source, *aligned(source, "unspaced.conllu")) == ["水獺", "喜歡", "吃", "魚", "。"]


def test_a_tokenizer_with_no_offsets_aligns_as_one_that_has_them(sources, monkeypatch):
    source = sources["byte-level"]
    words = [SpacedWords.of(s) for file in WRITTEN for s in read(file)]
    expected = source.alignments(words)
    monkeypatch.setattr(type(source.transformer.tokenizer), "is_fast", False)
    assert source.alignments(words) == expected


def test_a_bare_mark_of_a_space_is_no_words_piece():
    source = open_source(tiny_model("bert"), 0, "first", tokenizer=tokenizer())
    (alignment,) = source.alignments([["ab", "c"]])
    assert source.transformer.tokenizer.convert_ids_to_tokens(alignment.pieces) == [
        "▁",
        "a",
        "b",
        "▁",
        "c",
    ]
    assert alignment.word_pieces == [[1, 2], [4]]
    first, second = source.type_vectors(["ab", "c"])
    assert (first != second).all()


@pytest.mark.parametrize("as_written", [True, False])
def test_qwens_tokenizer_puts_no_spaces_between_digits(as_written, sources, tmp_path):
    bpe = json.loads(sources["byte-level"].transformer.tokenizer.backend_tokenizer.to_str())[
        "model"
    ]
    qwen = transformers.Qwen2Tokenizer(bpe["vocab"], [*map(tuple, bpe["merges"])])
    tiny_model("qwen2", vocab_size=len(qwen)).save_pretrained(tmp_path)
    qwen.save_pretrained(tmp_path)
    source = open_source(tmp_path, as_written=as_written)
    (alignment,) = source.alignments([["In", "2024", "otters"]])
    assert qwen.decode(alignment.pieces).strip() == "In 2024 otters"
    assert alignment.prefix == [source.transformer.config.bos_token_id]


def test_a_word_that_the_tokenizer_drops_takes_its_neighbours_piece(sources):
    source = sources["wordpiece"]
    some, none = source.alignments([["\u200b", "the", "\u200b", "end"], ["\u200b"]])
    assert some.word_pieces == [[0], [0], [0], [1]] and len(some.pieces) == 2
    assert none.pieces == [source.transformer.tokenizer.unk_token_id] and none.word_pieces == [[0]]


def test_another_normal_form_is_warned_of_and_shared_vectors_are_counted(sources, caplog):
    apart = [[unicodedata.normalize("NFD", "café")]]
    activations(sources["wordpiece"], apart)  # which strips accents, whatever their form
    assert caplog.text == ""
    found = activations(sources["byte-level"], apart)
    assert (
        "NFC" in caplog.text
        and sources["byte-level"].transformer.tokenizer.decode(found.pieces) == apart[0]
    )
    with caplog.at_level("INFO", "udlens"):
        activations(sources["byte-level"], INPUTS / "written" / "clitics.conllu")
    assert "60% of the words share" in caplog.text


def test_a_sentence_is_read_whole_up_to_the_models_own_limit():
    model, words, seen = tiny_model("gpt2", n_positions=1024), ["otter"] * 150, []
    model.wte.register_forward_pre_hook(lambda _, ids: seen.append(ids[0].shape))
    activations(model, [words], [1], tokenizer=tokenizer())
    assert seen[-1] == (1, 2 + 6 * 150)
    assert len(activations(model, [words * 3], [1], tokenizer=tokenizer()).vectors[1]) == 450
    assert seen[-1][1] <= 1024


def test_added_tokens_are_read_if_the_model_has_them_and_are_text_if_not(caplog):
    tokens = tokenizer()
    rows = len(tokens)
    tokens.add_tokens(["otter"])
    tokens.add_special_tokens({"pad_token": "[PAD]"})
    sentences = [["an", "otter"], ["a"]]
    resized = activations(tiny_model("gpt2", vocab_size=rows + 2), sentences, tokenizer=tokens)
    assert resized.pieces[0][-1] == rows and caplog.text == ""
    plain = activations(tiny_model("gpt2", vocab_size=rows), sentences, tokenizer=tokens)
    assert plain.pieces[0] == tokenizer()("an otter", add_special_tokens=False)["input_ids"]
    assert "no embeddings for 1 of" in caplog.text and rows in tokens("otter")["input_ids"]


def translator(kind, folder):
    letters = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz"]
    if kind == "m2m_100":
        tokens = transformers.NllbTokenizer({piece: i for i, piece in enumerate(letters)}, [])
    else:
        tokens = transformers.MBart50Tokenizer([(piece, -1.0) for piece in letters])
    tiny_model(kind, vocab_size=len(tokens), pad_token_id=1).save_pretrained(folder)
    tokens.save_pretrained(folder)
    return tokens


@pytest.mark.parametrize(
    "kind, english, tamil, turkish",
    [("m2m_100", "eng_Latn", "tam_Taml", "tur_Latn"), ("mbart", "en_XX", "ta_IN", "tr_TR")],
)
def test_a_translation_model_is_told_the_language(kind, english, tamil, turkish, tmp_path, caplog):
    tokens, words = translator(kind, tmp_path), [Sentence.from_words(["ab", "c"])]
    names = (
        "ta_ttb-ud-dev.conllu",
        "UD_Turkish-IMST/dev.conllu",
        "cop_x-ud-dev.conllu",
        "a.conllu",
    )
    by_file, by_folder, coptic, unnamed = (write_conllu(tmp_path / n, words) for n in names)

    def codes(*files, **options):
        found = activations(open_source(tmp_path, **options), [s for f in files for s in read(f)])
        assert len(found.vectors[1].unique(dim=0)) == 2 * len(files)
        return [tokens.convert_ids_to_tokens(a.prefix[0]) for a in found.alignments]

    assert codes(by_file, by_folder) == [tamil, turkish] and "WARNING" not in caplog.text
    with pytest.raises(UdlensError, match="gives none; give --data.language"):
        codes(unnamed)
    assert codes(unnamed, language=english) == [english]
    assert codes(unnamed, language="Tamil") == codes(coptic, language="ta") == [tamil]
    with pytest.raises(UdlensError, match="no code for 'cop'.*--data.language"):
        codes(coptic)


def language_read(source, named):
    words = SpacedWords(["ab"], [True])
    words.language = named
    return source.transformer.tokenizer.convert_ids_to_tokens(
        source.alignments([words])[0].prefix[0]
    )


@pytest.mark.parametrize("file, own", [("train.conllu", None), ("cop_x-ud-train.conllu", "cop")])
def test_the_language_that_training_was_told_is_not_forced_on_another(file, own, tmp_path):
    translator("mbart", tmp_path)
    source = open_source(tmp_path, language="ta")
    source = trained_on(
        source, lambda: read(write_conllu(tmp_path / file, [Sentence.from_words(["a"])]))
    )
    restored = restore_source(source.describe())
    assert [language_read(restored, n) for n in (own, None, "tr")] == ["ta_IN", "ta_IN", "tr_TR"]


def test_only_a_released_checkpoint_goes_on_with_the_default_language(tmp_path, caplog):
    translator("mbart", tmp_path)
    saved = open_source(tmp_path).describe()
    with pytest.raises(UdlensError, match="gives none"):
        language_read(restore_source(saved), None)
    released = restore_source({k: v for k, v in saved.items() if not k.startswith("cut")})
    assert [language_read(released, named) for named in (None, "tr")] == ["en_XX", "tr_TR"]
    assert "train it again with --data.language" in caplog.text


def test_a_parser_keeps_its_language_for_text_that_names_none(train, short_test, tmp_path):
    tokens = translator("mbart", tmp_path / "model")
    for split in ("train", "dev"):
        sentences = list(read(short_test / f"toy-ud-{split}.conllu"))[:10]
        write_conllu(tmp_path / "bank" / f"ta_toy-ud-{split}.conllu", sentences)
    options = [f"--data.embeddings={tmp_path / 'model'}", f"--data.treebank={tmp_path / 'bank'}"]
    run = train(
        "tamil", "--config=iden", "--inspection.enabled=false", *SMALL_PARSER, *options, epochs=1
    )
    (alignment,) = load(run).source.alignments([["ab"]])
    assert alignment.prefix == tokens.convert_tokens_to_ids(["ta_IN"])


@pytest.mark.parametrize(
    "language, code",
    [("ar", "arb_Arab"), ("fa", "pes_Arab"), ("zh", "zho_Hans"), ("no", "nob_Latn")]
    + [("hu", "hun_Latn"), ("el", "ell_Grek"), ("kmr", "kmr_Latn"), ("zho_Hant", "zho_Hant")],
)
def test_a_language_finds_its_variety_among_nllbs(language, code):
    codes = transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
    assert choose_code(codes, None, language, "eng_Latn") == code
    for other in ("grc", "la", "fro", "sme"):  # which are near to some that it has
        with pytest.raises(UdlensError):
            choose_code(codes, None, other, "eng_Latn")
