"""What speculation gains for SmolLM2 on the CPU: tokens per pass, and the speed-up. See docs/llm-speed.md."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import dragonet
from llm import MODEL

ARTICLE = """\
The town council of Marlow Bay voted on Tuesday to rebuild the old harbour wall, which was damaged by two storms last \
winter. The work will cost 4.2 million pounds, and is expected to take eighteen months. Half of the money will come \
from the national flood defence fund, and the rest from a loan that the council will repay over twenty years.

The harbour master, Elena Okafor, told the meeting that the wall would not survive another bad winter. She said that \
the fishing fleet had already lost thirty days at sea, because boats could not be moored safely in a strong east wind. \
Shop owners on the quay supported the plan, but asked that the road stay open during the summer, when they earn most \
of their income.

Three councillors voted against the plan. They argued that the loan would force cuts to the library and the swimming \
pool, and that a cheaper repair would last for at least ten years. The council's engineer replied that a repair would \
leave the foundations exposed to the tide, and would cost more in the end. Work is due to begin in October, after the \
annual regatta. The council will hold a public meeting next month to explain how traffic and parking will change."""

CODE = '''\
def read_scores(path):
    """Reads lines of a name and a score, and skips those that are empty."""
    scores = {}
    with open(path) as file:
        for line in file:
            if not line.strip():
                continue
            name, score = line.rsplit(",", 1)
            scores.setdefault(name.strip(), []).append(float(score))
    return scores


def print_report(path):
    """Prints each name with its lowest, mean and highest score."""
    for name, values in sorted(read_scores(path).items()):
        mean = sum(values) / len(values)
        print(f"{name}: {min(values):.1f} {mean:.1f} {max(values):.1f}")
'''

TASKS = {
    "Summary": [
        f"{ARTICLE}\n\nSummarize this article.",
        f"Summarize the main points of this report in a list.\n\n{ARTICLE}",
    ],
    "Code edit": [
        f"```python\n{CODE}```\nRename `path` to `filename` in this code, and give the whole code again.",
        f"Add type hints to this code.\n```python\n{CODE}```",
    ],
    "Chat": ["Why is the sky blue?", "I have a free weekend and little money. What could I do?"],
}


def timed_reply(model: dragonet.llm.LanguageModel, question: str, **options: Any) -> tuple[str, float]:
    """Returns a reply and its CPU time without the prompt.

    CPU time is the least affected by other work on the machine.
    """
    reply = model.generate([{"role": "user", "content": question}], **options)
    first = next(reply, "")
    start = time.process_time()
    return first + "".join(reply), time.process_time() - start


def row(model: dragonet.llm.LanguageModel, questions: list[str], runs: int, **options: Any) -> str:
    tokens = passes = 0
    ratios = []
    for _ in range(runs):
        seconds = {False: 0.0, True: 0.0}
        for question in questions:
            # The first reply fills the cache, so that the two which are compared start from the same one.
            timed_reply(model, question, max_new_tokens=1)
            replies = set()
            for speculate in seconds:
                text, taken = timed_reply(model, question, speculate=speculate, **options)
                seconds[speculate] += taken
                replies.add(text)
            if len(replies) > 1:
                raise SystemExit(f"speculation changed a reply: {replies}")
            tokens += model.last_reply.new_tokens
            passes += model.last_reply.passes
        ratios.append(seconds[False] / seconds[True])
    return f"{tokens / passes:.2f} | {statistics.median(ratios):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["w8a8", "w4a8"], help="precisions, or .dgn files")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=192, help="the most tokens of each reply")
    options = parser.parse_args()
    print("| | | Greedy: tokens a pass | Speed | Sampled: tokens a pass | Speed |\n|---|---|---|---|---|---|")
    for name in options.models:
        if name.endswith(".dgn"):
            model = dragonet.llm.load(name, threads=1)
        else:
            with tempfile.TemporaryDirectory() as folder:
                dragonet.llm.compile(MODEL, precision=name).save(Path(folder) / "model.dgn")
                model = dragonet.llm.load(Path(folder) / "model.dgn", threads=1)
        for task, questions in TASKS.items():
            cells = [
                row(model, questions, options.runs, max_new_tokens=options.tokens, temperature=own, top_p=0.9, seed=0)
                for own in (0, 0.6)
            ]
            print(f"| `{name}` | {task} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
