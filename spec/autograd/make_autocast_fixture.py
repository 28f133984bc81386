"""Writes autocast_fixture.lua: PyTorch's dtypes under autocast, and its values for a small model.

The dtypes are those of its CUDA rules, which need no GPU when the tensors are fake. The values are from the CPU.
"""
import pathlib

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

# Each takes two matrices (4, 4) and a matrix of indices.
CALLS = {
    "matmul": lambda x, y, i: x.matmul(y),
    "mm": lambda x, y, i: x.mm(y),
    "mv": lambda x, y, i: x.mv(y.select(0, 0)),
    "bmm": lambda x, y, i: x.unsqueeze(0).bmm(y.unsqueeze(0)),
    "dot": lambda x, y, i: x.select(0, 0).dot(y.select(0, 0)),
    "outer": lambda x, y, i: x.select(0, 0).outer(y.select(0, 0)),
    "linear": lambda x, y, i: F.linear(x, y, y.select(0, 0)),
    "conv1d": lambda x, y, i: F.conv1d(x, y.view(4, 4, 1)),
    "conv2d": lambda x, y, i: F.conv2d(x.view(1, 4, 2, 2), y.view(4, 4, 1, 1)),
    "conv_transpose2d": lambda x, y, i: F.conv_transpose2d(x.view(1, 4, 2, 2), y.view(4, 4, 1, 1)),
    "attention": lambda x, y, i: F.scaled_dot_product_attention(x, y, y),
    "softmax": lambda x, y, i: x.softmax(1),
    "log_softmax": lambda x, y, i: x.log_softmax(1),
    "cumsum": lambda x, y, i: x.cumsum(1),
    "logsumexp": lambda x, y, i: x.logsumexp(1),
    "pow": lambda x, y, i: x.pow(3),
    "cross_entropy": lambda x, y, i: F.cross_entropy(x, i.select(0, 0)),
    "nll_loss": lambda x, y, i: F.nll_loss(x, i.select(0, 0)),
    "add": lambda x, y, i: x + y,
    "cat": lambda x, y, i: torch.cat([x, y]),
    "scatter_add": lambda x, y, i: x.scatter_add(1, i, y),
}
for name in "sum norm exp log log1p log2 log10 rsqrt reciprocal square mean var sqrt tanh sigmoid relu".split():
    CALLS[name] = lambda x, y, i, name=name: getattr(x, name)()
for name in "softplus normalize gelu silu".split():
    CALLS[name] = lambda x, y, i, name=name: getattr(F, name)(x)
for name in "mse_loss l1_loss smooth_l1_loss binary_cross_entropy_with_logits".split():
    CALLS[name] = lambda x, y, i, name=name: getattr(F, name)(x, y)

PAIRS = [("float32", "float32"), ("bfloat16", "bfloat16"), ("bfloat16", "float32"), ("float64", "float64")]


def dtypes():
    with FakeTensorMode():
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        torch.set_autocast_enabled("cuda", True)
        made = lambda dtype: torch.empty(4, 4, device="cuda", dtype=getattr(torch, dtype))
        for name, call in CALLS.items():
            yield name, " ".join(str(call(made(x), made(y), made("int64")).dtype)[6:] for x, y in PAIRS)
        torch.set_autocast_enabled("cuda", False)


def wave(phase, *shape):
    count = torch.Size(shape).numel()
    return (torch.arange(1, count + 1, dtype=torch.float64).square() * phase).sin().mul(0.5).float().view(shape)


def values():
    shapes = {"filters": (4, 1, 3, 3), "gain": (4,), "mixer": (4, 4), "head": (3, 4), "bias": (3,)}
    weights = {name: wave(phase, *shape).requires_grad_() for phase, (name, shape) in enumerate(shapes.items(), 2)}
    with torch.autocast("cpu", torch.bfloat16):
        x = F.conv2d(wave(1, 2, 1, 4, 5), weights["filters"]).flatten(2).transpose(1, 2)
        x = F.layer_norm(x, (4,), weights["gain"])
        x = F.scaled_dot_product_attention(F.gelu(x.matmul(weights["mixer"])), x, x)
        logits = F.linear(x.mean(1), weights["head"], weights["bias"])
        loss = F.cross_entropy(logits, torch.tensor([2, 0]))
    loss.backward()
    return {"logits": logits, "loss": loss, **{name: weight.grad for name, weight in weights.items()}}


lines = ["-- Made by make_autocast_fixture.py.", "-- stylua: ignore", "return {", "  dtypes = {"]
lines += [f'    {name} = "{found}",' for name, found in dtypes()]
lines += ["  },", "  values = {"]
for name, tensor in values().items():
    numbers = [f"{number:.7g}," for number in tensor.flatten().tolist()]
    lines += [f"    {name} = {{", *("      " + " ".join(numbers[at : at + 6]) for at in range(0, len(numbers), 6)), "    },"]
pathlib.Path(__file__).with_name("autocast_fixture.lua").write_text("\n".join(lines + ["  },", "}", ""]))
