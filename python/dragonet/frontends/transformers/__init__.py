"""A checkpoint of `transformers`, traced from that library's own modelling code."""
