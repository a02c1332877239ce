"""Pretrained audio encoders. Only the loaders import onnxruntime, transformers or torch."""
