"""Finding the row of column names, and the columns that the user names."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from stabexp.data.files.cells import Grid, filled_cells, name_key, tidy
from stabexp.data.files.numbers import is_number
from stabexp.data.files.phrases import listed, show
from stabexp.data.options import MAX_SHOWN_CHARACTERS, option
from stabexp.errors import InputError, check_choice

SEARCHED_ROWS = 200
_SEARCHED_CELLS = 200_000
# A blank, or what pandas and R write for one: 'Unnamed: 0', 'Unnamed..0' and '...1'.
_PLACEHOLDER_NAME = re.compile(r"|unnamed(: ?|\.\.)\d+(\.\d+)?|\.\.\.\d+", re.IGNORECASE)


def find_header(grid: Grid, target_keys: set[str]) -> int:
    """The position of the row that names a target; failing that, of the first full row.

    `target_keys` holds the `name_key` of each target.
    """
    rows = _searched_rows(grid)
    full = _full_rows(rows)
    naming = [i for i, row in enumerate(rows) if not target_keys.isdisjoint(map(name_key, row))]
    if not naming:
        return full[0] if full else 0

    longest_naming = max(naming, key=lambda i: len(rows[i]))
    best = next((i for i in naming if i in full), longest_naming)
    if not full or best <= full[0]:
        return best

    # Below a full row, the name may be a mere value, as when 'male' is given as the target.
    first_full = full[0]
    name_recurs = any(i > best and rows[i] != rows[best] for i in naming)
    has_same_length = len(grid.rows[best]) == len(grid.rows[first_full])
    is_data = has_same_length and any(map(is_number, rows[best]))
    if is_data or (name_recurs and len(rows[first_full]) >= len(rows[best])):
        return min(first_full, naming[0])
    return best


def _searched_rows(grid: Grid) -> list[list[str]]:
    """The filled cells of each row among which the header may be."""
    rows = grid.rows[:SEARCHED_ROWS]
    # Titles are short, so a few rows of a very wide table are enough.
    cumulative_cells = list(accumulate(map(len, rows)))
    depth = bisect(cumulative_cells, _SEARCHED_CELLS) + 1
    return [filled_cells(row) for row in rows[:depth]]


def _full_rows(rows: list[list[str]]) -> list[int]:
    """The positions of the rows that are as wide as the table and are not comments."""
    candidates = [i for i, row in enumerate(rows) if row and not row[0].startswith("# ")]
    width = max((len(rows[i]) for i in candidates), default=1)
    # One cell may be lacking, for an index column that has no name.
    min_width = width - 1 if width > 2 else width
    return [i for i in candidates if len(rows[i]) >= min_width]


def count_titles(grid: Grid) -> int:
    """The number of comments and lone texts above a table that has no header."""
    for i, row in enumerate(grid.rows):
        cells = filled_cells(row)
        is_lone_text = len(cells) <= 1 and len(row) != 2 and not any(map(is_number, cells))
        is_comment = row[0].startswith(("# ", "% ")) or row[0] in ("#", "%")
        if not (is_lone_text or is_comment):
            return i
    return 0


def check_no_data_above(grid: Grid, header: int) -> None:
    """Refuse to skip, as a title, a row that looks like data. `header` is a position."""
    width = len(filled_cells(grid.rows[header]))
    for i in range(header):
        cells = filled_cells(grid.rows[i])
        if len(cells) >= width and sum(map(is_number, cells)) >= max(2, width / 2):
            raise InputError(
                f"The column names seem to be on {grid.place(header)}, but {grid.place(i)} above "
                f"them looks like data. Pass {option('header_line')}."
            )


def column_names(cells: Sequence[str], place: str) -> list[str]:
    """The names in a header, which must be distinct. `place` says where the header is."""
    names = _names_or_positions(cells)
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(
                f"Duplicate column name: {show(name)} occurs {times} times in {place}. Rename "
                f"all but one; if these are not the column names, pass {option('header_line')}."
            )
    return names


def _names_or_positions(cells: Sequence[str]) -> list[str]:
    """The tidied cells of a header. A column without a name is called by its position."""
    names = [str(tidy(cell)) for cell in cells]
    return [name if name else f"column {j}" for j, name in enumerate(names, 1)]


def is_name(cell: str) -> bool:
    """Whether a header cell is a name, not a blank or what pandas and R put in for one."""
    return not _PLACEHOLDER_NAME.fullmatch(tidy(cell))


def resolve_name(requested: str, names: Sequence[str], keyword: str, notes: list[str]) -> str:
    """The file's own name for the column that the user passed to the option `keyword`.

    An exact match comes first, then one that ignores case, then one that also ignores punctuation.
    """
    exact = tidy(requested)
    if exact in names:
        return exact
    for simplify in (str.casefold, name_key):
        key = simplify(exact)
        matches = [name for name in names if simplify(name) == key]
        if len(matches) > 1:
            raise InputError(
                f"{option(keyword)} {show(requested)} may mean {listed(map(show, matches))}. "
                "Spell it exactly."
            )
        if matches:
            notes.append(
                f"{option(keyword)} {show(requested)} was taken to mean column {show(matches[0])}."
            )
            return matches[0]
    short_names = [name[:MAX_SHOWN_CHARACTERS] for name in names]
    return check_choice(f"{option(keyword)} column", requested, short_names)


def check_targets(cells: Sequence[str], targets: Sequence[str], place: str) -> None:
    """Report a missing target before the faults that a wrong header would cause."""
    names = _names_or_positions(cells)
    keys = set(map(name_key, names))
    for target in targets:
        if name_key(target) in keys:
            continue
        try:
            resolve_name(target, names, "target", [])
        except InputError as error:
            remedy = option("header_line")
            if len(names) == 1:
                remedy += f" or {option('delimiter')}"
            raise InputError(
                f"{error} If {place} is not the header, pass {remedy}; if "
                f"there is none, {option('header_line', 0)}."
            ) from None
