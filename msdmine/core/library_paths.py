"""The `Artist/Album/NN Title` layout of a music library. The patterns suit both `re` and RE2."""

import re

DISC_DIRECTORY = r"(?i:(?:cd|dis[ck])[ _-]*\d+)"
# "01 ", "01 - ", "1. ", "2-07 " or "01_". A title follows, which starts with a digit only after a
# space, because data sets number their files as "1-100032-A".
TRACK_NUMBER_PREFIX = r"(?:\d{1,2}[-.])?\d{1,3}[ ._-]+"

_LIBRARY_PATH = re.compile(
    rf"(.*)/(?!{DISC_DIRECTORY}/)[^/]+(?:/{DISC_DIRECTORY})?"
    rf"/{TRACK_NUMBER_PREFIX}(?:(?<= )[^/]|[^\d/])[^/]*\.\w+(?:#t=[\d.,]+)?"
)


def get_artist_directory(source: str) -> str | None:
    """Return the path up to `Artist` if `source` ends in `Artist/Album/[CD 1/]NN Title.ext`."""
    return match[1] if (match := _LIBRARY_PATH.fullmatch(source)) else None
