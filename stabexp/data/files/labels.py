"""Reading a column of categories, with one spelling for each."""

import re
from collections import Counter, defaultdict
from string import ascii_lowercase

import numpy as np

from stabexp._types import Array
from stabexp.data.files.phrases import listed, show
from stabexp.data.options import option

_TO_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")


def read_labels(name: str, cells: Array, missing: Array, notes: list[str], *, merge: bool) -> Array:
    """The cells as text, with None where the mask `missing` is set.

    With `merge`, 'Male' and 'male.' take the commoner spelling. Without it, only a whole number
    such as '1.0' changes, to '1' if the column has that too.
    """
    counts = Counter(cells[~missing].tolist())
    spelling = {label: str(label) for label in counts}
    if not merge:
        spelling |= _whole_number_variants(counts)
    elif {label.lower() for label in counts} <= {"true", "false"}:
        spelling = {label: label.lower() for label in counts}
    else:
        spelling |= _spelling_variants(name, counts, notes)
    return np.array([spelling.get(cell) for cell in cells.tolist()], dtype=object)


def _whole_number_variants(counts: Counter[str]) -> dict[str, str]:
    variants = {}
    for label in counts:
        whole_number = re.fullmatch(r"(-?\d+)\.0+", label)
        if whole_number and whole_number[1] in counts:
            variants[label] = whole_number[1]
    return variants


def _spelling_variants(name: str, counts: Counter[str], notes: list[str]) -> dict[str, str]:
    """Map each label that differs only in case or punctuation to the commonest spelling."""
    spellings_by_key = defaultdict(list)
    for label, _ in counts.most_common():
        key = label.casefold().translate(_TO_PLAIN_PUNCTUATION).removesuffix(".")
        spellings_by_key[key].append(label)
    merged: dict[str, str] = {}
    kept_apart = []
    for key, (commonest, *variants) in spellings_by_key.items():
        for label in variants:
            if _is_word(key) and _has_ordinary_case(label) and _has_ordinary_case(commonest):
                merged[label] = str(commonest)
            else:
                kept_apart.append(f"{show(label)} and {show(commonest)}")
    if merged:
        pairs = listed(f"{show(label)} as {show(spelling)}" for label, spelling in merged.items())
        notes.append(
            f"Column {show(name)}: read {pairs}. {option('categorical')} keeps spellings apart."
        )
    if kept_apart:
        notes.append(
            f"Column {show(name)} has labels that differ only slightly: {listed(kept_apart)}."
        )
    return merged


def _is_word(key: str) -> bool:
    """Whether a lower-case label is a word, as opposed to a short code.

    In short codes case has meaning: the genotypes AA and Aa, or the haplotypes CDE and Cde.
    """
    if len(key) > 3:
        return True
    if len(key) < 3:
        return key == "no"
    has_vowel = bool(set(key) & set("aeiouy"))
    has_distinct_letters = len(set(key)) == 3
    is_alphabet_run = key in ascii_lowercase
    return key.isalpha() and has_vowel and has_distinct_letters and not is_alphabet_run


def _has_ordinary_case(label: str) -> bool:
    words = re.findall(r"[^\W\d_]+", label)
    return all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)
