"""Two-dimensional maps of tags."""

import warnings
from importlib import import_module
from typing import Literal

import numpy as np
import torch

Method = Literal["tsne", "umap"]
MIN_POINTS = 10


def project(points: np.ndarray, method: Method) -> np.ndarray:
    """[point, 2]. Both libraries are imported late: UMAP alone compiles for up to a minute."""
    if np.ptp(points, axis=0).max() < 1e-6 or points.shape[1] < 2:  # compressed to nothing
        return np.zeros((len(points), 2))
    if method == "tsne":
        from sklearn.manifold import TSNE

        tsne = TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=500, random_state=0)
        return tsne.fit_transform(points)
    threads = torch.get_num_threads()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # This gives umap's loops a cache that it can write to.
        import_module("udlens._util.compiled")
        from umap import UMAP

        umap = UMAP(n_neighbors=min(15, len(points) - 1), init="random", random_state=0)
        places = umap.fit_transform(points)
    # Numba's first parallel call raises OpenMP's thread count for the whole process.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return places
