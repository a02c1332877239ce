"""The `index` command, which runs the registered index builders."""
