"""How a fitted model becomes a checked ONNX file."""
