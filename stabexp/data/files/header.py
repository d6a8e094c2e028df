"""Finding the row of column names, and the columns that the user names."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from stabexp.data.files.cells import Grid, name_key, tidy
from stabexp.data.files.numbers import is_number
from stabexp.data.files.options import option
from stabexp.data.files.phrases import listed, show
from stabexp.errors import InputError, check_choice

SEARCHED_ROWS = 200
_SEARCHED_CELLS = 200_000


def find_header(grid: Grid, keys: set[str]) -> int:
    """The position of the row that names a target; failing that, of the first full row."""
    top = grid.rows[:SEARCHED_ROWS]
    # Titles are short, so a few rows of a very wide table are enough.
    depth = bisect(list(accumulate(map(len, top))), _SEARCHED_CELLS) + 1
    rows = [[cell for cell in map(tidy, row) if cell] for row in top[:depth]]
    plain = [i for i, row in enumerate(rows) if row and not row[0].startswith("# ")]
    width = max((len(rows[i]) for i in plain), default=1)
    # One short of the widest row, for the index column that has no name.
    full = [i for i in plain if len(rows[i]) >= max(width - 1, min(width, 2))]
    naming = [i for i, row in enumerate(rows) if not keys.isdisjoint(map(name_key, row))]
    if not naming:
        return full[0] if full else 0
    best = min(naming, key=lambda i: (i not in full, 0 if i in full else -len(rows[i]), i))
    if not full or best <= full[0]:
        return best
    # Under a full row, the name may be a mere value: 'male' given as the target.
    recurs = any(i > best and rows[i] != rows[best] for i in naming)
    is_data = any(map(is_number, rows[best])) and len(grid.rows[best]) == len(grid.rows[full[0]])
    if is_data or (recurs and len(rows[full[0]]) >= len(rows[best])):
        return min(full[0], naming[0])
    return best


def count_titles(grid: Grid) -> int:
    """How many comments and lone texts stand above a table that has no header."""
    for i, row in enumerate(grid.rows):
        cells = [cell for cell in map(tidy, row) if cell] or [""]
        is_lone = len(cells) == 1 and len(row) != 2 and not is_number(cells[0])
        is_comment = row[0].startswith(("# ", "% ")) or row[0] in ("#", "%")
        if not (is_lone or is_comment):
            return i
    return 0


def check_above(grid: Grid, header: int) -> None:
    """Refuse to skip, as a title, a row that looks like data."""
    width = sum(bool(tidy(cell)) for cell in grid.rows[header])
    for row, line in zip(grid.rows[:header], grid.lines, strict=False):
        cells = [cell for cell in map(tidy, row) if cell]
        if len(cells) >= width and sum(map(is_number, cells)) >= max(2, width / 2):
            raise InputError(
                f"The column names seem to be on {grid.unit} {grid.lines[header]}, but "
                f"{grid.unit} {line} above them looks like data. Pass {option('header_line')}."
            )


def column_names(cells: Sequence[str], place: str) -> list[str]:
    """Distinct names. A column without one is called by its position."""
    names = [str(tidy(cell)) or f"column {j}" for j, cell in enumerate(cells, 1)]
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(
                f"Duplicate column name: {show(name)} occurs {times} times in {place}. Rename "
                f"all but one; if these are not the column names, pass {option('header_line')}."
            )
    return names


def is_named(cell: str) -> bool:
    """Whether a header cell is a name, not a blank or what pandas and R put in for one."""
    return not re.fullmatch(r"|unnamed(: ?|\.\.)\d+(\.\d+)?|\.\.\.\d+", tidy(cell), re.IGNORECASE)


def resolve(wanted: str, names: Sequence[str], keyword: str, notes: list[str]) -> str:
    """The file's own name for a column given with the option `keyword`."""
    exact = tidy(wanted)
    if exact in names:
        return exact
    for key in (str.casefold, name_key):
        sought = key(exact)
        found = [name for name in names if key(name) == sought]
        if len(found) > 1:
            raise InputError(
                f"{option(keyword)} {show(wanted)} may mean {listed(map(show, found))}. Spell it "
                "exactly."
            )
        if found:
            notes.append(
                f"{option(keyword)} {show(wanted)} was taken to mean column {show(found[0])}."
            )
            return found[0]
    return check_choice(f"{option(keyword)} column", wanted, [name[:60] for name in names])


def check_targets(cells: Sequence[str], targets: Sequence[str], place: str) -> None:
    """Report a missing target before the faults that a wrong header would cause."""
    names = [str(tidy(cell)) or f"column {j}" for j, cell in enumerate(cells, 1)]
    keys = set(map(name_key, names))
    for target in targets:
        if name_key(target) in keys:
            continue
        try:
            resolve(target, names, "target", [])
        except InputError as error:
            also = f" or {option('delimiter')}" if len(names) == 1 else ""
            raise InputError(
                f"{error} If {place} is not the header, pass {option('header_line')}{also}; if "
                f"there is none, {option('header_line', 0)}."
            ) from None
