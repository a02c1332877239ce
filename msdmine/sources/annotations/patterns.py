"""Patterns that recognize the role of a column from its name or its cells."""

import re

MSD_ID = re.compile(r"(TR|SO|AR)[0-9A-Z]{16}")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
THOUSANDS_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")

_KEY_NAME = re.compile(
    r"(msd|audio)?((track|song|clip|item)(id)?|[ts]?id|(file|full|relative)?path"
    r"|file(name)?|fname|source|url)"
)
_USER_NAME = re.compile(r"(user|listener|customer|playlist|session)(id|name)?|uid")
_COUNT_NAME = re.compile(r"(n|num|total)?(play|listen|stream|scrobble)?(count)?s?|weight|rating")
_LIST_NAME = re.compile(r".*(tag|label|genre|mood|instrument|term|keyword)s")
_KEY_VALUE = re.compile(
    rf"{MSD_ID.pattern}|[0-9a-f]{{16,}}|.+\.(\w{{0,3}}\d|wav|flac|ogg|opus|m4a)", re.I
)


def is_key_name(name: str) -> bool:
    """Whether a column called `name` conventionally identifies tracks."""
    return bool(_KEY_NAME.fullmatch(_normalize_name(name)))


def is_user_name(name: str) -> bool:
    return bool(_USER_NAME.fullmatch(_normalize_name(name)))


def is_count_name(name: str) -> bool:
    return bool(_normalize_name(name) and _COUNT_NAME.fullmatch(_normalize_name(name)))


def is_list_name(name: str) -> bool:
    """Whether a column called `name` conventionally has several values per track."""
    return bool(_LIST_NAME.fullmatch(_normalize_name(name)))


def is_key_value(cell: str) -> bool:
    """Whether `cell` has the form of an MSD id, a hexadecimal digest or an audio file name."""
    return bool(_KEY_VALUE.fullmatch(cell)) and not NUMBER.fullmatch(cell)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
