"""Speech to text, from a checkpoint to a transcript.

dragonet.speech.compile("openai/whisper-tiny").save("speech.dgn")
print(dragonet.speech.load("speech.dgn").transcribe("said.wav").text)
"""

from .tasks.speech.compiler import compile
from .tasks.speech.model import Segment, SpeechModel, Transcript, load

__all__ = ["Segment", "SpeechModel", "Transcript", "compile", "load"]
