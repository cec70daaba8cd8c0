"""Language models, from a checkpoint to a chat.

dragonet.llm.compile("HuggingFaceTB/SmolLM2-135M-Instruct", precision="w8a8").save("chat.dgn")
model = dragonet.llm.load("chat.dgn")
print("".join(model.generate([{"role": "user", "content": "Hello"}])))
"""

from .tasks.llm.compiler import compile
from .tasks.llm.conversation import Conversation
from .tasks.llm.model import LanguageModel, load
from .tasks.llm.replies import Piece, Reply

__all__ = ["Conversation", "LanguageModel", "Piece", "Reply", "compile", "load"]
