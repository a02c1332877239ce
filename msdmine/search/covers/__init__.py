"""Cover song identification from beat-synchronous chroma."""
