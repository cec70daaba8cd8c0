"""Times an embedding model on the CPU beside ONNX Runtime, from texts to vectors, and gives each one's worst cosine."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import huggingface_hub
import numpy as np
import onnxruntime
import tokenizers

import dragonet

CHECKPOINT, PEER = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
PEER_FILES = {"fp32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
PROSE = " ".join(topics["objects"].split())
CASES = {
    "a query": ["How do I renew my passport?"],
    "a passage": [PROSE],
    "32 sentences": [f"{sentence}." for sentence in PROSE.split(". ")[:32]],
}
Embed = Callable[[list[str]], np.ndarray]


def onnx_runtime(precision: str, threads: int, max_tokens: int) -> Embed:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download(PEER, PEER_FILES[precision]), options)
    tokenizer = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(CHECKPOINT, "tokenizer.json"))
    tokenizer.enable_truncation(max_tokens)
    tokenizer.enable_padding()

    def embed(texts: list[str]) -> np.ndarray:
        encodings = tokenizer.encode_batch(texts) if len(texts) > 1 else [tokenizer.encode(texts[0])]
        ids, mask = np.array([own.ids for own in encodings]), np.array([own.attention_mask for own in encodings])
        hidden = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums = (mask[:, None].astype(np.float32) @ hidden)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return embed


def in_batches(embed: Embed, size: int) -> Embed:
    """Batches texts of similar length together, as sentence-transformers does."""

    def sorted_embed(texts: list[str]) -> np.ndarray:
        order = np.argsort([len(text) for text in texts])
        parts = [embed([texts[i] for i in order[first : first + size]]) for first in range(0, len(texts), size)]
        return np.concatenate(parts)[np.argsort(order)]

    return sorted_embed


def milliseconds(engines: list[Embed], texts: list[str], rounds: int, clock: Callable[[], float]) -> list[float]:
    """The engines take turns, so that a change in the machine's load meets them all."""
    times: list[list[float]] = [[] for _ in engines]
    for _ in range(rounds):
        for own, embed in zip(times, engines, strict=True):
            time.sleep(0.05)  # This lets the previous engine's threads stop spinning.
            for _ in range(max(2000 // len("".join(texts)), 1 if len(texts) > 1 else 3)):
                start = clock()
                embed(texts)
                own.append(clock() - start)
    return [1000 * statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keeps the compiled files for the next run")
    parser.add_argument(
        "--cpu-time", action="store_true", help="measure CPU time, which suits one thread on a busy machine"
    )
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    print("| Precision | Threads | Texts | Dragonet | ONNX Runtime | Times as fast | Worst cosine | ONNX Runtime's |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for precision in PEER_FILES:
            path = Path(options.folder or scratch, f"{precision}.dgn")
            if not path.exists():
                dragonet.embedding.compile(CHECKPOINT, precision=precision).save(path)
            for threads in options.threads:
                model = dragonet.embedding.load(path, threads=threads)
                peer, exact = (onnx_runtime(own, threads, model.max_tokens) for own in (precision, "fp32"))
                for name, texts in CASES.items():
                    peers = [peer] if len(texts) == 1 else [in_batches(peer, size) for size in (1, 4, 32)]
                    right = exact(texts)
                    cosines = [f"{(embed(texts) * right).sum(1).min():.4f}" for embed in (model.embed, peers[0])]
                    own, *others = milliseconds([model.embed, *peers], texts, options.rounds, clock)
                    figures = [f"{own:.1f} ms", f"{min(others):.1f} ms", f"{min(others) / own:.2f}", *cosines]
                    print(f"| {precision} | {threads} | {name} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
