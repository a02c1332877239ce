"""File selection by name. The actual format is detected from the content when a file is read."""

import re

SONG_SUFFIXES = (".h5", ".hdf5", ".hdf")
AUDIO_SUFFIXES = (
    ".3gp", ".aac", ".ac3", ".afc", ".aif", ".aifc", ".aiff", ".alac", ".amr", ".ape", ".asf",
    ".au", ".avi", ".caf", ".dff", ".dsf", ".dts", ".eac3", ".flac", ".flv", ".m4a", ".m4b",
    ".m4v", ".mka", ".mkv", ".mov", ".mp1", ".mp2", ".mp3", ".mp4", ".mpc", ".mpeg", ".mpg",
    ".oga", ".ogg", ".ogv", ".opus", ".ra", ".rf64", ".shn", ".snd", ".spx", ".tak", ".tta",
    ".w64", ".wav", ".wave", ".webm", ".wma", ".wmv", ".wv",
)  # fmt: skip
# Files with DRM are read only so that they are listed as rejects, instead of being absent.
PROTECTED_SUFFIXES = (".aa", ".aax", ".aaxc", ".m4p")
ARCHIVE_SUFFIXES = (
    ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tzst",
)  # fmt: skip
LIST_SUFFIXES = (".txt", ".lst", ".list", ".m3u", ".m3u8")

_TRASH_DIRECTORIES = (
    r"\.Trash(es|-[^/]*)?|\$RECYCLE\.BIN|RECYCLER|System Volume Information|lost\+found",
    r"#recycle|#snapshot|@eaDir|@sharesnap|\.SynologyWorkingDirectory",  # Synology
    r"@Recycle|@Recently-Snapshot|\.@__thumb|\.@upload_cache",  # QNAP
    r"\.recycle(bin)?|\.Recycle\.Bin|Network Trash Folder|\.wdmc",  # Samba and other NAS systems
    r"[.~]snapshots?|\.snap|\.zfs",  # File system snapshots
    r"\.stversions|\.sync|\.SyncArchive|\.SyncTrash|\.dropbox\.cache|\.debris",  # Sync tools
    r"files_trashbin|files_versions",  # Nextcloud
)
_TRASH_PATHS = re.compile(rf"/({'|'.join(_TRASH_DIRECTORIES)})/|/\.trashed-\d", re.IGNORECASE)
# macOS resource forks, and the MSD's directory of summary files.
_METADATA_PATHS = re.compile(r"/(\._[^/]*$|(__MACOSX|\.AppleDouble|AdditionalFiles)/)")
_KIND_BY_SUFFIX = dict.fromkeys(SONG_SUFFIXES, "msd")
_KIND_BY_SUFFIX |= dict.fromkeys(AUDIO_SUFFIXES + PROTECTED_SUFFIXES, "audio")


def is_source_file(relative_path: str) -> bool:
    """Return whether a file in a source directory or an archive should be read."""
    is_supported = get_kind_from_name(relative_path) is not None or is_archive(relative_path)
    return is_supported and not is_ignored(relative_path)


def is_ignored(relative_path: str) -> bool:
    """Return whether a path is skipped whatever its suffix. A directory's ends with a slash."""
    return is_in_trash(relative_path) or bool(_METADATA_PATHS.search(f"/{relative_path}"))


def is_in_trash(relative_path: str) -> bool:
    """Return whether a path is in a trash, snapshot or file version directory."""
    return bool(_TRASH_PATHS.search(f"/{relative_path}"))


def is_cue_sheet(path: str) -> bool:
    return path[-4:].lower() == ".cue" and "/._" not in path[path.rfind("/") :]


def is_archive(path: str) -> bool:
    return path.lower().endswith(ARCHIVE_SUFFIXES)


def get_kind_from_name(path: str) -> str | None:
    """Return "msd" or "audio" according to the suffix, or `None` for any other suffix."""
    return _KIND_BY_SUFFIX.get(path[path.rfind(".") :].lower())
