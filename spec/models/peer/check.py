"""Compares our logits with those of transformers, and has it and peft load what we export.

usage, in the repository's root: python spec/models/peer/check.py [FAMILY:PRETRAINED...]
It prints the largest difference of each case, and fails above 1e-3.
"""
import os
import pathlib
import subprocess
import sys
import tempfile

import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

FIXTURES = "spec/models/fixtures/"
MODELS = [f"llama:{FIXTURES}llama", f"llama:{FIXTURES}llama_untied", f"llama:{FIXTURES}mistral",
          f"llama:{FIXTURES}qwen2", f"gpt2:{FIXTURES}tiny", f"bert:{FIXTURES}bert_legacy",
          "llama:HuggingFaceTB/SmolLM2-135M-Instruct", "bert:sentence-transformers/all-MiniLM-L6-v2",
          "bert:google-bert/bert-base-uncased"]
TOLERANCE = 1e-3


def load(kind, folder, **options):
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def cases(family, pretrained, folder):
    """Each case's title, the name of our result, and the model that should give it."""
    kind = AutoModel if family == "bert" else AutoModelForCausalLM
    yield "as published", "whole", kind.from_pretrained(pretrained, dtype=torch.float32)
    has_pooler = family != "bert" or "pooler.dense.bias" in load_file(folder / "whole/model.safetensors")
    base = load(kind, folder / "whole", **({} if has_pooler else {"add_pooling_layer": False}))
    yield "exported", "whole", base
    if family == "bert":
        kind = AutoModelForSequenceClassification
        base = load(kind, folder / "classifier")
        yield "classifier", "classifier", base
    yield "adapters", "adapters", PeftModel.from_pretrained(base, folder / "adapters")
    yield "merged", "merged", load(kind, folder / "merged")


@torch.no_grad()
def check(family, pretrained, folder):
    config = AutoConfig.from_pretrained(pretrained)
    length = min(48, config.max_position_embeddings)
    ids, mask = torch.randint(config.vocab_size, (2, length)), torch.ones(2, length, dtype=torch.int64)
    mask[0, 2:5] = 0
    save_file({"ids": ids, "mask": mask}, folder / "inputs.safetensors")
    program = os.environ.get("DDP_BUILD", "build") + "/ddp-lua"
    subprocess.run([program, pathlib.Path(__file__).with_name("export.lua"), family, pretrained, folder], check=True)
    ours, differences = load_file(folder / "results.safetensors"), {}
    for title, name, model in cases(family, pretrained, folder):
        differences[title] = (model(input_ids=ids, attention_mask=mask)[0] - ours[name]).abs().max().item()
    print(f"{pretrained}:", ", ".join(f"{title} {value:.1e}" for title, value in differences.items()), flush=True)
    return all(value <= TOLERANCE for value in differences.values())


transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.manual_seed(0)
passed = True
for model in sys.argv[1:] or MODELS:
    with tempfile.TemporaryDirectory() as temporary:
        passed &= check(*model.split(":", 1), pathlib.Path(temporary))
sys.exit(0 if passed else f"a difference is above {TOLERANCE}")
