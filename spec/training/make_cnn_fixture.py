"""Writes cnn_fixture.lua: ten AdamW steps of the training job's network, as PyTorch computes them in float64.

usage: python3 spec/training/make_cnn_fixture.py
Weights and batches come from a generator that pytorch_spec.lua repeats, so only summaries need storing.
"""

import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "scripts" / "benchmarks"))
from pytorch_ddp import convnet  # noqa: E402

STEPS, BATCH_SIZE, SAMPLES = 10, 8, 3


def uniform(seed: int, shape: tuple[int, ...]) -> torch.Tensor:
    """Multiples of 2^-15 in [-1, 1), exact in float32, from the Park-Miller generator."""
    state, numbers = seed * 1000003 + 12345, []
    for _ in range(math.prod(shape)):
        state = state * 48271 % 2147483647
        numbers.append(state % 65536 / 32768 - 1)
    return torch.tensor(numbers, dtype=torch.float64).view(shape)


def summary(tensor: torch.Tensor) -> list[float]:
    """The root mean square, a random projection that every element moves, and a few elements."""
    values = tensor.detach().double().flatten()
    count = len(values)
    projection = values @ uniform(1, (count,)) / math.sqrt(count)
    samples = [values[(count - 1) * sample // (SAMPLES - 1)] for sample in range(SAMPLES)]
    return [float(number) for number in (values.square().mean().sqrt(), projection, *samples)]


def batch(number: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    labels = (uniform(200 + number, (BATCH_SIZE,)) * 5 + 5).long()
    return uniform(100 + number, (BATCH_SIZE, 1, 28, 28)).to(dtype), labels


def train(dtype: torch.dtype) -> dict:
    model = convnet().to(dtype)
    with torch.no_grad():
        for seed, (name, parameter) in enumerate(model.named_parameters(), 2):
            is_norm_scale = parameter.dim() == 1 and name.endswith("weight")
            scale = 2.0 ** -math.ceil(math.log2(parameter[0].numel()) / 2) if parameter.dim() > 1 else 0.125
            parameter.copy_(uniform(seed, parameter.shape) * scale + is_norm_scale)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    result = {"losses": []}
    for step in range(1, STEPS + 1):
        images, labels = batch(step, dtype)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        if step == 1:
            result["first_gradients"] = {name: summary(value.grad) for name, value in model.named_parameters()}
        optimizer.step()
        result["losses"].append(loss.item())
    result["final_state"] = {name: summary(value) for name, value in model.state_dict().items()}
    result["evaluation_logits"] = summary(model.eval()(batch(STEPS + 1, dtype)[0]))
    return result


def to_lua(value: dict | list, indent: str = "") -> str:
    inner = indent + "  "
    if isinstance(value, dict):
        keys = {key: key if key.isidentifier() else f'["{key}"]' for key in value}
        rows = [f"{keys[key]} = {to_lua(item, inner)}" for key, item in value.items()]
    else:
        rows = [f"{number:.10g}" for number in value]
        if len(rows) <= SAMPLES + 2:
            return "{ " + ", ".join(rows) + " }"
    return "{\n" + "".join(f"{inner}{row},\n" for row in rows) + indent + "}"


if __name__ == "__main__":
    heading = f"-- Written by {Path(__file__).name} with PyTorch {torch.__version__}.\n"
    (HERE / "cnn_fixture.lua").write_text(f"{heading}return {to_lua(train(torch.float64))}\n")
