"""PyTorch's side of `scripts/bench --operators`: see modes/operators.lua.

Each line of the pipe BENCH_TURNS holds inputs, an expression and a number of seconds, separated by tabs. The answer is
`timed ELEMENTS FORWARD BACKWARD`, with the mean CPU seconds of a call.
"""

import functools
import os
import time

import torch


def definite(*shape):
    square = torch.randn(shape)
    return (square @ square.mT / shape[-1] + torch.eye(shape[-1])).requires_grad_()


NAMES = {
    "ddp": torch,
    "nn": torch.nn,
    "F": torch.nn.functional,
    "real": lambda *shape: torch.randn(shape).requires_grad_(),
    "positive": lambda *shape: (torch.rand(shape) * 4 + 0.1).requires_grad_(),
    "definite": definite,
    "constant": lambda *shape: torch.randn(shape),
    "mask": lambda *shape: torch.rand(shape) < 0.5,
    "index": lambda limit, *shape: torch.randint(0, limit, shape),
}


@functools.lru_cache(maxsize=1)
def prepare(inputs, expression):
    names = dict(NAMES)
    exec(inputs, names)
    leaves = []
    for value in names.values():
        if isinstance(value, torch.nn.Module):
            leaves += value.parameters()
        elif isinstance(value, torch.Tensor) and value.requires_grad:
            leaves.append(value)
    forward = eval("lambda: " + expression, names)
    result = forward()
    result = result[0] if isinstance(result, tuple) else result
    if not result.requires_grad:
        return result.numel(), forward, None
    grad = torch.randn_like(result)

    def backward():
        torch.autograd.grad(result, leaves, grad, retain_graph=True, allow_unused=True)

    return result.numel(), forward, backward


def seconds_per_call(call, seconds):
    calls, start = 0, time.process_time()
    while True:
        call()
        calls, spent = calls + 1, time.process_time() - start
        if spent >= seconds:
            return spent / calls


torch.set_num_threads(1)
torch.manual_seed(1)
with open(os.environ["BENCH_TURNS"]) as turns:
    print("ready", torch.__version__, flush=True)
    for line in turns:
        inputs, expression, seconds = line.split("\t")
        elements, *passes = prepare(inputs, expression)
        print("timed", elements, *(seconds_per_call(call, float(seconds)) if call else 0 for call in passes), flush=True)
