"""Embedding models, which are public as `dragonet.embedding`."""
