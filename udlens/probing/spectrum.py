"""The leading eigenvectors of a matrix times its transpose, with no need for all the others.

They are found within a subspace that holds them. For a tall matrix that is the span of its columns.
For a large one it is a Krylov subspace, which block Lanczos builds from matrix products.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from udlens._util.devices import own_random_state
from udlens._util.products import product

#: Lanczos takes this many steps, each with a quarter as many vectors as are asked for.
_STEPS = 20
_NOISE = 1e-5


def leading(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest eigenvalues of `matrix @ matrix.T`, and their vectors [row, value].

    There are fewer if the matrix has fewer rows or columns.
    """
    (rows, columns), block = matrix.shape, max(16, -(-count // 4))
    if min(rows, columns) > 1.25 * _STEPS * block:
        basis, matrix = _lanczos(matrix, block)
    elif rows > columns:
        basis, matrix = torch.linalg.qr(matrix)
    else:
        basis = None
    values, vectors = torch.linalg.eigh(product(matrix, matrix.T))
    values, vectors = values.flip(0)[:count], vectors.flip(1)[:, :count]
    return values, vectors if basis is None else product(basis, vectors)


def _lanczos(matrix: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """An orthonormal basis [row, vector], and the matrix in that basis [vector, column]."""
    basis, seen = (matrix.new_empty(_STEPS * block, size) for size in matrix.shape)
    with own_random_state(0, matrix.device):
        basis.normal_()
    vectors = torch.zeros_like(basis[:block])
    for done in range(0, len(basis), block):
        # Where the basis holds all of a vector already, this noise takes over, and not rounding.
        vectors = normalize(vectors).add_(
            basis[done : done + block], alpha=_NOISE / len(matrix) ** 0.5
        )
        for _ in range(2):  # once leaves them far from orthogonal where little of them is left
            vectors = vectors - product(product(vectors, basis[:done].T), basis[:done])
            vectors = torch.linalg.qr(vectors.T).Q.T
        basis[done : done + block] = vectors
        seen[done : done + block] = product(vectors, matrix)
        vectors = product(seen[done : done + block], matrix.T)
    return basis.T, seen
