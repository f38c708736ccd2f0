"""What is the same for ONNX and torch graphs: their analysis, and the order of the passes that edit them."""
