"""Writes recurrent_fixture.lua: python make_recurrent_fixture.py > recurrent_fixture.lua

Weights and data are sines, which the spec makes too, so only results are stored.
"""

import torch

CASES = [
    ("LSTM", {}),
    ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    ("GRU", {"bias": False}),
    ("GRU", {"num_layers": 2, "bidirectional": True}),
]


def waves(shape, phase):
    count = torch.Size(shape).numel()
    return (torch.arange(1, count + 1, dtype=torch.float64) * 0.7 + phase).sin().reshape(shape) / 2


def listed(values):
    return "{ " + ", ".join(values) + " }"


def numbers(values):
    return listed(f"{value:.12g}" for value in values)


def train(kind, options):
    layer = getattr(torch.nn, kind)(2, 3, dtype=torch.float64, **options)
    for position, parameter in enumerate(layer.parameters(), 1):
        parameter.data = waves(parameter.shape, position)
    optimizer, state, losses = torch.optim.SGD(layer.parameters(), lr=0.1), None, []
    for step in range(1, 5):
        optimizer.zero_grad()
        output, state = layer(waves((4, 2, 2), step), state)
        parts = state if kind == "LSTM" else (state,)
        loss = (output * waves(output.shape, 0)).sum() + sum((part**2).sum() for part in parts)
        loss.backward()
        optimizer.step()
        state = tuple(part.detach() for part in parts) if kind == "LSTM" else state.detach()
        losses.append(loss.item())
    return layer, losses


print("-- Made by make_recurrent_fixture.py with PyTorch " + torch.__version__ + ".\nreturn {")
for kind, options in CASES:
    layer, losses = train(kind, options)
    settings = listed(f"{key} = {str(value).lower()}" for key, value in options.items())
    names = listed(f'"{name}"' for name, _ in layer.named_parameters())
    digests = numbers((weight * waves(weight.shape, 0)).sum().item() for weight in layer.parameters())
    print(f'{{ kind = "{kind}", options = {settings}, names = {names},')
    print(f"losses = {numbers(losses)}, digests = {digests} }},")
print("}")
