"""The twin of finetuning.lua: transformers and peft under DistributedDataParallel. Start it with torchrun."""
import os
import re
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

MODEL = os.environ.get("BENCH_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
SEQUENCES_PER_RANK, TOKENS = 4, 128


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(f"{line}\n", end="", flush=True)


def main(kind: str, precision: str, device: str) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    network = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device).train()
    vocabulary = network.config.vocab_size
    if kind == "lora":
        network = get_peft_model(network, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    model = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-5, fused=True)
    places = torch.arange(1, dist.get_world_size() * SEQUENCES_PER_RANK * TOKENS + 1)
    ids = (places * 7919 % vocabulary).view(-1, SEQUENCES_PER_RANK, TOKENS)[dist.get_rank()].to(device)

    def step() -> tuple[float, float]:
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "autocast"):
            loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        value = loss.item()
        return (time.perf_counter() - start) * 1e3, value

    first_loss = torch.tensor(step()[1] / dist.get_world_size(), device=device)
    dist.all_reduce(first_loss)
    report(f"first_loss {first_loss.item():.6f}")
    if "BENCH_TURNS" in os.environ:
        with open(os.environ["BENCH_TURNS"], "rb", buffering=0) as signals:
            dist.barrier()
            report(f"ready {dist.get_world_size()}")
            while signals.read(1):
                report(f"step {step()[0]:.1f}")
    else:
        report(f"step {step()[0]:.1f}")
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(f"peak_kilobytes {peak}\n", end="")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
