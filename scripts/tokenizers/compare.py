"""Compares ddp-lua's ids and decoded texts with those of Hugging Face's tokenizers, on generated texts.

python scripts/tokenizers/compare.py [--count 5000] [--seed 0] [NAME...]

A name is a model on huggingface.co, a folder, or "styles" for the tokenizers that styles.py trains.
"""
import argparse
import json
import os
import pathlib
import subprocess
import sys
import tempfile

from tokenizers import Tokenizer

import styles
import texts

ROOT = pathlib.Path(__file__).parents[2]
DEFAULTS = """HuggingFaceTB/SmolLM2-135M-Instruct openai-community/gpt2 FacebookAI/roberta-base
    sentence-transformers/all-MiniLM-L6-v2 sentence-transformers/all-mpnet-base-v2 google-bert/bert-base-uncased
    google-bert/bert-base-cased google-bert/bert-base-multilingual-cased styles""".split()


def tokenizers_of(name, folder):
    if name == "styles":
        for style, tokenizer in styles.train(texts.generate(1000, ["x"], "training", longest=4), 4000, 2000):
            tokenizer.save(f"{folder}/{style}.json")
            yield style, f"{folder}/{style}.json", tokenizer
    elif os.path.isdir(name):
        yield name, name, Tokenizer.from_file(f"{name}/tokenizer.json")
    else:
        yield name, name, Tokenizer.from_pretrained(name)


def differences(source, cases, folder):
    pathlib.Path(folder, "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    program = ROOT / os.environ.get("DDP_BUILD", "build") / "ddp-lua"
    command = [program, ROOT / "scripts/tokenizers/encode.lua", source, f"{folder}/cases.jsonl"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    for case, line in zip(cases, lines, strict=True):
        ours = json.loads(line)
        for key in ("decoded", "plain"):
            ours[key] = bytes.fromhex(ours[key]).decode(errors="replace")
        if keys := [key for key in ours if key in case and ours[key] != case[key]]:
            yield keys, case


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("names", nargs="*", default=DEFAULTS)
    options, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            for label, source, tokenizer in tokenizers_of(name, folder):
                cases = list(texts.cases(tokenizer, options.count, options.seed))
                wrong = sorted(differences(source, cases, folder), key=lambda found: len(found[1]["text"]))
                print(f"{label}: {len(wrong)} of {len(cases)} texts differ", flush=True)
                for keys, case in wrong[:2]:
                    print(f"  {' and '.join(keys)} of {case['text'][:200]!a}")
                failed = failed or bool(wrong)
    sys.exit(failed)


main()
