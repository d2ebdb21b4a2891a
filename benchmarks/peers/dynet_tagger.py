"""The tagger's architecture in DyNet, at one sentence an update. Prints words a second."""

import json
import sys
import time
from pathlib import Path

import dynet as dy


def main(data: Path) -> None:
    task = json.loads(data.read_text())
    model = dy.ParameterCollection()
    embedding = model.add_lookup_parameters((task["alphabet"], 256))
    forward, backward = (dy.LSTMBuilder(1, 256, 64, model) for _ in range(2))
    words = dy.BiRNNBuilder(2, 128, 128, model, dy.LSTMBuilder)
    words.set_dropout(0.5)
    heads = [
        [model.add_parameters(shape) for shape in ((n, 128), n, (n, n), n)]
        for n in task["tag_sets"]
    ]
    trainer = dy.MomentumSGDTrainer(model, 0.01, 0.9)
    started = time.perf_counter()
    for sentence in task["sentences"]:
        dy.renew_cg()
        vectors = []
        for characters, _ in sentence:
            inputs = [embedding[c] for c in characters]
            ends = [
                forward.initial_state().transduce(inputs)[-1],
                backward.initial_state().transduce(inputs[::-1])[-1],
            ]
            vectors.append(dy.concatenate(ends))
        losses = [
            dy.pickneglogsoftmax(
                dy.affine_transform([b2, w2, dy.tanh(dy.affine_transform([b1, w1, state]))]), tag
            )
            for state, (_, tags) in zip(words.transduce(vectors), sentence, strict=True)
            for (w1, b1, w2, b2), tag in zip(heads, tags, strict=True)
        ]
        dy.esum(losses).backward()
        trainer.update()
    print(sum(map(len, task["sentences"])) / (time.perf_counter() - started))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
