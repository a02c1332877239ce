import tracemalloc

import numpy as np
import pytest

from msdmine.features.config import AudioFeatureConfig
from msdmine.features.segmentation import SILENT, find_segments, pool_samples
from tests.support.scenes import SAMPLE_RATE, generate_colored_noise, synthesize_tone

CONFIG = AudioFeatureConfig(SAMPLE_RATE)


def synthesize_signal(kind, seconds, seed=0):
    rng, n_samples = np.random.default_rng(seed), seconds * SAMPLE_RATE
    if kind == "tone":
        tone = synthesize_tone(np.full(n_samples, 45.0), [1, 0.5, 0.8])
        return tone + generate_colored_noise(n_samples, 1, -55, rng)
    slope, level_db = {"white": (0, -25), "brown": (2, -25), "silence": (1, -85)}[kind]
    return generate_colored_noise(n_samples, slope, level_db, rng)


def find_sample_segments(blocks, config=CONFIG):
    return find_segments(pool_samples(blocks, config), min_windows=4)


@pytest.mark.parametrize(
    "config", [CONFIG, AudioFeatureConfig(coefficients=13, mel_bands=40, lifter=22)]
)
def test_boundaries_are_detected_and_repeated_segments_share_group(config):
    sections = [
        ("tone", 9),
        ("white", 12),
        ("silence", 7),
        ("brown", 8),
        ("tone", 6),
        ("white", 10),
    ]
    blocks = [synthesize_signal(*section, seed) for seed, section in enumerate(sections)]
    segmentation = find_sample_segments(blocks, config)
    assert segmentation.groups.tolist() == [0, 1, SILENT, 2, 0, 1]
    edges_s = segmentation.edges / config.frame_rate_hz
    assert edges_s == pytest.approx([0, 9, 21, 28, 36, 42, 52], abs=1.1)


def test_boundary_inside_window_creates_no_extra_segment():
    blocks = [synthesize_signal(kind, 21)[: -SAMPLE_RATE // 3] for kind in ("tone", "white")] * 3
    assert find_sample_segments(blocks).groups.tolist() == [0, 1] * 3


def test_long_stationary_signal_is_one_segment_in_bounded_memory():
    block = synthesize_signal("white", 10)
    pool_samples([block], CONFIG)  # Excludes JIT compilation from the measurement.
    tracemalloc.start()
    pooled = pool_samples([block] * 100, CONFIG)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < pooled.n_frames * CONFIG.coefficients * 4
    assert find_segments(pooled, min_windows=4).edges.tolist() == [0, pooled.n_frames]


@pytest.mark.parametrize("n_samples", [1, 5000])
def test_signal_shorter_than_window_is_one_segment(n_samples):
    assert find_sample_segments([np.zeros(n_samples, np.float32)]).groups.tolist() == [SILENT]
