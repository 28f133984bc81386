"""Writes fixture.lua: where PyTorch's optimisers take two small parameters in six steps, in float64.

usage: python3 spec/optim/make_fixture.py
The second parameter has no gradient at steps 1 and 4, and the learning rate halves before step 5.
"""

from pathlib import Path

import torch

CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.7, 0.6), "eps": 0.01, "weight_decay": 0.2, "amsgrad": True}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.0), "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "betas": (0.8, 0.5), "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.7}),
    ("RMSprop", {"alpha": 0.9, "centered": True, "maximize": True}),
    ("RMSprop", {"lr": 0.05, "centered": True, "momentum": 0.5}),
]


def lua(value) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {lua(item)}" for key, item in value.items()) + " }" if value else "{}"
    if isinstance(value, (list, tuple)):
        return "{ " + ", ".join(map(lua, value)) + " }"
    return str(value).lower() if isinstance(value, bool) else f"{value:.13g}"


def train(name: str, options: dict) -> list[list[float]]:
    parameters = [torch.tensor(start, dtype=torch.float64) for start in ([0.5, -1.0, 2.0], [-0.25, 1.5])]
    optimizer = getattr(torch.optim, name)(parameters, **options)
    for step in range(1, 7):
        parameters[0].grad = (parameters[0] * 3 + step).sin()
        parameters[1].grad = None if step in (1, 4) else (parameters[1] * 3 + step).sin()
        if step == 5:
            optimizer.param_groups[0]["lr"] /= 2
        optimizer.step()
    return [parameter.tolist() for parameter in parameters]


lines = [f"-- Written by make_fixture.py, with PyTorch {torch.__version__}.", "-- stylua: ignore", "return {"]
for name, options in CASES:
    lines += [f'  {{ name = "{name}",', f"    options = {lua(options)},"]
    lines += [f"    result = {lua(train(name, options))} }},"]
(Path(__file__).parent / "fixture.lua").write_text("\n".join(lines + ["}", ""]))
