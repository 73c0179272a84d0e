"""Chats with a ChatML model, such as SmolLM2-135M-Instruct.

Export one first: optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct FOLDER
"""

import argparse
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import camshaft


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds model.onnx and tokenizer.json")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--temperature", type=float, default=0)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    generator = camshaft.Generator(
        camshaft.Session(arguments.folder / "model.onnx", arguments.device),
        max_new_tokens=512,
        end_tokens=[tokenizer.token_to_id("<|im_end|>")],
        temperature=arguments.temperature,
    )
    opening = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    print("> ", end="", flush=True)
    for line in sys.stdin:
        turn = f"{opening}<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
        # A character may span several tokens.
        text = DecodeStream(skip_special_tokens=True)
        for token in generator.feed(tokenizer.encode(turn, add_special_tokens=False).ids):
            print(text.step(tokenizer, token) or "", end="", flush=True)
        opening = "\n" if generator.stop_reason == "end_token" else "<|im_end|>\n"
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    main()
