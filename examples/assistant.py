"""An assistant that looks up the day of the week with a tool.

dragonet compile Qwen/Qwen3-0.6B -o chat.dgn
python examples/assistant.py chat.dgn "On which day of the week was 20 July 1969?"
"""

import argparse
import datetime
from typing import Any

import dragonet

WEEKDAY = {
    "name": "weekday",
    "description": "Gives the day of the week of a date.",
    "parameters": {
        "type": "object",
        "properties": {"date": {"type": "string", "format": "date", "description": "As YYYY-MM-DD."}},
        "required": ["date"],
    },
}
TOOLS = [{"type": "function", "function": WEEKDAY}]
MOST_ROUNDS = 4


def run(call: dict[str, Any]) -> str:
    """Runs a tool call. The model may get a call wrong, so an error goes back to it as the result."""
    if call["name"] != "weekday":
        return f"There is no tool {call['name']}."
    try:
        return datetime.date.fromisoformat(call["arguments"]["date"]).strftime("%A")
    except (KeyError, TypeError, ValueError):
        return "Give the date as YYYY-MM-DD."


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers a question about a date.")
    parser.add_argument("model")
    parser.add_argument("question")
    parser.add_argument("--insist", action="store_true", help="make the model use the tool before it answers")
    options = parser.parse_args()
    talk = dragonet.llm.load(options.model).conversation()
    chat = [{"role": "user", "content": options.question}]
    for choice in ["required" if options.insist else "auto", *["auto"] * (MOST_ROUNDS - 2), "none"]:
        for piece in talk.generate(chat, tools=TOOLS, tool_choice=choice, when_full="drop_oldest", max_new_tokens=1000):
            if piece.kind == "answer":
                print(piece, end="", flush=True)
        chat.append(talk.last_reply.message)
        if not talk.last_reply.tool_calls:
            break
        for call in talk.last_reply.tool_calls:
            result = run(call)
            print(f"[{call['name']} {call['arguments']}: {result}]")
            chat.append({"role": "tool", "name": call["name"], "content": result})
    print()


if __name__ == "__main__":
    main()
