"""The options of `serve`. The server itself is in `msdmine.web`."""
