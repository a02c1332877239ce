"""Tiny encoder models with random weights."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MEL_FRONT_END = {
    "sample_rate": 16_000,
    "patch_samples": 16_000,
    "mel": {"window": 512, "hop": 256, "bands": 24, "scale": 10_000, "offset": 1},
}
FEATURE_COUNT = 6


def write_onnx_encoder(path: Path, *, seed=0, input_shape=("batch", 63, 24), front_end=None):
    """Write a model whose outputs are `frames = input @ weights` and its maximum `peak`.

    Returns the weights. An empty `front_end` writes no declaration.
    """
    weights = np.random.default_rng(seed).normal(size=(input_shape[-1], FEATURE_COUNT))
    weights = weights.astype(np.float32)
    nodes = [
        helper.make_node("MatMul", ["input", "weights"], ["frames"]),
        helper.make_node("ReduceMax", ["frames"], ["peak"], axes=[1], keepdims=0),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes],
        [numpy_helper.from_array(weights, "weights")],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)
    if front_end := MEL_FRONT_END if front_end is None else front_end:
        path.with_suffix(".frontend.json").write_text(json.dumps(front_end))
    return weights


def write_clap(directory: Path):
    """Write a CLAP model with a character-level tokenizer. Returns it and its processor."""
    import torch
    import transformers

    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", *"abcdefghijklmnopqrstuvwxyz"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    config = transformers.ClapConfig(
        text_config={
            "vocab_size": len(tokens),
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        },
        audio_config={
            "hidden_size": 32,
            "patch_embeds_hidden_size": 4,
            "depths": [1, 1, 1, 1],
            "num_attention_heads": [1, 1, 1, 1],
        },
        projection_dim=64,
    )
    torch.manual_seed(0)
    model = transformers.ClapModel(config).eval()
    processor = transformers.ClapProcessor(
        transformers.ClapFeatureExtractor(truncation="rand_trunc"),
        transformers.RobertaTokenizer(vocab=vocabulary, merges=[], model_max_length=512),
    )
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model, processor
