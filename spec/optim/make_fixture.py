"""Writes fixture.lua: where PyTorch's optimisers take two small parameters in six steps, in float64,
and the rates and momenta of its schedulers.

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
UNFUSED_CASES = [
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 2.0, "rho": 0.6, "eps": 1e-3, "weight_decay": 0.1}),
    ("Adamax", {}),
    ("Adamax", {"lr": 0.1, "betas": (0.7, 0.6), "eps": 0.01, "weight_decay": 0.2}),
    ("NAdam", {}),
    ("NAdam", {"lr": 0.1, "betas": (0.7, 0.6), "weight_decay": 0.2, "momentum_decay": 0.5}),
    ("NAdam", {"lr": 0.1, "weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("RAdam", {}),
    ("RAdam", {"lr": 0.1, "betas": (0.7, 0.95), "weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("Adafactor", {}),
    ("Adafactor", {"lr": 0.6, "beta2_decay": -0.5, "eps": (0.01, 1.5), "d": 1.1, "weight_decay": 0.1}),
    ("Muon", {}),
    ("Muon", {"lr": 0.1, "momentum": 0.5, "nesterov": False, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"}),
]
WIDE, TALL = [[0.5, -1.0, 2.0], [0.3, 0.9, -0.7]], [[-0.25, 1.5], [0.6, 0.1], [1.2, -0.8]]

# Each has a rate of 0.4 and a momentum of 0.5 to begin with.
SCHEDULES = [
    ("ConstantLR", {}),
    ("ConstantLR", {"factor": 0.5, "total_iters": 2}),
    ("PolynomialLR", {}),
    ("PolynomialLR", {"total_iters": 8, "power": 2.5}),
    ("CosineAnnealingWarmRestarts", {"T_0": 4}),
    ("CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": 2, "eta_min": 0.1}),
    ("OneCycleLR", {"max_lr": 2.0, "total_steps": 12}),
    ("OneCycleLR", {"max_lr": 2.0, "epochs": 3, "steps_per_epoch": 4, "three_phase": True, "div_factor": 4.0}),
    ("OneCycleLR", {"max_lr": [1.0], "total_steps": 12, "anneal_strategy": "linear", "pct_start": 0.5}),
    ("CyclicLR", {"base_lr": 0.1, "max_lr": 1.0, "step_size_up": 3}),
    ("CyclicLR", {"base_lr": 0.1, "max_lr": 1.0, "step_size_up": 1, "step_size_down": 3, "mode": "triangular2"}),
    ("CyclicLR", {"base_lr": 0.1, "max_lr": 1.0, "step_size_up": 2, "mode": "exp_range", "gamma": 0.9}),
    ("ReduceLROnPlateau", {"patience": 1}),
    ("ReduceLROnPlateau", {"patience": 0, "factor": 0.5, "cooldown": 2, "threshold": 0.2, "min_lr": 0.06}),
    ("ReduceLROnPlateau", {"mode": "max", "patience": 1, "threshold": 0.3, "threshold_mode": "abs", "eps": 0.01}),
]
METRICS = [1.0, 0.9, 0.95, 1.1, 1.2, 0.5, 0.6, 0.55, 0.7, 1.6, 0.4, 0.8]

# PyTorch's Muon iterates in bfloat16, and ours in the parameter's precision. NAdam keeps a product in the default dtype.
torch.Tensor.bfloat16 = torch.Tensor.clone
torch.set_default_dtype(torch.float64)


def lua(value) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {lua(item)}" for key, item in value.items()) + " }" if value else "{}"
    if isinstance(value, (list, tuple)):
        return "{ " + ", ".join(map(lua, value)) + " }"
    if isinstance(value, str):
        return f'"{value}"'
    return str(value).lower() if isinstance(value, bool) else f"{value:.13g}"


def train(name: str, options: dict, starts: tuple) -> list:
    parameters = [torch.tensor(start) for start in starts]
    optimizer = getattr(torch.optim, name)(parameters, **options)
    for step in range(1, 7):
        parameters[0].grad = (parameters[0] * 3 + step).sin()
        parameters[1].grad = None if step in (1, 4) else (parameters[1] * 3 + step).sin()
        if step == 5:
            optimizer.param_groups[0]["lr"] /= 2
        optimizer.step()
    return [parameter.tolist() for parameter in parameters]


def schedule(name: str, options: dict) -> list[list[float]]:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.4, momentum=0.5)
    scheduler, values = getattr(torch.optim.lr_scheduler, name)(optimizer, **options), []
    for metric in METRICS:
        values.append([optimizer.param_groups[0][option] for option in ("lr", "momentum")])
        optimizer.step()
        scheduler.step(*([metric] if name == "ReduceLROnPlateau" else []))
    return values


def section(title: str, cases: list, run) -> list[str]:
    lines = [f"  {title} = {{"]
    for name, options in cases:
        lines += [f'    {{ name = "{name}",', f"      options = {lua(options)},"]
        lines += [f"      result = {lua(run(name, options))} }},"]
    return lines + ["  },"]


lines = [f"-- Written by make_fixture.py, with PyTorch {torch.__version__}.", "-- luacheck: no max line length"]
lines += ["-- stylua: ignore", "return {", f"  matrices = {lua((WIDE, TALL))},", f"  metrics = {lua(METRICS)},"]
lines += section("fused", CASES, lambda *case: train(*case, ([0.5, -1.0, 2.0], [-0.25, 1.5])))
lines += section("unfused", UNFUSED_CASES, lambda *case: train(*case, (WIDE, TALL)))
lines += section("schedules", SCHEDULES, schedule)
(Path(__file__).parent / "fixture.lua").write_text("\n".join(lines + ["}", ""]))
