"""Writes the speech on which `dragonet.speech.compile` calibrates and checks. It needs espeak-ng."""

import io
import subprocess
from pathlib import Path

import av

FOLDER = Path(__file__).parents[1] / "python/dragonet/tasks/speech/samples"
# The voice, its words a minute, and the text.
SAMPLES = [
    ("en-us+f3", 165, "The ferry leaves at half past nine, so we should pack the bags tonight and order a taxi."),
    ("de", 150, "Morgen früh fahren wir mit dem Zug nach Hamburg. Kommst du auch mit?"),
    ("es+f2", 160, "El mercado abre los domingos, y allí venden fruta, queso y pan recién hecho."),
    ("ru+m3", 150, "Сегодня вечером будет дождь, поэтому мы останемся дома."),
    ("fr+m2", 150, "Pouvez-vous me dire où se trouve la gare ? Je suis un peu en retard."),
    ("en-gb", 155, "Please call me back before Thursday. I have three questions about the new kitchen."),
]

for index, (voice, speed, text) in enumerate(SAMPLES):
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), text]
    spoken = io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)
    with av.open(spoken) as source, av.open(str(FOLDER / f"{index}.opus"), "w") as output:
        stream = output.add_stream("libopus", rate=16000, layout="mono", bit_rate=16000)
        stream.metadata.update(language=voice[:2], title=text)
        for frame in [*source.decode(audio=0), None]:
            output.mux(stream.encode(frame))
