"""Encoders that run on onnxruntime."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from pydantic import ValidationError

from msdmine.core.ragged import Array
from msdmine.errors import InputError, suggest_name
from msdmine.features.encoders.base import Encoder
from msdmine.features.encoders.front_end import MUSICNN_INPUT_SHAPE, PRESETS, FrontEnd
from msdmine.features.encoders.model_files import get_front_end_path

_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider")
# On a CPU, larger batches only evict activations from the cache.
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 2, 32


class OnnxEncoder(Encoder):
    """A model with one float32 input, whose first axis is the batch."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Each core already runs a task.
        options.log_severity_level = 4  # Errors are raised, so they need no log line.
        gpus = [name for name in onnxruntime.get_available_providers() if name in _GPU_PROVIDERS]
        self._session = onnxruntime.InferenceSession(path, options, [*gpus, "CPUExecutionProvider"])
        if len(inputs := self._session.get_inputs()) != 1:
            raise InputError(f"{path} has {len(inputs)} inputs; an encoder must have one")
        self._input_name, self._input_shape = inputs[0].name, inputs[0].shape
        self._front_end = _read_front_end(path, tuple(self._input_shape[1:]))
        self._output_names = self._front_end.outputs or [
            output.name for output in self._session.get_outputs()
        ]
        self.sample_rate = self._front_end.sample_rate
        self.patch_length = self._front_end.patch_samples
        self._has_fixed_batch = isinstance(self._input_shape[0], int)
        if self._has_fixed_batch:
            self.batch_size = self._input_shape[0]
        else:
            has_gpu = self._session.get_providers()[0] in _GPU_PROVIDERS
            self.batch_size = _GPU_BATCH_SIZE if has_gpu else _CPU_BATCH_SIZE

    def encode_patches(self, patches: Array) -> dict[str, Array]:
        values = self._front_end.transform_patches(patches)
        if self._has_fixed_batch:
            values = np.resize(values, (self.batch_size, *values.shape[1:]))
        if len(self._input_shape) == values.ndim + 1:
            values = values[:, None]  # A channel axis.
        outputs = self._session.run(self._output_names, {self._input_name: values})
        for name, output in zip(self._output_names, outputs, strict=True):
            if output.ndim not in (2, 3) or len(output) != len(values):
                raise InputError(
                    f"output {name!r} has shape {output.shape}, not (batch, features) or "
                    '(batch, frames, features); list the ones to use as "outputs" in the front end'
                )
        return {
            name: output[: len(patches)].astype(np.float32, copy=False)
            for name, output in zip(self._output_names, outputs, strict=True)
        }


def _read_front_end(model_path: Path, input_shape: tuple[object, ...]) -> FrontEnd:
    path = get_front_end_path(model_path)
    if not path.is_file():
        if input_shape == MUSICNN_INPUT_SHAPE:
            return PRESETS["musicnn"]
        raise InputError(
            f"declare the front end in {path}, for example "
            '{"sample_rate": 16000, "patch_samples": 48000} for a model that takes a waveform'
        )
    try:
        values = dict(json.loads(path.read_text()))
        if (name := values.pop("preset", None)) is None:
            return FrontEnd.model_validate(values)
        if name not in PRESETS:
            raise ValueError(f"there is no preset {name!r}{suggest_name(str(name), PRESETS)}")
        return FrontEnd.model_validate(PRESETS[name].model_dump() | values)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"{path}: {'; '.join(problems)}") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
