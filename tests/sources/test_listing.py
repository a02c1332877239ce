import os

from msdmine.sources.listing import Listing


def test_playlist_paths_may_be_escaped(tmp_path):
    names = ["Jóga 1.mp3", "100%25.mp3", os.fsdecode(b"\xff.mp3"), r"\xfe.mp3"]
    for name in names:
        (tmp_path / name).write_bytes(b"x")
    lines = [(tmp_path / names[0]).as_uri(), "100%25.mp3", r"\xff.mp3", r"\xfe.mp3"]
    (tmp_path / "list.m3u").write_text("\n".join(["#EXTM3U", *lines]))
    listing = Listing({})
    listing.add_source(str(tmp_path / "list.m3u"))
    files = [(file.path, file.size) for file in listing.files.values()]
    assert files == [(str(tmp_path / name), 1) for name in names]
