"""Hugging Face and timm folders, which are scored through an export to ONNX."""
