"""Cue sheets, which divide the image of a disc into tracks."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msdmine.sources.excerpts import Span
from msdmine.sources.text_encoding import decode_legacy_text

MAX_CUE_SHEET_BYTES = 2**20

_CD_FRAMES_PER_SECOND = 75
_COMMAND = re.compile(r"\s*(?:REM\s+)?(\w+)\s+(.*\S)\s*", re.IGNORECASE)
_FIRST_INDEX = re.compile(r"0*1\s+(\d{1,5}):(\d\d?):(\d\d?)")
_SHARED_TAGS = {"GENRE": "genre", "DATE": "date", "DISCNUMBER": "disc"}
_DISC_TAGS = _SHARED_TAGS | {"TITLE": "album", "PERFORMER": "albumartist"}
_TRACK_TAGS = _SHARED_TAGS | {"TITLE": "title", "PERFORMER": "artist"}


class CueTrack(NamedTuple):
    """`tags` has the names of Vorbis comments."""

    span: Span
    tags: dict[str, str]


@dataclass
class _File:
    name: str
    starts: list[tuple[float, dict[str, str]]] = field(default_factory=list)


def split_files(
    data: bytes, sheet_name: str, audio_names: Collection[str], encoding: str
) -> Iterator[tuple[str, list[CueTrack]]]:
    """Yield each of the `audio_names` that the cue sheet `data` divides, with its tracks.

    A track lasts from its INDEX 01 to the next one, so it includes the next track's pregap. A file
    with a single track is not divided.
    """
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        text = data.decode("utf-16", "ignore")
    else:
        text = decode_legacy_text(data.removeprefix(b"\xef\xbb\xbf"), encoding)
    files = _parse_files(text)
    for file in files:
        starts_s = [start_s for start_s, _ in file.starts]
        # After a rename or a conversion, the sheet of a single image still has its file's stem.
        stated_names = [file.name, sheet_name] if len(files) == 1 else [file.name]
        name = _find_audio_name(stated_names, audio_names)
        if name and len(starts_s) > 1 and starts_s == sorted(set(starts_s)):
            spans = map(Span, starts_s, [*starts_s[1:], None], strict=True)
            yield name, list(map(CueTrack, spans, (tags for _, tags in file.starts), strict=True))


def _parse_files(text: str) -> list[_File]:
    files, disc_tags = list[_File](), dict[str, str]()
    tags, tag_names, is_audio_track = disc_tags, _DISC_TAGS, False
    for match in filter(None, map(_COMMAND.fullmatch, text.splitlines())):
        command, argument = match[1].upper(), match[2]
        if command == "FILE":
            name = re.sub(r'\s+\w+$|(?<=")\w+$', "", argument).strip('"')
            files.append(_File(re.split(r"[/\\]", name)[-1]))
        elif command == "TRACK":
            tags, tag_names = disc_tags | {"track": argument.split()[0]}, _TRACK_TAGS
            if "albumartist" in tags:
                tags["artist"] = tags["albumartist"]
            is_audio_track = argument.upper().endswith("AUDIO")
        elif command == "INDEX" and (time := _FIRST_INDEX.fullmatch(argument)):
            minutes, seconds, frames = map(int, time.groups())
            start_s = round(60 * minutes + seconds + frames / _CD_FRAMES_PER_SECOND, 6)
            if files and is_audio_track:
                files[-1].starts.append((start_s, tags))
        elif command in tag_names and (value := argument.removeprefix('"').removesuffix('"')):
            tags[tag_names[command]] = value
    return files


def _find_audio_name(stated_names: list[str], audio_names: Collection[str]) -> str | None:
    """Match a name exactly, then without regard to case and Unicode form, then by its stem."""
    if stated_names[0] in audio_names:
        return stated_names[0]
    folded_names = {_fold_name(name): name for name in sorted(audio_names)}
    for stated_name in map(_fold_name, stated_names):
        stem = stated_name.rpartition(".")[0]
        matches = [name for name in (stated_name, stem) if name in folded_names]
        matches += [name for name in folded_names if name.rpartition(".")[0] == stem]
        if matches:
            return folded_names[matches[0]]
    return None


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
