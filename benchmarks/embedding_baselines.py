"""The usual scripts for musicnn and Whisper: every frame of a track goes through the model.

They get msdmine's decoder and the same runtime, weights and pooling, so only the coverage differs.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from msdmine.core.ragged import Array

type WholeTrackScript = Callable[[Array], Array]

SAMPLE_RATE = 16_000
_MUSICNN_PATCH_FRAMES = 187
_WHISPER_CHUNK_SAMPLES = 30 * SAMPLE_RATE


def load_musicnn_script(path: Path) -> WholeTrackScript:
    """librosa's mel spectrogram, cut into consecutive patches, as in musicnn's extractor."""
    import librosa
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def embed_track(samples: Array) -> Array:
        mel = librosa.feature.melspectrogram(
            y=samples, sr=SAMPLE_RATE, n_fft=512, hop_length=256, n_mels=96
        )
        levels = np.log10(10_000 * mel.T + 1)
        stop = len(levels) - len(levels) % _MUSICNN_PATCH_FRAMES
        patches = levels[:stop].reshape(-1, 1, _MUSICNN_PATCH_FRAMES, len(mel))
        outputs = [np.hstack(session.run(None, {"mel": patch})) for patch in patches]
        return np.vstack(outputs).mean(axis=0)

    return embed_track


def load_whisper_script(directory: Path) -> WholeTrackScript:
    """The stock feature extractor and encoder, on consecutive chunks of 30 s."""
    import torch
    import transformers

    torch.set_num_threads(1)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(directory)
    encoder = transformers.WhisperModel.from_pretrained(directory).encoder.eval()

    @torch.inference_mode()
    def embed_track(samples: Array) -> Array:
        starts = range(0, len(samples) - SAMPLE_RATE, _WHISPER_CHUNK_SAMPLES)  # No tail under 1 s.
        chunks = [samples[start : start + _WHISPER_CHUNK_SAMPLES] for start in starts]
        inputs = extractor(chunks, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        states = encoder(**inputs, output_hidden_states=True).hidden_states[1:]
        return torch.cat([x for s in states for x in (s.mean((0, 1)), s.std((0, 1)))]).numpy()

    return embed_track
