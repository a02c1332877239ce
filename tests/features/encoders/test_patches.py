import tracemalloc

import numpy as np
import pytest

from msdmine.features.encoders.patches import PatchSampler

RATE, PATCH_LENGTH = 100, 300


def sample_patches(samples, block_size=1000):
    sampler = PatchSampler(RATE, PATCH_LENGTH)
    for start in range(0, len(samples), block_size):
        sampler.push(samples[start : start + block_size])
    return sampler.finish()


def make_ramp(duration_s):
    """Each sample is its own index plus one."""
    return np.arange(1, duration_s * RATE + 1, dtype=np.float32)


@pytest.mark.parametrize(("duration_s", "count"), [(12, 4), (30, 4), (60, 8), (3600, 10)])
def test_patches_are_contiguous_and_evenly_spaced(duration_s, count):
    samples = make_ramp(duration_s)
    patches = sample_patches(samples)
    assert patches.shape == (count, PATCH_LENGTH)
    assert (np.diff(patches) == 1).all()
    centers = patches.mean(axis=1) / len(samples)
    np.testing.assert_allclose(centers, (np.arange(count) + 0.5) / count, atol=0.4 / count)
    np.testing.assert_array_equal(sample_patches(samples, block_size=77), patches)


def test_short_recording_is_repeated_and_a_long_remainder_is_covered():
    np.testing.assert_array_equal(sample_patches(make_ramp(1)), [np.tile(make_ramp(1), 3)])
    assert sample_patches(make_ramp(5))[:, [0, -1]].tolist() == [[1, 300], [201, 500]]


def test_silence_is_skipped():
    samples = np.zeros(6100, np.float32)
    assert sample_patches(samples).shape == sample_patches(samples[:0]).shape == (0, PATCH_LENGTH)
    for index in (10, 6090):
        assert sample_patches(np.where(np.arange(6100) == index, 1, samples)).sum(1).tolist() == [1]


def test_memory_does_not_grow_with_duration():
    sampler, block = PatchSampler(RATE, PATCH_LENGTH), np.ones(10_000, np.float32)
    tracemalloc.start()
    for _ in range(200):
        sampler.push(block)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20 * block.nbytes
