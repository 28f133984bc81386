"""Prints transformer_fixture.lua: each layer's outputs over three SGD steps, in float64."""

import torch
from torch import nn

torch.set_default_dtype(torch.float64)


def wave(shape, phase):
    return (torch.arange(1, torch.Size(shape).numel() + 1) * 1.7 + phase).sin().reshape(shape)


x, padding = wave((2, 3, 4), 0), torch.tensor([[False, False, True], [False, False, False]])
causal = torch.ones(3, 3, dtype=torch.bool).triu(1)
CASES = {
    "layer_norm": (nn.LayerNorm((3, 4)), lambda m: [m(x)]),
    "rms_norm": (nn.RMSNorm(4), lambda m: [m(x)]),
    "group_norm": (nn.GroupNorm(3, 3), lambda m: [m(x)]),
    "padded": (nn.MultiheadAttention(4, 2, batch_first=True), lambda m: m(x, x, x, padding, attn_mask=causal)),
    "causal": (
        nn.MultiheadAttention(4, 2, bias=False, batch_first=True),
        lambda m: m(x, x, x, need_weights=False, attn_mask=causal, is_causal=True)[:1],
    ),
    "cross": (
        nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True, kdim=2, vdim=3),
        lambda m: m(x, wave((4, 3, 2), 1), wave((4, 3, 3), 2), need_weights=False, attn_mask=wave((6, 2, 4), 3))[:1],
    ),
    "unbatched": (nn.MultiheadAttention(4, 2), lambda m: m(x[0], x[1], x[1], average_attn_weights=False)),
}

print("-- Made by make_transformer_fixture.py.\nreturn {")
for name, (layer, call) in CASES.items():
    state = layer.state_dict()
    layer.load_state_dict({key: wave(value.shape, len(key)) for key, value in state.items()})
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        results = torch.cat([result.flatten() for result in call(layer)])
        (results * wave(results.shape, 5)).sum().backward()
        optimizer.step()
    values = ", ".join(f"{value:.8g}" for value in results.tolist())
    print(f'  {name} = {{ names = "{" ".join(sorted(state))}", last = {{ {values} }} }},')
print("}")
