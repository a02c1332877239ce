"""The `--name` option of the steps whose outputs can exist side by side."""

from msdmine.runtime.options import BuildOptions, Name

DEFAULT_NAME = "default"


class NamedBuildOptions(BuildOptions):
    name: Name = DEFAULT_NAME

    @property
    def output_name(self) -> str:
        return self.name

    @property
    def output_flags(self) -> list[str]:
        return [] if self.name == DEFAULT_NAME else ["--name", self.name]
