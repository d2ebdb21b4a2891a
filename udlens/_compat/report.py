"""Released helpers of the report's tables."""

from udlens.report.cells import Cell, Column
from udlens.report.characters import Study


def plain(*names: str) -> list[Column]:
    return [Column(name) for name in names]


def paper(self: Study, *fields: str) -> list[Cell]:
    return [self.quoted(field) for field in fields]
