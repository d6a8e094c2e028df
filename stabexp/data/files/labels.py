"""Columns of categories, with one spelling for each."""

import re
from collections import Counter, defaultdict
from string import ascii_lowercase

import numpy as np

from stabexp._types import Array
from stabexp.data.files.options import option
from stabexp.data.files.phrases import listed, show

_TYPOGRAPHY = str.maketrans("‘’“”–—", "''\"\"--")


def read_labels(name: str, cells: Array, gaps: Array, notes: list[str], *, merge: bool) -> Array:
    """Text, None where missing. With `merge`, 'Male' and 'male.' take the commoner spelling."""
    counts = Counter(cells[~gaps].tolist())
    spelling = {label: str(label) for label in counts}
    if merge and {label.lower() for label in counts} <= {"true", "false"}:
        spelling = {label: label.lower() for label in counts}
    elif merge:
        spelling |= _variants(name, counts, notes)
    else:
        whole = (label for label in counts if re.fullmatch(r"-?\d+\.0+", label))
        spelling |= {label: bare for label in whole if (bare := label.split(".")[0]) in counts}
    return np.array([spelling.get(cell) for cell in cells.tolist()], dtype=object)


def _variants(name: str, counts: Counter[str], notes: list[str]) -> dict[str, str]:
    groups = defaultdict(list)
    for label, _ in counts.most_common():
        groups[label.casefold().translate(_TYPOGRAPHY).removesuffix(".")].append(label)
    merged: dict[str, str] = {}
    apart = []
    for key, (usual, *others) in groups.items():
        for label in others:
            if _is_word(key) and _plainly_cased(label) and _plainly_cased(usual):
                merged[label] = str(usual)
            else:
                apart.append(f"{show(label)} and {show(usual)}")
    if merged:
        pairs = listed(f"{show(label)} as {show(usual)}" for label, usual in merged.items())
        notes.append(
            f"Column {show(name)}: read {pairs}. {option('categorical')} keeps spellings apart."
        )
    if apart:
        notes.append(f"Column {show(name)} has labels that differ only slightly: {listed(apart)}.")
    return merged


def _is_word(key: str) -> bool:
    """In short codes case has meaning: the genotypes AA and Aa, or the haplotypes CDE and Cde."""
    if len(key) != 3:
        return len(key) > 3 or key == "no"
    has_vowel = bool(set(key) & set("aeiouy"))
    return key.isalpha() and has_vowel and len(set(key)) == 3 and key not in ascii_lowercase


def _plainly_cased(label: str) -> bool:
    words = re.findall(r"[^\W\d_]+", label)
    return all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)
