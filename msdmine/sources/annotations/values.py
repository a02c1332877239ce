"""Normalization and type inference for the cells of a label table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import Column
from msdmine.errors import InputError
from msdmine.sources.annotations.patterns import NUMBER, THOUSANDS_POINTS

STRING_LIST = pa.list_(pa.string())

_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "\\n", "#div/0!", "#ref!", "#value!"}
_BOOLEANS = {"true": True, "false": False}
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_GROUPED_NUMBER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(,\d\d)*([,.'\u2019_\s]\d{3})+([.,]\d+)?")
_CODE = re.compile(r"0\d+|\d{19,}")  # As numbers, these would lose leading zeros or precision.


def fold_text(text: str) -> str:
    """Return a comparison key that ignores case, repeated whitespace and the Unicode form."""
    return unicodedata.normalize("NFKC", _clean_text(text)).casefold()


def map_non_ascii(strings: pa.Array, function: Callable[[str], str]) -> pa.Array:
    """Apply `function` to the strings that are not ASCII, which Arrow cannot case-fold."""
    mask = pc.invert(pc.string_is_ascii(strings)).fill_null(False)
    replacements = pa.array(map(function, strings.filter(mask).to_pylist()), pa.string())
    return pc.replace_with_mask(strings, mask, replacements)


def match_spellings(values: Column, *, reference: Column) -> Column:
    """Replace each string by the first in `reference` that has the same `fold_text` key.

    Both are strings, or both are lists of strings. Values of any other type are unchanged.
    """
    if values.type == reference.type == STRING_LIST:
        lists = pa.chunked_array(values).combine_chunks()
        members = match_spellings(lists.values, reference=pc.list_flatten(reference))
        return pa.ListArray.from_arrays(lists.offsets, members, mask=lists.is_null())
    if not values.type == reference.type == pa.string():
        return values
    distinct, spellings = (column.drop_null().unique() for column in (values, reference))
    indices = pc.index_in(_fold_array(distinct), _fold_array(spellings))
    return pc.take(pc.coalesce(spellings.take(indices), distinct), pc.index_in(values, distinct))


def parse_cells(name: str, cells: Sequence[Any], data_type: pa.DataType | None) -> pa.Array:
    """Unify the spellings of text, and parse it if all of it is numbers or booleans.

    `data_type` is the type that the column `name` must have, if any.
    """
    if data_type == pa.string():
        cells = [cell if cell is None else str(cell) for cell in cells]
    spellings = _choose_spellings(cell for cell in cells if isinstance(cell, str))
    texts = {text for text in spellings.values() if text is not None}
    parsed: Mapping[Any, Any] = {text: text for text in texts}
    if data_type is None or pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        numbers = _parse_numbers(texts)
        if len(numbers) == len(texts):
            parsed = numbers
        elif data_type is not None:
            raise InputError(
                f"the column {name!r} is numeric, so it cannot take "
                f"{min(texts - numbers.keys())!r}; correct that cell, or choose another column "
                "with --as"
            )
        elif all(text.lower() in _BOOLEANS for text in texts):
            parsed = {text: _BOOLEANS[text.lower()] for text in texts}
    values = [parsed.get(spellings[cell]) if isinstance(cell, str) else cell for cell in cells]
    column = pa.array(values, from_pandas=True)  # NaN becomes null.
    return column if data_type is None else column.cast(data_type)


def parse_list_cells(cells: Sequence[Any]) -> pa.Array:
    """Return a list of distinct strings per cell. Text is split at semicolons."""
    lists = [cell if isinstance(cell, list) else str(cell).split(";") for cell in cells]
    spellings = _choose_spellings(str(member) for members in lists for member in members)
    values = [
        None
        if cell is None
        else list(dict.fromkeys(filter(None, (spellings[str(member)] for member in members))))
        for cell, members in zip(cells, lists, strict=True)
    ]
    return pa.array(values, STRING_LIST)


def find_non_numeric(values: pa.Array) -> str | None:
    """Return a string that prevents a column of mostly numbers from being parsed, if any."""
    texts = set(values.drop_null().unique().to_pylist() if values.type == pa.string() else [])
    grouped = {text for text in texts if _GROUPED_NUMBER.fullmatch(text)}
    others = {text for text in texts - grouped if not NUMBER.fullmatch(text.replace(",", "."))}
    return min(others or grouped, default=None) if 2 * len(others) < len(texts) else None


def find_discardable_texts(cells: Sequence[Any], required_cells: Iterable[Any]) -> set[str]:
    """Return the texts that prevent `cells` from being numbers, if they can be discarded.

    They can if they are a minority, and `required_cells` has numbers and none of them.
    """
    counts = Counter(cell for cell in cells if isinstance(cell, str))
    required = counts.keys() & {cell for cell in required_cells if isinstance(cell, str)}
    if not any(map(NUMBER.fullmatch, required)):
        return set()
    texts = {text for text in counts if fold_text(text) not in _MISSING}
    others = texts - _parse_numbers(texts).keys()
    is_minority = 2 * sum(counts[text] for text in others) < sum(counts[text] for text in texts)
    return others if is_minority and others.isdisjoint(required) else set()


def _clean_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _fold_array(strings: pa.Array) -> pa.Array:
    """Apply `fold_text` to every string."""
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(pc.ascii_lower(strings)))
    return map_non_ascii(pc.binary_join(words, " "), fold_text)


def _choose_spellings(texts: Iterable[str]) -> dict[str, str | None]:
    """Map each text to the most frequent one with its `fold_text` key, or to None if missing."""
    counts = Counter(texts)
    totals: Counter[str] = Counter()
    for text, count in counts.items():
        totals[_clean_text(text)] += count
    preferred: dict[str, str | None] = dict.fromkeys(_MISSING)
    for text, _ in totals.most_common():
        preferred.setdefault(fold_text(text), text)
    return {text: preferred[fold_text(text)] for text in counts}


def _parse_numbers(texts: set[str]) -> dict[str, int | float]:
    """Parse the texts that are unambiguous numbers.

    `1,234` is one only beside a decimal comma, such as `0,5`. `1.200` is not one beside `7` and no
    other kind of decimal, since a program that writes `7` would write the decimal as `1.2`.
    """
    literals = {text: text.replace("\N{MINUS SIGN}", "-") for text in texts}
    with_commas = {text for text in texts if _DECIMAL_COMMA.fullmatch(literals[text])}
    if not all(_THOUSANDS_COMMA.fullmatch(literals[text]) for text in with_commas):
        literals |= {text: literals[text].replace(",", ".") for text in with_commas}
    literals = {
        text: literal
        for text, literal in literals.items()
        if NUMBER.fullmatch(literal) and not _CODE.fullmatch(literal)
    }
    with_points = {text for text, literal in literals.items() if "." in literal}
    if (
        all(map(THOUSANDS_POINTS.fullmatch, with_points))
        and any(text.endswith("0") for text in with_points)
        and len(with_points) < len(literals)
    ):
        literals = {text: literals[text] for text in literals.keys() - with_points}
    is_integer = all(re.fullmatch(r"[-+]?\d{1,18}(\.0*)?", text) for text in literals.values())
    return {
        text: int(literal.partition(".")[0]) if is_integer else float(literal)
        for text, literal in literals.items()
    }
