"""The text of a module or a notebook."""

from dataclasses import dataclass


@dataclass
class Source:
    path: str
    text: str  # its lines end in \n. A notebook's code cells stand one after another.
    cells: tuple[tuple[int, int], ...] = ()  # the first line and the number of each
    problems: tuple[str, ...] = ()  # about the cells that were left out

    def locate(self, line: int) -> tuple[int, int]:
        """The cell, or 0, and the line inside it."""
        for first, cell in reversed(self.cells):
            if line >= first:
                return cell, line - first + 1
        return 0, line
