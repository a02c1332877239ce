"""Convert a musicnn checkpoint to ONNX, without TensorFlow.

    pip download --no-deps musicnn==0.1.0
    python benchmarks/convert_musicnn.py musicnn-0.1.0-py3-none-any.whl musicnn.onnx

The network and its weights are by Jordi Pons and Xavier Serra (ISC license). The wheel is only
read as a zip file. The outputs are `mean_pool`, `max_pool`, `penultimate` and `tags`, as in their
extractor, and the tag names are in the model's metadata.
"""

import argparse
import ast
import json
import re
import struct
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BATCH_NORM_EPSILON = 1e-3  # TensorFlow's default.
FRAME_COUNT, BAND_COUNT = 187, 96


def read_varint(stream: BytesIO) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
    return value | byte << shift


def parse_protobuf(message: bytes) -> dict[int, list[Any]]:
    """Return the values of each field number: integers for varints, and bytes otherwise."""
    stream, fields = BytesIO(message), defaultdict(list)
    while stream.tell() < len(message):
        number, wire_type = divmod(read_varint(stream), 8)
        size = 4 if wire_type == 5 else read_varint(stream)
        fields[number].append(size if wire_type == 0 else stream.read(size))
    return fields


def iter_table_block(table: bytes, handle: BytesIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield the prefix-compressed entries of the LevelDB table block that `handle` points to."""
    offset, size = read_varint(handle), read_varint(handle)
    block = table[offset : offset + size]
    (restart_count,) = struct.unpack("<I", block[-4:])
    stream, key = BytesIO(block), b""
    while stream.tell() < size - 4 * (restart_count + 1):
        shared_size, suffix_size, value_size = (read_varint(stream) for _ in range(3))
        key = key[:shared_size] + stream.read(suffix_size)
        yield key, stream.read(value_size)


def read_checkpoint(index: bytes, data: bytes) -> dict[str, np.ndarray]:
    """Return the float32 tensors of a TensorFlow tensor bundle that has one shard."""
    footer = BytesIO(index[-48:])
    read_varint(footer), read_varint(footer)  # The handle of the unused meta index.
    tensors = {}
    for _, handle in iter_table_block(index, footer):
        for name, value in iter_table_block(index, BytesIO(handle)):
            entry = parse_protobuf(value)  # 1: dtype, 2: shape, 4: offset, 5: size.
            if name and entry[1] == [1]:
                shape = [parse_protobuf(axis)[1][0] for axis in parse_protobuf(entry[2][0])[2]]
                values = np.frombuffer(data, "<f4", entry[5][0] // 4, sum(entry[4]))
                tensors[name.decode()] = values.reshape(shape)
    return tensors


class GraphBuilder:
    """Adds layers in the order in which TensorFlow numbered them. Tensors are (N, C, T, F)."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._weights = weights
        self._layer_counts: Counter[str] = Counter()

    def add_node(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Each of `inputs` is a tensor's name, or an array to store. Returns the output's name."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = output or f"node_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_batch_norm(self, x: str, output: str = "") -> str:
        parts = ("gamma", "beta", "moving_mean", "moving_variance")
        weights = self._take_layer("batch_normalization", *parts)
        return self.add_node(
            "BatchNormalization", x, *weights, output=output, epsilon=BATCH_NORM_EPSILON
        )

    def add_convolution(self, x: str, *, spans_channels: bool = False) -> str:
        """Add a convolution that is "same" in time and "valid" in frequency, ReLU and batch norm.

        With `spans_channels`, the kernel's frequency axis applies to the channels of `x`.
        """
        kernel, bias = self._take_layer("conv2d", "kernel", "bias")  # (T, F, 1, filters)
        pads = [(len(kernel) - 1) // 2, 0, len(kernel) // 2, 0]
        kernel = kernel.transpose((3, 1, 0, 2) if spans_channels else (3, 2, 0, 1))
        x = self.add_node("Conv", x, kernel, bias, pads=pads)
        return self.add_batch_norm(self.add_node("Relu", x))

    def add_dense(self, x: str) -> str:
        return self.add_node("Gemm", x, *self._take_layer("dense", "kernel", "bias"))

    def _take_layer(self, kind: str, *parts: str) -> list[np.ndarray]:
        count = self._layer_counts[kind]
        self._layer_counts[kind] += 1
        layer = f"{kind}_{count}" if count else kind
        return [self._weights[f"{layer}/{part}"] for part in parts]

    def _add_constant(self, value: Any) -> str:
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.ascontiguousarray(value), name))
        return name


def build_model(weights: dict[str, np.ndarray]) -> onnx.ModelProto:
    graph = GraphBuilder(weights)
    add = graph.add_node
    mel = graph.add_batch_norm(add("Unsqueeze", "mel", [1]))
    # Two timbral and three temporal filter shapes, each pooled over frequency.
    branches = [add("ReduceMax", graph.add_convolution(mel), [3]) for _ in range(5)]
    layers = [add("Concat", *branches, axis=1)]
    layers.append(graph.add_convolution(layers[0], spans_channels=True))
    for _ in range(2):
        residual = graph.add_convolution(layers[-1], spans_channels=True)
        layers.append(add("Add", residual, layers[-1]))
    features = add("Concat", *layers, axis=1)
    maxima = add("ReduceMax", features, [2, 3], keepdims=0, output="max_pool")
    means = add("ReduceMean", features, [2, 3], keepdims=0, output="mean_pool")
    # The dense layer takes each channel's maximum and mean interleaved.
    pairs = add("Concat", *(add("Unsqueeze", x, [2]) for x in (maxima, means)), axis=2)
    hidden = add("Relu", graph.add_dense(graph.add_batch_norm(add("Flatten", pairs))))
    add("Sigmoid", graph.add_dense(graph.add_batch_norm(hidden, "penultimate")), output="tags")

    def create_value_info(name: str, *shape: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

    sizes = {"mean_pool": 753, "max_pool": 753, "penultimate": 200, "tags": 50}
    inputs = [create_value_info("mel", FRAME_COUNT, BAND_COUNT)]
    outputs = [create_value_info(name, size) for name, size in sizes.items()]
    return helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "musicnn", inputs, outputs, graph.initializers),
        opset_imports=[helper.make_opsetid("", 18)],
    )


def convert_wheel(wheel: Path, output: Path, dataset: str = "MSD") -> None:
    """Write the model that was trained on `dataset`: "MSD", or "MTT" for MagnaTagATune."""
    with zipfile.ZipFile(wheel) as archive:
        prefix = f"musicnn/{dataset}_musicnn/"
        index, data = (archive.read(prefix + name) for name in (".index", ".data-00000-of-00001"))
        configuration = archive.read("musicnn/configuration.py").decode()
    model = build_model(read_checkpoint(index, data))
    tags = ast.literal_eval(re.findall(rf"{dataset}_LABELS = (\[.*\])", configuration)[0])
    helper.set_model_props(model, {"tags": json.dumps(tags)})
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Convert a musicnn checkpoint to ONNX.")
    parser.add_argument("wheel", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--dataset", choices=["MSD", "MTT"], default="MSD")
    convert_wheel(**vars(parser.parse_args()))
