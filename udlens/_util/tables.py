"""A table is a list of rows, which becomes a CSV file, a DataFrame or a chart's data."""

from collections.abc import Sequence
from typing import Any

Row = dict[str, Any]
Rows = Sequence[Row]
#: By the name of each table.
Tables = dict[str, list[Row]]
