"""Lists of ids or file names, one per line, that define one subset of a split."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import pyarrow as pa

from msdmine.sources.annotations.contents import LabelTable
from msdmine.sources.annotations.layout import DELIMITERS
from msdmine.sources.annotations.patterns import is_key_name, is_key_value
from msdmine.sources.formats import get_kind_from_name


def find_subset(file_name: str) -> str | None:
    """Return `train`, `test` or `valid` if `file_name` has exactly one of these words."""
    subsets = re.findall(r"(?<![a-z])(train|test|valid)", PurePosixPath(file_name).stem.lower())
    return subsets[0] if len(subsets) == 1 else None


def build_split_table(file_name: str, keys: Sequence[str]) -> LabelTable:
    """Give `keys` the subset in `file_name`, or else its stem, as the column `split`."""
    subset = find_subset(file_name) or PurePosixPath(file_name).stem
    table = pa.table({"id": keys, "split": [subset] * len(keys)})
    return LabelTable(table, "id", "split", has_header=False)


def parse_keys(lines: Sequence[str]) -> list[str]:
    """Remove the header and the quotes that a CSV writer adds to a single column."""
    keys = [line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line for line in lines]
    return keys[1:] if keys and is_key_name(keys[0]) else keys


def is_split_list(file_name: str, lines: Sequence[str]) -> bool:
    """Whether each of the first `lines` is one key. File names can contain delimiters."""
    keys, has_subset = parse_keys(lines), find_subset(file_name) is not None
    if not keys or any(all(delimiter in line for line in lines) for delimiter in DELIMITERS):
        return False
    if any("<SEP>" in key or "\t" in key for key in keys):
        return False
    if all(map(get_kind_from_name, keys)):
        is_label_and_name = all(re.fullmatch(r"[^\s/\\]*[^\s\d/\\] +\S+", key) for key in keys)
        return has_subset or not is_label_and_name
    is_single_column = not any(re.search(r"[\s,;|]", key) for key in keys)
    return is_single_column and (has_subset or all(map(is_key_value, keys)))
