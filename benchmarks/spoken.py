"""Recordings for speech.py, which espeak-ng speaks."""

import subprocess

import numpy as np

from dragonet.tasks.speech.recordings import open_recording

RATE = 16000
SENTENCES = [
    "The weather will be cold and windy tomorrow, with some rain in the afternoon.",
    "Could you tell me how to get to the nearest train station?",
    "She opened the window and listened to the birds in the garden.",
    "Our company has hired twenty people since the beginning of the year.",
    "Remember to buy milk, eggs and a loaf of bread on your way home.",
    "The museum is closed on Mondays, but it stays open late every Friday.",
    "He spent the whole summer learning to play the piano.",
    "Turn left at the second traffic light, and then follow the river.",
    "Most of the students had finished the exam before lunch.",
    "I would like to book a table for four people at seven o'clock.",
    "The doctor said that I should drink more water and get more sleep.",
    "Nobody knows exactly why the old bridge was built so far from the town.",
]
OTHERS = [
    ("de", "Das Wetter ist heute sehr schön, und wir gehen in den Park."),
    ("es", "Buenos días, quiero comprar un billete de tren para mañana."),
    ("fr", "Bonjour, je voudrais réserver une chambre pour deux personnes."),
    ("it", "Questa sera andiamo a mangiare una pizza con gli amici."),
]
VOICES = ["en-us", "en-gb", "en-us+f3"]


def speak(text: str, voice: str = VOICES[0]) -> np.ndarray:
    spoken = subprocess.run(["espeak-ng", "--stdout", "-s", "150", "-v", voice, text], capture_output=True, check=True)
    with open_recording(spoken.stdout) as recording:
        return np.concatenate(list(recording.mono(RATE)))


def short_clips() -> list[np.ndarray]:
    english = [speak(text, VOICES[index % len(VOICES)]) for index, text in enumerate(SENTENCES)]
    return english + [speak(text, voice) for voice, text in OTHERS]


def long_clip(voice: str = VOICES[0]) -> np.ndarray:
    return speak(" ".join(SENTENCES), voice)
