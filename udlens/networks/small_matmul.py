"""Products of a few rows with one fixed matrix, for use inside compiled loops.

A BLAS call repacks the matrix every time, which at an LSTM's time step costs more than the product
itself. Here it is packed once, and a tile of the result is held in vector registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from torch import Tensor
from torch.nn.functional import pad

from udlens._util.compiled import kernel

# Numba keeps its machine code apart by these same features.
_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = get_host_cpu_features()
#: A tile takes half of the vector registers. Its shape changes no result.
ROWS, COLUMNS = 4, 64 if "+avx512f" in _FEATURES else 16
BLOCK = 32  # rows handled together, so that their products stay in the nearest cache


def pack(matrix: Tensor) -> np.ndarray:
    """[inner, column] to [panel, inner, COLUMNS], padded with zeros."""
    padded = pad(matrix.detach(), (0, -matrix.shape[1] % COLUMNS))
    panels = padded.unflatten(1, (padded.shape[1] // COLUMNS, COLUMNS))
    return panels.transpose(0, 1).contiguous().numpy()


def result_buffer(panels: np.ndarray) -> np.ndarray:
    """Zeros with room for `multiply` to write a block in whole tiles."""
    return np.zeros((BLOCK + ROWS, len(panels) * COLUMNS), dtype=np.float32)


@intrinsic
def _tile(_: Any, left: Any, start: Any, panels: Any, panel: Any, result: Any, row: Any) -> Any:
    """result[row:row + ROWS, the panel's columns] = left[start:start + ROWS] @ panels[panel]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), COLUMNS)

        def index(value: int) -> Any:
            return context.get_constant(types.intp, value)

        def address(argument: int, *indices: Any) -> Any:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, arguments[argument])
            return cgutils.get_item_pointer(context, builder, kind, array, indices)

        def vector_at(argument: int, *indices: Any) -> Any:
            return builder.bitcast(address(argument, *indices), vector.as_pointer())

        inner = builder.extract_value(
            context.make_array(left)(context, builder, arguments[0]).shape, 1
        )
        sums = [cgutils.alloca_once(builder, vector) for _ in range(ROWS)]
        for total in sums:
            builder.store(vector(None), total)
        with cgutils.for_range(builder, inner) as loop:
            weights = builder.load(vector_at(2, arguments[3], loop.index, index(0)), align=4)
            for i, total in enumerate(sums):
                value = builder.load(address(0, builder.add(arguments[1], index(i)), loop.index))
                first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
                spread = builder.shuffle_vector(
                    first, first, ir.VectorType(ir.IntType(32), COLUMNS)(None)
                )
                product = builder.fmul(spread, weights, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for i, total in enumerate(sums):
            target = vector_at(
                4, builder.add(arguments[5], index(i)), builder.mul(arguments[3], index(COLUMNS))
            )
            builder.store(builder.load(total), target, align=4)

    return types.void(left, types.intp, panels, types.intp, result, types.intp), generate


@kernel()
def multiply(
    left: np.ndarray, start: int, count: int, panels: np.ndarray, result: np.ndarray
) -> None:
    """result[:count] = left[start:start + count] @ matrix. `left` needs ROWS spare rows."""
    for panel in range(len(panels)):
        for row in range(0, count, ROWS):
            _tile(left, start + row, panels, panel, result, row)  # type: ignore[call-arg]
