"""The options of `attach`."""

import codecs
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from msdmine.runtime.options import CommandOptions, CommaSeparatedStrings, Locations, Name


class Options(CommandOptions):
    positional = ("files",)

    files: Locations = []
    """Label tables (CSV, TSV, Excel, Parquet, SQLite), vectors, plays, MSD datasets, or models."""
    as_: Name | None = Field(None, alias="as")
    """The name of the new column, stream, model, lyrics or plays. Default: from the file."""
    columns: CommaSeparatedStrings = []
    """Attach only these columns of a label table. With --undo: remove only these columns."""
    key: str | None = None
    """The column that identifies tracks. Default: the one that matches the collection."""
    lists: bool = False
    """Store a list per track: the values of all its rows, with cells split at semicolons."""
    replace: bool = False
    """First remove everything that was attached under the same names."""
    undo: bool = False
    """Remove what FILES attached, or else the latest attach, and restore the values beneath."""
    kind: Literal["labels", "plays"] | None = None
    """The content of a table, if its header is ambiguous."""
    encoding: str = "utf-8-sig"
    """The encoding of text files."""

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("unknown text encoding") from None
        name = codecs.lookup(name).name
        return "utf-8-sig" if name == "utf-8" else name

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if not (self.files or self.undo):
            raise ValueError("give at least one file to attach, or --undo")
        unused = self.model_dump(
            by_alias=True, exclude_defaults=True, exclude={"files", "columns", "undo"}
        )
        if self.undo and unused:
            raise ValueError(f"--{min(unused)} has no effect with --undo")
        return self
