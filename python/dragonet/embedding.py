"""Embedding models, which turn texts into vectors for search.

dragonet.embedding.compile("sentence-transformers/all-MiniLM-L6-v2", precision="int8").save("search.dgn")
vectors = dragonet.embedding.load("search.dgn").embed(["a text", "another"])
"""

from .tasks.embedding.compiler import compile
from .tasks.embedding.model import Embedder, load

__all__ = ["Embedder", "compile", "load"]
