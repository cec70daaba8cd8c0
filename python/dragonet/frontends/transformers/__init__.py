"""Compiles a `transformers` checkpoint by tracing that library's own modelling code."""
