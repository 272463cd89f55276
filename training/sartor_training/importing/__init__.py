"""Turns someone else's ONNX classifier into a Sartor model. It needs onnx, but not torch."""
