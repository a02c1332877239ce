"""Building blocks with no domain logic: datasets, ragged arrays, hashing, serialization, JIT."""
