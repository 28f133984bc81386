"""Writes vocabulary_fixture.lua: PyTorch's float64 results for resampling, losses, embeddings, clipping and schedulers.

usage: python3 spec/ops/make_vocabulary_fixture.py
Inputs are waves, which the specs make too. Tensors are kept as a digest: their shape, and two weighted sums.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

torch.set_default_dtype(torch.float64)


def lua(value) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {lua(item)}" for key, item in value.items()) + " }" if value else "{}"
    if isinstance(value, (list, tuple)):
        return "{ " + ", ".join(map(lua, value)) + " }"
    if isinstance(value, str):
        return f'"{value}"'
    return str(value).lower() if isinstance(value, bool) else f"{value:.12g}".replace("inf", "math.huge")


def wave(shape, phase):
    return (torch.arange(1.0, torch.Size(shape).numel() + 1) * 1.7 + phase).sin().reshape(shape)


def digest(tensor):
    return [list(tensor.shape)] + [(tensor * wave(tensor.shape, phase)).sum().item() for phase in (0.3, 1.9)]


def digests(function, *shapes):
    """Of the result, and of each input's gradient."""
    inputs = [wave(shape, phase).requires_grad_() for phase, shape in enumerate(shapes, 1)]
    result = function(*inputs)
    return [digest(t) for t in (result, *torch.autograd.grad((result * wave(result.shape, 0)).sum(), inputs))]


IMAGE = (2, 2, 4, 5)
RESIZINGS = [
    (IMAGE, {"scale_factor": 3}),
    (IMAGE, {"scale_factor": (1.6, 0.7)}),
    (IMAGE, {"scale_factor": 1.7, "recompute_scale_factor": True}),
    (IMAGE, {"size": (7, 3), "mode": "nearest-exact"}),
    (IMAGE, {"size": (3, 8), "mode": "area"}),
    (IMAGE, {"scale_factor": 2, "mode": "bilinear"}),
    (IMAGE, {"scale_factor": (1.6, 0.7), "mode": "bilinear"}),
    (IMAGE, {"size": (1, 9), "mode": "bilinear", "align_corners": True}),
    (IMAGE, {"scale_factor": 1.5, "mode": "bicubic"}),
    (IMAGE, {"size": (6, 3), "mode": "bicubic", "align_corners": True}),
    ((1, 2, 5), {"scale_factor": 1.1, "mode": "linear"}),
    ((1, 2, 5), {"size": 12, "mode": "linear", "align_corners": True}),
    ((1, 1, 2, 3, 2), {"size": (3, 2, 5), "mode": "trilinear"}),
]
LOSSES = [
    (name, {"reduction": reduction})
    for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits")
    for reduction in ("mean", "sum", "none")
]
PADDINGS = [
    {"padding": (1, 2), "padding_mode": "reflect", "stride": 2},
    {"padding": "same", "padding_mode": "replicate", "dilation": (1, 2)},
    {"padding": 1, "padding_mode": "circular"},
]
IDS = [[[1, 4], [4, 2]], [[5, 5], [5, 1]], [[2, 2], [2, 2]], [[3, 4], [1, 4]]]
TRAININGS = [
    ("SGD", {"lr": 0.1}, {"padding_idx": 2, "max_norm": 1.0}),
    ("SGD", {"lr": 0.1}, {"scale_grad_by_freq": True}),
    ("SGD", {"lr": 0.1}, {"sparse": True, "padding_idx": 2}),
    ("Adam", {"lr": 0.1, "eps": 1e-14}, {"sparse": True, "padding_idx": 2}),
]
SCHEDULES = [
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("MultiStepLR", {"milestones": (2, 5, 5)}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("LinearLR", {}),
    ("LinearLR", {"start_factor": 1.0, "end_factor": 0.0, "total_iters": 4}),
    ("CosineAnnealingLR", {"T_max": 4, "eta_min": 0.01}),
]


def convolve(options, x, weight):
    return torch.func.functional_call(nn.Conv2d(2, 3, (2, 3), bias=False, **options), {"weight": weight}, x)


def train(name, options, settings):
    settings = {key: value - 1 if key == "padding_idx" else value for key, value in settings.items()}
    layer = nn.Embedding.from_pretrained(wave((6, 3), 1), freeze=False, **settings)
    optimizer = (torch.optim.SparseAdam if name == "Adam" else torch.optim.SGD)(layer.parameters(), **options)
    for ids in IDS:
        optimizer.zero_grad()
        (layer(torch.tensor(ids) - 1) * 2).sin().sum().backward()
        optimizer.step()
    return digest(layer.weight)


def clip(norm_type):
    parameters = [nn.Parameter(torch.zeros(shape)) for shape in ((3, 4), (5,), ())]
    for phase, parameter in enumerate(parameters, 1):
        parameter.grad = wave(parameter.shape, phase)
    return [nn.utils.clip_grad_norm_(parameters, 0.5, norm_type).item()] + [digest(p.grad) for p in parameters]


def rates(make):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.4)
    scheduler, found = make(optimizer), []
    for _ in range(10):
        found += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    return found


def sequence(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3),
        lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 / (epoch + 2)),
        lr_scheduler.CosineAnnealingLR(optimizer, 5),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [3, 5])


tables = {
    "resizings": [[s, o, digests(lambda x: F.interpolate(x, **o), s)] for s, o in RESIZINGS],
    "losses": [[n, o, digests(lambda x, y: getattr(F, n)(x * 2, y, **o), (3, 4), (3, 4))] for n, o in LOSSES],
    "paddings": [[o, digests(lambda x, w: convolve(o, x, w), IMAGE, (3, 2, 2, 3))] for o in PADDINGS],
    "ids": IDS,
    "trainings": [[*case, train(*case)] for case in TRAININGS],
    "clippings": [[p, clip(p)] for p in (1, 2, 3.5, float("inf"))],
    "schedules": [[n, o, rates(lambda optimizer: getattr(lr_scheduler, n)(optimizer, **o))] for n, o in SCHEDULES],
    "sequence": rates(sequence),
}
lines = [f"-- Written by make_vocabulary_fixture.py, with PyTorch {torch.__version__}.", "-- luacheck: no max line length"]
lines += ["-- stylua: ignore", "return {"]
for name, rows in tables.items():
    lines += [f"  {name} = {{", *(f"    {lua(row)}," for row in rows), "  },"]
(Path(__file__).parent / "vocabulary_fixture.lua").write_text("\n".join(lines + ["}", ""]))
