"""The declared front end of an ONNX model: how samples become its input tensor."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy import fft

from msdmine.core.ragged import Array
from msdmine.features.mel import build_mel_filters


class MelSettings(BaseModel):
    """`log10(scale * mel + offset)` of a power spectrogram with Hann windows.

    The filters are Slaney's, up to half the sample rate, and frames are centered, as in librosa.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    window: int = Field(ge=16)
    hop: int = Field(ge=1)
    bands: int = Field(ge=1)
    scale: float = Field(default=1.0, gt=0)
    offset: float = Field(default=1e-10, gt=0)
    layout: Literal["frames_bands", "bands_frames"] = "frames_bands"


class FrontEnd(BaseModel):
    """The contents of `MODEL.frontend.json`.

    Attributes
    ----------
    patch_samples
        The length of a patch. It gives `patch_samples // mel.hop + 1` frames.
    mel
        `None` passes the waveform.
    outputs
        The names of the outputs to use. By default, all.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    sample_rate: int = Field(ge=2000, le=192_000)
    patch_samples: int = Field(ge=256, le=2**23)
    mel: MelSettings | None = None
    outputs: list[str] | None = Field(default=None, min_length=1)

    def transform_patches(self, patches: Array) -> Array:
        """Map (n_patches, patch_samples) float32 samples to the model's input."""
        if (mel := self.mel) is None:
            return patches
        padded = np.pad(patches, [(0, 0), (mel.window // 2, (mel.window + 1) // 2)])
        frames = np.lib.stride_tricks.sliding_window_view(padded, mel.window, axis=1)
        window = np.hanning(mel.window + 1)[:-1].astype(np.float32)
        power = np.abs(fft.rfft(frames[:, :: mel.hop] * window)) ** 2
        filters = build_mel_filters(self.sample_rate, mel.window, mel.bands)
        levels = np.log10(mel.scale * (power @ filters) + mel.offset)
        return levels if mel.layout == "frames_bands" else levels.transpose(0, 2, 1)


MUSICNN_INPUT_SHAPE = (187, 96)
PRESETS = {
    # Pons and Serra, "musicnn: pre-trained convolutional neural networks for music audio tagging".
    "musicnn": FrontEnd(
        sample_rate=16_000,
        patch_samples=187 * 256 - 1,
        mel=MelSettings(window=512, hop=256, bands=96, scale=10_000, offset=1),
    )
}
