"""The best single-root tree: Chu-Liu-Edmonds in quadratic time, on the host's cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch import Tensor

from udlens._util.compiled import kernel
from udlens._util.transfers import to_device, to_host

#: Fewer scores than these are not worth a thread.
_SCORES_A_THREAD = 50_000


def decode(scores: Tensor, lengths: list[int]) -> Tensor:
    """The head of each word, [word], from scores [sentence, head, dependent] with 0 the root."""
    return decode_later(scores, lengths)()


def decode_later(scores: Tensor, lengths: list[int]) -> Callable[[], Tensor]:
    """Begin to `decode`, on as many threads as torch has. The function waits for the heads.

    The threads wait for a GPU's scores themselves, so the caller can send it more work meanwhile.
    """
    arrived = to_host(scores.detach().float().nan_to_num(0.0, 1e6, -1e6).contiguous())
    device, sizes, threads = scores.device, np.array(lengths), torch.get_num_threads()
    count = max(1, min(threads, len(sizes), scores.numel() // _SCORES_A_THREAD))

    def part(ids: np.ndarray) -> np.ndarray:
        return _decode_batch(arrived().numpy()[ids[0] : ids[-1] + 1], sizes[ids])

    parts = np.array_split(np.arange(len(sizes)), count)
    if scores.is_cpu:  # whose other work would want the same cores
        found = [*(_pool(threads, os.getpid()).map if count > 1 else map)(part, parts)]
        return lambda: torch.from_numpy(np.concatenate(found))
    futures = [_pool(threads, os.getpid()).submit(part, ids) for ids in parts]
    return lambda: to_device(np.concatenate([future.result() for future in futures]), device)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, and so needs a pool of its own."""
    return ThreadPoolExecutor(threads, "udlens-decoding")


@kernel()
def _decode_batch(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    heads = np.empty(lengths.sum(), np.int64)
    start = 0
    for i, n in enumerate(lengths):
        heads[start : start + n] = _best_tree(scores[i], n + 1)[1:]
        start += n
    return heads


@kernel()
def _best_tree(scores: np.ndarray, n: int) -> np.ndarray:
    """Contract cycles among the words, never using the root, until one node is left.

    Giving that node its best root arc and expanding is then the best tree with one root arc: it
    is what the usual algorithm does when a large enough constant is taken off every root arc.
    """
    total = 2 * n
    # For each node, original or contracted: its best score from each original head, and which
    # of its words that arc enters.
    weight, target = np.empty((total, n)), np.empty((total, n), np.int32)
    for d in range(1, n):
        for h in range(n):
            weight[d, h], target[d, h] = scores[h, d], d
    group = np.arange(n)  # the outermost node that holds each word
    parent, chosen = np.full(total, -1), np.zeros(total, np.int64)
    path, on_path = np.empty(total, np.int64), np.zeros(total, np.bool_)
    node, depth, count = 1, 0, n
    while True:
        best = 0
        for h in range(1, n):
            if group[h] != node and (best == 0 or weight[node, h] > weight[node, best]):
                best = h
        chosen[node] = best
        if best == 0:
            break
        path[depth], on_path[node] = node, True
        depth += 1
        node = group[best]
        if not on_path[node]:
            continue
        member = -1
        weight[count] = -np.inf
        while member != node:
            depth -= 1
            member = path[depth]
            parent[member] = count
            given_up = weight[member, chosen[member]]
            for h in range(n):
                gain = weight[member, h] - given_up
                if gain > weight[count, h]:
                    weight[count, h], target[count, h] = gain, target[member, h]
        for h in range(1, n):
            if parent[group[h]] == count:
                group[h] = count
        node = count
        count += 1
    # Outermost first, a node keeps its own arc unless an arc from further out enters it.
    heads, entered = np.zeros(n, np.int64), np.zeros(total, np.bool_)
    for node in range(count - 1, 0, -1):
        if not entered[node]:
            inner = np.int64(target[node, chosen[node]])
            heads[inner] = chosen[node]
            while inner != node:
                entered[inner] = True
                inner = parent[inner]
    return heads
