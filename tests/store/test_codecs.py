from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from msdmine.core.ragged import Ragged
from msdmine.core.serialization import storable
from msdmine.store import codecs

DTYPES = st.sampled_from(["f2", "f4", "f8", "i1", "i8", "u4", "u8"])


@storable("test-model")
@dataclass(frozen=True)
class Model:
    weights: object
    parts: object


@given(st.lists(st.integers(0, 5), min_size=1), st.sampled_from([(), (1,), (12,), (2, 3)]), DTYPES)
def test_stream_round_trips_and_is_plain_arrow(lengths, row_shape, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 100, (length, *row_shape)).astype(dtype) for length in lengths]
    buffer = codecs.encode_stream(Ragged.from_arrays(arrays))
    for stored, array in zip(codecs.decode_stream(buffer), arrays, strict=True):
        np.testing.assert_array_equal(stored, array, strict=True)
    assert pa.ipc.open_file(buffer).read_all()["values"].to_pylist() == [a.tolist() for a in arrays]


def test_model_round_trips_with_shapes_and_dtypes():
    arrays = (np.eye(3)[:, :2], np.array([True, False]), np.empty((0, 4), "f4"), np.array(7, "u8"))
    inner = Model(None, ("é", 1.5, True, -np.inf))
    loaded = codecs.decode_model(codecs.encode_model(Model(arrays, {"a.b": inner, "class": 3})))
    for stored, array in zip(loaded.weights, arrays, strict=True):
        np.testing.assert_array_equal(stored, array, strict=True)
    assert loaded.parts == {"a.b": inner, "class": 3}
