"""The networks, in plain torch. `layout` has the legend of axis names."""

from udlens.networks.bottleneck import MLP, PCA, Bottleneck, Code, GoldPOS, Identity, InputSizes
from udlens.networks.clusters import Clusters
from udlens.networks.variational import Categorical, Gaussian, VariationalBottleneck

__all__ = [
    "MLP",
    "PCA",
    "Bottleneck",
    "Categorical",
    "Clusters",
    "Code",
    "Gaussian",
    "GoldPOS",
    "Identity",
    "InputSizes",
    "VariationalBottleneck",
]
