"""Any parser's tags as safetensors, with an index of the words.

The tensors go through spool files, since the library's writer wants them all in memory.
"""

import json
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np

from udlens.models.parser import Parser, Provenance, Tags
from udlens.storage.outputs import VECTORS, open_output
from udlens.treebank.sentence import Sentence

#: Each tensor's safetensors and numpy types, widest first so that all stay aligned.
_TENSORS = {
    "sentence": ("I64", "<i8"),
    "word": ("I64", "<i8"),
    "tag": ("I64", "<i8"),
    "vectors": ("F32", "<f4"),
    "scales": ("F32", "<f4"),
    "samples": ("F32", "<f4"),
    "forms": ("U8", "u1"),
}


def _arrays(number: int, sentence: Sentence, tags: Tags) -> dict[str, np.ndarray]:
    values = {
        "sentence": [number] * len(sentence),
        "word": range(1, len(sentence) + 1),
        "tag": tags.ids,
        "vectors": tags.vectors,
        "scales": tags.scales,
        "samples": tags.samples,
        "forms": bytearray("".join(form + "\n" for form in sentence.forms).encode()),
    }
    return {name: np.asarray(v, _TENSORS[name][1]) for name, v in values.items() if v is not None}


def write_vectors(
    parser: Parser, sentences: Iterable[Sentence], path: str, seed: int | None = None
) -> None:
    provenance, (sentences, again) = Provenance(parser, seed), tee(sentences)
    tagged = zip(sentences, map(provenance.add, parser.stream_tags(again, seed=seed)), strict=True)
    with open_output(path, VECTORS) as output, ExitStack() as stack:
        folder = Path(path).resolve().parent
        spools = {n: stack.enter_context(tempfile.TemporaryFile(dir=folder)) for n in _TENSORS}
        shapes: dict[str, list[int]] = {}
        for number, (sentence, tags) in enumerate(tagged):
            for name, array in _arrays(number, sentence, tags).items():
                spools[name].write(array.tobytes())
                shapes.setdefault(name, [0, *array.shape[1:]])[0] += len(array)
        paths = parser.network.bottleneck.tag_paths
        about = provenance.describe() | {"paths": paths and json.dumps(paths)}
        metadata = {key: str(value) for key, value in about.items() if value is not None}
        header: dict[str, Any] = {"__metadata__": metadata}
        end = 0
        for name, shape in shapes.items():
            start, end = end, end + spools[name].tell()
            kind = _TENSORS[name][0]
            header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        output.write(len(text).to_bytes(8, "little") + text)
        for name in shapes:
            spools[name].seek(0)
            shutil.copyfileobj(spools[name], output)
