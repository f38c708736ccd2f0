"""The engine that runs an ONNX trunk and head on torch, and all else that differs on a GPU."""
