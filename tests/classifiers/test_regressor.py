import numpy as np
import pytest

from msdmine.classifiers import kernel_regression
from msdmine.classifiers.folds import TrackGroups
from msdmine.classifiers.kernel_regression import TargetTransform
from msdmine.classifiers.regressor import fit_regressor
from msdmine.core.dataset import Batch, Dataset
from msdmine.core.ragged import Ragged


def read_vectors(batch):
    return batch["vectors"].pack()


@pytest.fixture
def predict_values(monkeypatch):
    """Return a function that fits vectors, and returns out-of-fold and in-sample predictions."""

    def fit_and_predict(vectors, values, artists):
        encoder = read_vectors, [vectors.shape[1]]
        monkeypatch.setattr(kernel_regression, "_fit_encoder", lambda *_: encoder)
        rows = Ragged.from_rows(vectors.astype(np.float32))
        batch = Batch.from_streams({"vectors": rows, "loudness": rows})
        spec, groups = kernel_regression.SPEC, TrackGroups(artists.astype(np.uint64), batch.keys)
        regressor, out_of_fold, _ = fit_regressor(
            Dataset([batch]), values, groups, spec, spec.parameters(), digests=batch.keys
        )
        return out_of_fold.predict(batch, batch.keys, regressor), regressor.predict(batch)

    return fit_and_predict


@pytest.mark.parametrize(("sample_size", "validation_size"), [(999, 999), (999, 40), (150, 40)])
def test_out_of_fold_predictions_use_the_audio_but_not_the_artist(
    predict_values, monkeypatch, sample_size, validation_size
):
    monkeypatch.setattr("msdmine.classifiers.training_set.MAX_SAMPLE_SIZE", sample_size)
    monkeypatch.setattr("msdmine.classifiers.training_set.MAX_VALIDATION_SIZE", validation_size)
    rng, artists = np.random.default_rng(0), np.arange(240) // 4
    vectors = rng.normal(size=(60, 8))[artists] + rng.normal(0, 0.01, (240, 8))
    artist_effects = rng.normal(0, 0.5, 60)[artists]
    values = 1e9 + vectors[:, 0] + artist_effects
    out_of_fold, in_sample = predict_values(vectors, values, artists)
    assert np.corrcoef(out_of_fold, vectors[:, 0])[0, 1] > 0.8
    assert np.std(out_of_fold - values) > 0.9 * np.std(artist_effects)
    assert np.std(in_sample - values) < np.std(out_of_fold - values)


def test_skewed_label_is_predicted_by_its_conditional_median(predict_values):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(400, 1))
    values = np.exp(vectors[:, 0] + 1.5 * rng.normal(size=400))  # The mean is 3 times the median.
    out_of_fold, _ = predict_values(vectors, values, np.arange(400))
    assert np.median(out_of_fold / np.exp(vectors[:, 0])) == pytest.approx(1, abs=0.25)


def test_target_transform_is_invertible_and_bounded():
    values = np.random.default_rng(0).exponential(size=5000)
    transform = TargetTransform.fit_normal(values)
    assert len(transform.values) <= 256
    assert transform.inverse_transform(transform.transform(values)) == pytest.approx(values)
    assert transform.inverse_transform(np.array([-9, 9])).tolist() == [values.min(), values.max()]
