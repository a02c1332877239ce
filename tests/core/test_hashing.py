from dataclasses import dataclass

import numpy as np
import xxhash
from pydantic import BaseModel

from msdmine.core.hashing import compute_cache_key
from msdmine.core.serialization import storable


@dataclass
class Settings:
    size: int = 4


@storable("test-hashing-settings", stored_names={"component_count": "size"})
@dataclass
class LaterSettings:
    component_count: int = 4
    new_option: str = "default"


class Options(BaseModel):
    size: int = 4
    other: bool = False


def test_key_is_the_digest_of_the_non_default_values():
    expected = xxhash.xxh3_128_hexdigest(b'[1, {"size": 8}]')
    assert compute_cache_key(1, Settings(8)) == expected
    assert compute_cache_key(1, Options(size=8, other=False)) == expected


def test_new_or_renamed_field_changes_no_key():
    assert compute_cache_key(LaterSettings(8)) == compute_cache_key(Settings(8))
    assert compute_cache_key(LaterSettings(8, "other")) != compute_cache_key(Settings(8))


def test_array_key_depends_on_values_shape_and_dtype_but_not_memory_layout():
    array = np.arange(6).reshape(2, 3)
    assert compute_cache_key(np.asfortranarray(array)) == compute_cache_key(array)
    variants = [array, array + 1, array.reshape(3, 2), array.view(np.uint64), array[:0]]
    assert len(set(map(compute_cache_key, variants))) == len(variants)
