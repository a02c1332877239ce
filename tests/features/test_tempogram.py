import numpy as np

from msdmine.features.tempogram import TEMPI_BPM, compute_tempogram


def test_tempogram_tracks_tempo_change():
    times_s = np.arange(40 * 43) / 43
    beat_positions = np.where(times_s < 20, 100, 150) / 60 * times_s
    onsets = np.cos(np.pi * beat_positions) ** 8
    tempogram = compute_tempogram(onsets, 43, np.array([10 * 43, 30 * 43]))
    np.testing.assert_allclose(TEMPI_BPM[tempogram.argmax(axis=1)], [100, 150], rtol=0.03)


def test_single_silent_frame_gives_zeros():
    tempogram = compute_tempogram(np.zeros(1), 43, np.array([0]))
    np.testing.assert_array_equal(tempogram, np.zeros((1, len(TEMPI_BPM))))
