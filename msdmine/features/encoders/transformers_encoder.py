"""Encoders that are loaded through transformers."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.features.encoders.base import Encoder

_PATCH_S = 5
_FIXED_PATCH_S = 10  # CLAP and the Audio Spectrogram Transformer pad any input to about this.
_MAX_LAYERS = 4
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 2, 16
_LOCAL_DATA_ONLY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_TRAINING_ONLY_WEIGHT = "masked_spec_embed"  # Absent from most wav2vec 2.0 checkpoints.


class TransformersEncoder(Encoder):
    """The hidden states of up to four evenly spaced layers, or a joint audio and text projection.

    Only architectures that transformers itself implements are loaded, from safetensors.
    """

    def __init__(self, directory: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._directory = directory
        model = _load_model(directory)
        self._extractor = transformers.AutoFeatureExtractor.from_pretrained(
            directory, **_LOCAL_DATA_ONLY
        )
        self.has_text_encoder = all(
            hasattr(model, name) for name in ("get_audio_features", "get_text_features")
        )
        model_type = model.config.model_type
        has_fixed_input = self.has_text_encoder or model_type == "audio-spectrogram-transformer"
        self.sample_rate = self._extractor.sampling_rate
        self.patch_length = self.sample_rate * (_FIXED_PATCH_S if has_fixed_input else _PATCH_S)
        self._extractor_options: dict[str, Any] = {"sampling_rate": self.sample_rate}
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        if model_type == "whisper":
            _truncate_positions(model, self.patch_length // self._extractor.hop_length // 2)
            self._extractor_options["max_length"] = self.patch_length
        self._device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        self._model = model.to(self._device).eval()
        self.batch_size = _CPU_BATCH_SIZE if self._device == "cpu" else _GPU_BATCH_SIZE

    @torch.inference_mode()
    def encode_patches(self, patches: Array) -> dict[str, Array]:
        inputs = self._extractor(list(patches), return_tensors="pt", **self._extractor_options)
        if "is_longer" in inputs:
            # CLAP's extractor marks one random patch of a batch as long, which is not reproducible.
            inputs["is_longer"][:] = False
        inputs = inputs.to(self._device, dtype=torch.float32)
        if self.has_text_encoder:
            return {"audio": self._model.get_audio_features(**inputs).pooler_output.cpu().numpy()}
        states = self._model(**inputs, output_hidden_states=True).hidden_states
        layer_count = len(states) - 1  # The first state is the input of the first layer.
        layers = np.unique(np.ceil(np.arange(1, _MAX_LAYERS + 1) * layer_count / _MAX_LAYERS))
        return {f"layer{layer}": states[layer].cpu().numpy() for layer in layers.astype(int)}

    @torch.inference_mode()
    def embed_text(self, text: str) -> Array:
        if not self.has_text_encoder:
            return super().embed_text(text)
        inputs = self._tokenizer([text], truncation=True, return_tensors="pt").to(self._device)
        features = self._model.get_text_features(inputs["input_ids"], inputs["attention_mask"])
        return features.pooler_output[0].cpu().numpy()

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(self._directory, **_LOCAL_DATA_ONLY)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise InputError(f"{self._directory} has no tokenizer files, which text queries need")
        return tokenizer


def _load_model(directory: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(directory, **_LOCAL_DATA_ONLY)
    # This key would select a weights file that the digest does not cover.
    vars(config).pop("transformers_weights", None)
    model_class = transformers.MODEL_MAPPING[type(config)]
    model, loading_info = model_class.from_pretrained(
        directory,
        config=config,
        use_safetensors=True,
        dtype=torch.float32,
        # Explicit, because a configuration can name an attention kernel to download.
        attn_implementation="sdpa" if model_class._supports_sdpa else "eager",
        output_loading_info=True,
        **_LOCAL_DATA_ONLY,
    )
    missing = [name for name in loading_info["missing_keys"] if _TRAINING_ONLY_WEIGHT not in name]
    if missing:
        raise InputError(f"its weights lack {min(missing)}, which would be initialized randomly")
    return model


def _truncate_positions(encoder: Any, position_count: int) -> None:
    """Make a Whisper encoder accept a patch as it is, instead of padded to 30 s."""
    positions = encoder.embed_positions.weight[:position_count]
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions)
    encoder.config.max_source_positions = position_count
