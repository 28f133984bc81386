"""Milliseconds per training step of PyTorch DDP on the reference workloads.

usage: torchrun --master-addr 127.0.0.1 --nproc-per-node 2 pytorch_ddp.py WORKLOAD
           [--seconds S] [--channels-last] [--compile] [--bf16] [--device cuda] [--tf32]
PyTorch is fastest with --channels-last, with --compile only where layers are written by hand, and with malloc
keeping its pages:
    GLIBC_TUNABLES=glibc.malloc.mmap_max=0 MALLOC_TRIM_THRESHOLD_=4000000000 GLOO_SOCKET_IFNAME=lo
Prints `first_step MS`, `WORKLOAD MEDIAN_MS`, and from each rank `peak_kilobytes N`; see turns.lua.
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


class LlamaBlock(nn.Module):
    """The norm, the rotation and the gate are written by hand, as in Hugging Face's Llama."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.gain1, self.gain2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        def norm(y: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
            return y * (y.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt() * gain

        def rotate(y: torch.Tensor) -> torch.Tensor:
            first, second = y.chunk(2, -1)
            return y * cos + torch.cat([-second, first], -1) * sin

        batch, length, width = x.shape
        h = norm(x, self.gain1)
        q, k, v = (f(h).view(batch, length, self.heads, -1).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        h = norm(x, self.gain2)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self, width: int = 256, layers: int = 4, length: int = 128) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, width), nn.Linear(width, VOCABULARY)
        self.blocks = nn.ModuleList(LlamaBlock(width, 4) for _ in range(layers))
        angles = torch.arange(length).float().outer(1e4 ** -torch.linspace(0, 1, width // 8)).tile(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return self.head(x).flatten(0, 1)


class Cell(nn.Module):
    """A normalised LSTM cell, written by hand and stepped in a loop."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, 4 * width), nn.Linear(width, VOCABULARY)
        self.recur = nn.Linear(width, 4 * width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        h = c = self.head.weight.new_zeros(len(tokens), self.recur.in_features)
        states = []
        for x in self.embed(tokens).unbind(1):
            i, f, g, o = (x + self.recur(h)).chunk(4, -1)
            c = (f + 1).sigmoid() * c + i.sigmoid() * g.tanh()
            centred = c - c.mean(-1, keepdim=True)
            h = o.sigmoid() * (centred * (centred.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).tanh()
            states.append(h)
        return self.head(torch.stack(states, 1)).flatten(0, 1)


class Basis(nn.Module):
    """A learned activation for each feature: a sum of Gaussian bumps."""

    def __init__(self, width: int = 128, bumps: int = 16) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.linspace(-2, 2, bumps).tile(width, 1))
        self.sharpness = nn.Parameter(torch.ones(width, bumps))
        self.heights = nn.Parameter(torch.randn(width, bumps) / 4)
        self.mix = nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        bumps = (-((x.unsqueeze(-1) - self.centres) * self.sharpness).pow(2)).exp()
        return self.mix((bumps * self.heights).sum(-1) + x * x.sigmoid())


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
    "llama": (Llama, lambda: torch.randint(VOCABULARY, (8, 128)), 8 * 128, "adamw"),
    "cell": (Cell, lambda: torch.randint(VOCABULARY, (16, 32)), 16 * 32, "adamw"),
    "basis": (lambda: nn.Sequential(Basis(), Basis(), Basis()), lambda: torch.randn(1024, 128), 1024, "adamw"),
}


def has_compiled() -> bool:
    """Whether torch.compile met a graph that its disk cache lacks."""
    from torch._dynamo.utils import counters

    return counters["inductor"]["fxgraph_cache_miss"] > 0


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
            print(f"{options.workload} {median * 1e3:.4f}\n", end="", flush=True)
        return median

    first = step()
    if dist.get_rank() == 0:
        cache = "" if not options.compile else " cold" if has_compiled() else " warm"
        print(f"first_step {first * 1e3:.4f}{cache}\n", end="", flush=True)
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
