from dataclasses import dataclass

import numpy as np
import pytest

from msdmine.core.hashing import compute_cache_key
from msdmine.core.serialization import storable
from msdmine.store.codecs import decode_model, encode_model


def test_renamed_field_keeps_its_stored_bytes_and_cache_key():
    @storable("test.renamed")
    @dataclass
    class Original:
        old_name: np.ndarray
        size: int

    original = Original(np.arange(3), 2)
    data = encode_model(original)

    @storable("test.renamed", stored_names={"new_name": "old_name"})
    @dataclass
    class Renamed:
        new_name: np.ndarray
        size: int

    loaded = decode_model(data)
    assert (type(loaded), loaded.new_name.tolist(), loaded.size) == (Renamed, [0, 1, 2], 2)
    assert encode_model(loaded) == data
    assert compute_cache_key(loaded) == compute_cache_key(original)


@pytest.mark.parametrize(
    ("stored_names", "message"),
    [({"c": "a"}, "has no field 'c'"), ({"b": "a"}, "two fields of Pair have one stored name")],
)
def test_invalid_stored_names_are_rejected(stored_names, message):
    @dataclass
    class Pair:
        a: int
        b: int

    with pytest.raises(TypeError, match=message):
        storable("test.invalid", stored_names=stored_names)(Pair)


def test_cache_keys_distinguish_values_dtypes_and_shapes():
    @dataclass
    class Pair:
        a: int
        b: int

    zeros = np.zeros(4, "i4")
    parts = [
        zeros,
        zeros.view("f4"),
        zeros.reshape(2, 2),
        zeros + 1,
        "0",
        0,
        Pair(1, 2),
        Pair(2, 1),
    ]
    assert len(set(map(compute_cache_key, parts))) == len(parts)
    strided, contiguous = {"a": 1, "b": zeros[::2]}, {"b": np.zeros(2, "i4"), "a": 1}
    assert compute_cache_key(strided) == compute_cache_key(contiguous)
