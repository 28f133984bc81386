"""Milliseconds per training step of PyTorch DDP on the reference workloads.

usage: torchrun --master-addr 127.0.0.1 --nproc-per-node 2 pytorch_ddp.py WORKLOAD
           [--seconds S] [--channels-last] [--compile] [--bf16] [--device cuda] [--tf32]
PyTorch was fastest with --channels-last, without --compile, and with malloc keeping its pages:
    GLIBC_TUNABLES=glibc.malloc.mmap_max=0 MALLOC_TRIM_THRESHOLD_=4000000000 GLOO_SOCKET_IFNAME=lo
Prints `WORKLOAD MEDIAN_MS GFLOP_PER_STEP` (per rank; matrix products and convolutions only),
and from each rank `peak_kilobytes N`, its peak resident memory; see turns.lua.
"""

import argparse
import os
import re
import statistics
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

VOCABULARY = 96


class CharLSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True)
        self.head = nn.Linear(256, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embed(tokens))[0]).flatten(0, 1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        parts = self.qkv(self.norm1(x)).chunk(3, -1)
        q, k, v = (p.view(batch, length, self.heads, -1).transpose(1, 2) for p in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class GPT(nn.Module):
    def __init__(self, width: int = 256, layers: int = 4, length: int = 128) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.position = nn.Parameter(torch.zeros(length, width))
        self.blocks = nn.Sequential(*(Block(width, 4) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.blocks(self.embed(tokens) + self.position))).flatten(0, 1)


def perceptron(*widths: int) -> nn.Module:
    layers: list[nn.Module] = []
    for fan_in, fan_out in zip(widths, widths[1:]):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def convnet() -> nn.Module:
    def stage(fan_in: int, fan_out: int) -> list[nn.Module]:
        return [nn.Conv2d(fan_in, fan_out, 3, padding=1), nn.BatchNorm2d(fan_out), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*stage(1, 32), *stage(32, 64), nn.Flatten(), *perceptron(3136, 128, 10))


def resnet18() -> nn.Module:
    import torchvision

    return torchvision.models.resnet18(num_classes=10)


# name: model, one rank's input, targets per step, optimiser
WORKLOADS = {
    "tiny": (lambda: perceptron(16, 32, 32, 10), lambda: torch.randn(8, 16), 8, "sgd"),
    "mlp": (lambda: perceptron(784, 512, 256, 10), lambda: torch.randn(64, 784), 64, "adamw"),
    "cnn": (convnet, lambda: torch.randn(64, 1, 28, 28), 64, "sgd"),
    "lstm": (CharLSTM, lambda: torch.randint(VOCABULARY, (16, 64)), 16 * 64, "adamw"),
    "resnet18": (resnet18, lambda: torch.randn(16, 3, 64, 64), 16, "sgd"),
    "gpt": (GPT, lambda: torch.randint(VOCABULARY, (8, 128)), 8 * 128, "adamw"),
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--device", default="cpu")
    for flag in ("--channels-last", "--compile", "--bf16", "--tf32"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    device = options.device

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        # Left alone, PyTorch uses TF32 in cuDNN but not in products. Under autocast it keeps that default.
        torch.backends.cudnn.allow_tf32 = options.tf32 or options.bf16
        torch.backends.cuda.matmul.allow_tf32 = options.tf32
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    torch.manual_seed(dist.get_rank())
    make_model, make_input, count, kind = WORKLOADS[options.workload]
    model, x, y = make_model().to(device), make_input().to(device), torch.randint(10, (count,), device=device)
    with FlopCounterMode(display=False) as flops, torch.backends.mkldnn.flags(enabled=False):
        model(x).sum().backward()
    if options.channels_last and x.dim() == 4:
        model, x = model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if kind == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    forward = torch.compile(model) if options.compile else model

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=options.bf16):
            loss = F.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    def take_turn(latest: float) -> float:
        steps = torch.tensor(options.seconds / latest, device=device)
        dist.broadcast(steps, 0)
        median = statistics.median(step() for _ in range(max(3, int(steps))))
        if dist.get_rank() == 0:
            print(f"{options.workload} {median * 1e3:.4f} {flops.get_total_flops() / 1e9:.3f}\n", end="", flush=True)
        return median

    latest = statistics.median(step() for _ in range(5))
    if "BENCH_TURNS" in os.environ:
        with open(os.environ["BENCH_TURNS"], "rb", buffering=0) as signals:
            dist.barrier()
            if dist.get_rank() == 0:
                print(f"ready {dist.get_world_size()}\n", end="", flush=True)
            while signals.read(1):
                latest = take_turn(latest)
    else:
        take_turn(latest)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(f"peak_kilobytes {peak}\n", end="")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
