"""The perceptron of sharded.lua under FSDP2, with one unit a layer. It takes turns; see turns.lua."""

import os
import re
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WIDTH, DEPTH, ROWS_A_RANK, MIN_STEPS = 2048, 12, 32, 3


def resident_kilobytes(field: str) -> str:
    return re.search(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[1]


def main() -> None:
    seconds = float(sys.argv[1])
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    base = resident_kilobytes("VmRSS")
    torch.manual_seed(0)
    model = nn.Sequential()
    for _ in range(DEPTH):
        model.append(fully_shard(nn.Linear(WIDTH, WIDTH), mesh=mesh)).append(nn.ReLU())
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    torch.manual_seed(dist.get_rank())
    x = torch.randn(ROWS_A_RANK, WIDTH)

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    def say(line: str) -> None:
        if dist.get_rank() == 0:
            print(line + "\n", end="", flush=True)

    latest = statistics.median(step() for _ in range(MIN_STEPS))
    with open(os.environ["BENCH_TURNS"], "rb", buffering=0) as signals:
        dist.barrier()
        say(f"base_kilobytes {base}")
        say(f"ready {dist.get_world_size()}")
        while signals.read(1):
            steps = torch.tensor(seconds / latest)
            dist.broadcast(steps, 0)
            latest = statistics.median(step() for _ in range(max(MIN_STEPS, int(steps))))
            say(f"perceptron {latest * 1e3:.4f}")
    print(f"peak_kilobytes {resident_kilobytes('VmHWM')}\n", end="")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
