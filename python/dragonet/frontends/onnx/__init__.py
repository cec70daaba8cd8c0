"""From an ONNX file to Dragonet's graph, through the builder and the converters that PyTorch's graphs use."""
