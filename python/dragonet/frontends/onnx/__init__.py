"""Converts an ONNX file to Dragonet's graph, with the builder and the converters that PyTorch's graphs use."""
