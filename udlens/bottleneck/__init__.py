"""The information bottleneck: kinds of tags, the weight of their rate, and bounds on it."""

from udlens.bottleneck.base import MLP, PCA, Bottleneck, Code, GoldPOS, Identity, InputSizes
from udlens.bottleneck.clusters import Clusters
from udlens.bottleneck.curve import CategoricalCurve, GaussianCurve
from udlens.bottleneck.tags import TaggedWords, tag_words
from udlens.bottleneck.variational import Categorical, Gaussian, VariationalBottleneck

__all__ = [
    "MLP",
    "PCA",
    "Bottleneck",
    "Categorical",
    "CategoricalCurve",
    "Clusters",
    "Code",
    "Gaussian",
    "GaussianCurve",
    "GoldPOS",
    "Identity",
    "InputSizes",
    "TaggedWords",
    "VariationalBottleneck",
    "tag_words",
]
