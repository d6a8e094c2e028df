"""Matching the cells of each row to the column names."""

import re
from collections import Counter

from stabexp.data.files.cells import Grid, name_key, tidy
from stabexp.data.files.identifiers import named_like_id
from stabexp.data.files.numbers import is_number
from stabexp.data.files.options import option
from stabexp.data.files.phrases import count, show, warn
from stabexp.errors import InputError

ROW_NAMES = "(row names)"


def fit_header(
    grid: Grid, head: list[str], body: list[int], place: str, notes: list[str]
) -> list[str]:
    """The header for rows of one length, which `place` has set.

    Padding a short row or cutting a long one could put a value under the wrong name.
    """
    rows = [grid.rows[i] for i in body]
    if grid.delimiter == " ":
        head = head if head[-1] else head[:-1]
        # A space ends a line as padding, unless only rows that lack their last value have one.
        if any(len(row) > len(head) and not row[-1] for row in rows):
            for row in rows:
                if not row[-1]:
                    row.pop()
    lengths = Counter(map(len, rows))
    usual = lengths.most_common(1)[0][0]
    is_longer = usual > len(head) and any(any(map(tidy, row[len(head) :])) for row in rows)
    if is_longer and usual == len(head) + 1 and _has_row_names(grid, head, rows):
        head, is_longer = [ROW_NAMES, *head], False
        text = (
            f"The header on {place} is one name short, so each row begins with its name, as in R."
        )
        if grid.is_quoted:
            notes.append(text)
        else:
            warn(notes, f"{text} If another name is lacking, add it.")
    # A delimiter may end the header alone, or every row alone.
    if is_longer or any(map(tidy, head[usual:])):
        usual = len(head)
    if set(lengths) == {usual}:
        return head
    odd = next(i for i in body if len(grid.rows[i]) != usual)
    row = grid.rows[odd]
    raise InputError(
        f"The rows differ in length: line {grid.lines[odd]} (starting {show(row[0])}) has "
        f"{count(len(row), 'cell')} where {usual} are expected from {place}. Give every column a "
        "name and a cell in each row, and quote cells that hold the delimiter; or pass "
        f"{option('delimiter')} or {option('header_line')}."
    )


def _has_row_names(grid: Grid, head: list[str], rows: list[list[str]]) -> bool:
    """Whether the extra cell is a row's name, and not half of a number or an unnamed last one."""
    firsts = [tidy(row[0]) for row in rows]
    if len(set(firsts)) < len(rows) or not all(firsts) or not all(map(tidy, head)):
        return False
    if grid.is_quoted and all(map(str.isdigit, firsts)):
        return True
    if grid.delimiter == "," and _may_split_numbers(rows):
        return False
    counts = any(firsts == [str(i + start) for i in range(len(rows))] for start in (0, 1))
    is_named = named_like_id(head[0]) or name_key(head[0]) == "name"
    return grid.is_quoted or (not is_named and (counts or not any(map(is_number, firsts))))


def _may_split_numbers(rows: list[list[str]]) -> bool:
    """Whether two neighbouring cells join to one number, such as 1,5, in every row."""
    has_points = any(re.fullmatch(r"-?\d*\.\d+", cell) for row in rows[:200] for cell in row)
    number = re.compile(r"\W?\d{1,3},\d{3}(\.\d+)?" if has_points else r"\W?\d+,\d+")
    return any(
        all(number.fullmatch(",".join(row[j : j + 2])) for row in rows)
        for j in range(len(rows[0]) - 1)
    )
