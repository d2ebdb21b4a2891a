"""ufal.chu_liu_edmonds, held to one root. Prints its best time and each tree's score as JSON."""

import json
import sys
import timeit

import numpy as np
from ufal.chu_liu_edmonds import chu_liu_edmonds

ROOT_PENALTY = 1e4


def main(path: str) -> None:
    scores = [np.ascontiguousarray(matrix.T, dtype=float) for matrix in np.load(path).values()]
    penalised = [matrix - ROOT_PENALTY * (np.arange(len(matrix)) == 0) for matrix in scores]
    seconds = min(
        timeit.repeat(lambda: [chu_liu_edmonds(m) for m in penalised], number=1, repeat=5)
    )
    trees = [chu_liu_edmonds(matrix)[0][1:] for matrix in penalised]
    totals = [m[np.arange(1, len(m)), heads].sum() for m, heads in zip(scores, trees, strict=True)]
    print(json.dumps({"seconds": seconds, "totals": totals}))


if __name__ == "__main__":
    main(sys.argv[1])
