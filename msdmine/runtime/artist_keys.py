"""The identity of a track's artist, for splits and for the limit per artist in a list."""

import os
import re
import unicodedata
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import from_numpy
from msdmine.core.library_paths import get_artist_directory
from msdmine.core.ragged import Array

# As `normalize_artist_name` returns them. Players write several of them in their own language.
PLACEHOLDER_ARTISTS = frozenset({
    "", "va", "various", "variousartist", "variousartists", "compilation", "compilations",
    "unknown", "unknownartist", "unknownartists", "noartist", "verschiedene",
    "verschiedeneinterpreten", "unbekannterinterpret", "artistesdivers", "artistesvaries",
    "multiinterpretes", "artisteinconnu", "varios", "variosartistas", "artistadesconocido",
    "artistivari", "artistasconosciuto", "diverseartiesten",
})  # fmt: skip

_GUEST_CREDIT = re.compile(
    r"(?<=\S)(?:(?:\s+|\s*[(\[]\s*)(?:feat|ft|featuring)\b\.?|\s[fw]/|\s*[(\[]with\s)\s*\S.*"
)
_ARTICLE = re.compile(r"^the\s+|,\s*the$")


@lru_cache(maxsize=2**16)
def normalize_artist_name(name: str) -> str:
    """Drop case, accents, punctuation, spaces, a leading "The" and guest credits from `name`."""
    name = unicodedata.normalize("NFKD", name).casefold().strip()
    name = _ARTICLE.sub("", _GUEST_CREDIT.sub("", name))
    return "".join(filter(str.isalnum, name.replace("&", "and"))) or name


def find_path_artists(tracks: pa.Table, rows: Array) -> dict[int, str]:
    """Return, by row, the `Artist` of those of `rows` whose path is `Artist/Album/NN Title`.

    A directory that contains the whole collection is not an artist: in `music/rock/01 Title` it
    would put every track in one group.
    """
    sources = tracks["source"].take(from_numpy(rows)).to_pylist()
    directories = {
        row: get_artist_directory(source)
        for row, source in zip(rows.tolist(), sources, strict=True)
        if source
    }
    if not any(directories.values()):
        return {}
    bounds = pc.min_max(tracks["source"]).as_py()
    common_prefix = os.path.commonprefix([bounds["min"], bounds["max"]])  # noqa: RUF071
    return {
        row: directory.rpartition("/")[2]
        for row, directory in directories.items()
        if directory and not common_prefix.startswith(f"{directory}/")
    }


def read_artist_keys(tracks: pa.Table, rows: Array) -> list[tuple[tuple[int, str], ...]]:
    """Return the keys of each row's artist. Tracks that share any key have the same artist.

    The MSD has artists with several names and names with several ids, so both are keys. A track
    whose artist is unknown or a placeholder such as "Various Artists" has none.
    """
    table = tracks.select(["artist", "artist_id"]).take(from_numpy(rows))
    artists, artist_ids = (column.to_pylist() for column in table.columns)
    names = [normalize_artist_name(artist or "") for artist in artists]
    unknown_indices = [index for index, name in enumerate(names) if name in PLACEHOLDER_ARTISTS]
    path_artists = find_path_artists(tracks, rows[unknown_indices]) if unknown_indices else {}
    for index in unknown_indices:
        if names[index]:
            artist_ids[index] = None
        name = normalize_artist_name(path_artists.get(int(rows[index]), ""))
        names[index] = "" if name in PLACEHOLDER_ARTISTS else name
    return [
        tuple(key for key in enumerate((name, (artist_id or "").strip())) if key[1])
        for name, artist_id in zip(names, artist_ids, strict=True)
    ]
