"""How often the 95% intervals cover the truth, with 2 to 100 sentences.

python -m benchmarks.coverage [RUN ...]

A population of sentences is the truth, and samples are drawn from it. The populations are
simulated, or else they are the sums by sentence of the runs that are given.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from udlens.results.sentences import SentenceSums
from udlens.stats.differences import Difference, difference
from udlens.stats.intervals import half_widths, interval_of, share_ends
from udlens.storage.runs import AT_LAYER, RunFolder

SIZES = (2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 70, 100)
SENTENCES = 20_000
#: From sums and counts [sentence, sample] to each sample's ends.
Method = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def share(hits: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size, items = len(counts), counts.sum(0)
    mean = hits.sum(0) / items
    variance = np.square(hits - mean * counts).sum(0) * size / (size - 1) / items**2
    return share_ends(mean, variance, size, items)


def amount(sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, half = sums.sum(0) / counts.sum(0), half_widths(sums, counts)
    return mean - half, mean + half


def gap(gaps: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Between two runs' scores. The permutation test's p-value is taken as low as it can be."""
    rows = zip(gaps.sum(0) / counts.sum(0), *amount(gaps, counts), strict=True)
    size, least_p = len(gaps), 2.0 ** (1 - len(gaps))
    low, high = np.transpose([Difference(*row, least_p, "").of_shares(size)[1:3] for row in rows])
    return low, high


class Population(NamedTuple):
    name: str
    method: Method
    sums: np.ndarray
    counts: np.ndarray

    def coverage(self, size: int, draws: int) -> float:
        sample = np.random.default_rng(size).integers(0, len(self.counts), (size, draws))
        low, high = self.method(self.sums[sample], self.counts[sample])
        truth = self.sums.sum() / self.counts.sum()
        return float(np.mean((low <= truth) & (truth <= high)))


def simulated() -> Iterator[Population]:
    rng = np.random.default_rng(0)
    words = rng.lognormal(2.6, 0.75, SENTENCES).round().clip(1, 150).astype(int)
    # With each, how strongly two items of one sentence may be right or wrong together.
    lengths = {
        "words": (words, (0.02, 0.2)),
        "a few arcs": (rng.geometric(0.55, SENTENCES), (0.1, 0.6)),
        "one pair": (np.ones(SENTENCES, int), (0.5,)),
    }
    for items, (counts, correlations) in lengths.items():
        for accuracy, alike in product((0.5, 0.8, 0.9, 0.95, 0.99), correlations):
            weight = 1 / alike - 1
            ease = rng.beta(accuracy * weight, (1 - accuracy) * weight, SENTENCES)
            name = f"{items}, accuracy {accuracy}, correlation {alike}"
            yield Population(name, share, rng.binomial(counts, ease), counts)
        amounts = {
            "normal": rng.normal(counts, np.sqrt(counts)),
            "exponential by item": rng.gamma(counts),
            "exponential by sentence": counts * rng.exponential(1, SENTENCES),
            "log-normal by sentence": counts * rng.lognormal(0, 0.75, SENTENCES),
        }
        for shape, sums in amounts.items():
            yield Population(f"{items}, {shape}", amount, sums, counts)
        for gains, losses in ((0.01, 0.01), (0.03, 0), (0.1, 0.1), (0.2, 0.05), (0.4, 0.1)):
            won = (gains * rng.gamma(2, 0.5, SENTENCES)).clip(max=1 - losses)
            chances = np.column_stack([won, np.full(SENTENCES, losses), 1 - losses - won])
            up, down, _ = rng.multinomial(counts, chances).T
            yield Population(f"{items}, {gains} won and {losses} lost", gap, up - down, counts)


def of_run(folder: Path) -> Iterator[Population]:
    """Every figure by layer of a lens on test, and its difference from the layer before."""
    rows = RunFolder(folder).table("tables/test_sentences.csv")
    figures = {name.partition(AT_LAYER)[0] for name in rows[0] if AT_LAYER in name}
    numbers = [name for name in rows[0] if name not in ("text", "annotation", "start")]
    table = SentenceSums([{name: float(row[name]) for name in numbers} for row in rows])
    for figure in sorted(figures):
        names = [f"{figure}{AT_LAYER}{layer}" for layer in table.layers(figure)]
        found = {name: own for name in names if (own := table.of(name))}
        is_score = not figure.startswith(("information", "beyond_word"))
        for name, (sums, counts) in found.items():
            method = share if is_score else amount
            yield Population(name, method, sums[counts > 0], counts[counts > 0])
        for (_, (before, counts)), (name, (sums, _)) in pairwise(found.items()):
            gaps, words = (sums - before)[counts > 0], counts[counts > 0]
            yield Population(f"gain of {name}", gap if is_score else amount, gaps, words)


def with_seeds(size: int, draws: int, seeds: int, spread: float) -> tuple[float, float]:
    """The coverage of a difference between two methods, and of the first one's mean score."""
    rng, covered = np.random.default_rng(size), []
    for _ in range(draws):
        counts = rng.lognormal(2.6, 0.75, size).round().clip(1, 150).astype(int)
        # A sentence has its own ease and suits one method better. Each seed is a little off.
        ease = rng.beta(12, 8, size) + rng.normal(0, 0.04, (2, 1, size))
        chances = ease + rng.normal(0, spread, (2, seeds, 1))
        chances[1] += 0.03
        first, second = rng.binomial(counts, chances.clip(0, 1)) * 1.0
        found = difference(first, second, counts).of_shares(size)
        ends = share(first.T, counts[:, None])
        mean = interval_of([*first.sum(1) / counts.sum()], [*ends[0]], [*ends[1]])
        assert mean is not None
        covered.append([found.low <= 0.03 <= found.high, mean[0] <= 0.6 <= mean[1]])
    of_difference, of_mean = np.mean(covered, 0)
    return of_difference, of_mean


def _show(kind: str, found: dict[str, list[float]], sizes: Sequence[int]) -> None:
    table = 100 * np.array([*found.values()])
    worst, at = np.unravel_index(table.argmin(), table.shape)
    print(f"{kind}: worst {table.min():.1f}%, on {[*found][worst]}, with {sizes[at]} sentences")
    for name, row in (("sentences", sizes), ("least", table.min(0)), ("mean", table.mean(0))):
        print(f"  {name:9}", *(f"{value:5.4g}" for value in np.round(row, 1)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN", help="a lens's run folder")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--draws", type=int, default=10_000)
    options = parser.parse_args()
    sizes, draws = options.sizes, options.draws
    populations = [own for run in options.runs for own in of_run(run)] or [*simulated()]
    for method in (share, amount, gap):
        own = [population for population in populations if population.method is method]
        found = {p.name: [p.coverage(size, draws) for size in sizes] for p in own}
        _show(method.__name__, found, sizes)
    if not options.runs:
        both = {
            f"{seeds} seeds of spread {spread}": np.transpose(
                [with_seeds(size, draws // 10, seeds, spread) for size in sizes]
            )
            for seeds, spread in ((2, 0.03), (3, 0), (3, 0.03))
        }
        for place, kind in enumerate(("gap over seeds", "mean over seeds")):
            _show(kind, {name: [*rows[place]] for name, rows in both.items()}, sizes)


if __name__ == "__main__":
    main()
