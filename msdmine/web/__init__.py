"""The explorer: a JSON API and its single-page client."""
