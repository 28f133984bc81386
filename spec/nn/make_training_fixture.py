"""Prints training_fixture.lua: the cases of training_cases.lua in PyTorch, in float64."""

import warnings

import torch
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parametrizations, parametrize, rnn

torch.set_default_dtype(torch.float64)
warnings.simplefilter("ignore")


def wave(shape, phase):
    return ((torch.arange(1, torch.Size(shape).numel() + 1) ** 2 * 0.37 + phase).sin() / 2).reshape(shape)


rows, steps, memory = wave((4, 4), 0), wave((5, 4, 4), 1), wave((3, 4, 4), 2)
labels, lengths = torch.tensor([2, 0, 3, 1]), [2, 4, 1, 4]
padding = torch.arange(1, 6) > torch.tensor(lengths)[:, None]
causal = nn.Transformer.generate_square_subsequent_mask(5)
SMALL = {"dim_feedforward": 6, "dropout": 0}


def on_rows(layer):
    return [layer(rows)]


def on_packed(layer, hx=None):
    output, state = layer(rnn.pack_padded_sequence(steps, lengths, enforce_sorted=False), hx)
    padded, _ = rnn.pad_packed_sequence(output, padding_value=0.5, total_length=5)
    return [padded, *(state if isinstance(state, tuple) else [state])]


def on_sorted(layer):
    output, hidden = layer(rnn.pack_padded_sequence(steps.transpose(0, 1), [5, 3, 3, 1], batch_first=True))
    return [output.data, hidden]


def adapted(layer):
    weights = dict(layer.named_parameters())
    for _ in range(2):
        loss = functional_call(layer, weights, rows).sin().sum()
        slopes = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        weights = {name: weight - 0.3 * slope for (name, weight), slope in zip(weights.items(), slopes)}
    return [functional_call(layer, weights, rows * 2)]


class Symmetric(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return (x.triu() + x.triu(1).t()) * self.gain


def with_loss(loss, target, last=None):
    model = nn.ModuleDict({"body": nn.Sequential(nn.Linear(4, 4), last or nn.Identity()), "loss": loss})
    return model, lambda m: [m.loss(m.body(rows), target)]


def twice_parametrized():
    layer = parametrize.register_parametrization(nn.Linear(4, 4), "weight", Symmetric())
    return parametrize.register_parametrization(layer, "weight", nn.Tanh())


def on_images(layer):
    return [layer(wave((4, 2, 3, 3), 3))]


CASES = {
    "rnn": (nn.RNN(4, 3, 2, bidirectional=True), lambda m: m(steps, wave((4, 4, 3), 3))),
    "rnn_relu": (nn.RNN(4, 3, nonlinearity="relu", bias=False, batch_first=True), lambda m: m(steps.transpose(0, 1))),
    "rnn_cell": (nn.RNNCell(4, 3), lambda m: [m(rows, m(rows))]),
    "gru_cell": (nn.GRUCell(4, 3, bias=False), lambda m: [m(rows, m(rows))]),
    "lstm_cell": (nn.LSTMCell(4, 3), lambda m: m(rows, m(rows))),
    "unbatched_cell": (nn.LSTMCell(4, 3), lambda m: m(rows[0], m(rows[1]))),
    "packed_lstm": (
        nn.LSTM(4, 3, 2, bidirectional=True),
        lambda m: on_packed(m, (wave((4, 4, 3), 3), wave((4, 4, 3), 4))),
    ),
    "packed_gru": (nn.GRU(4, 3, 2), on_packed),
    "packed_rnn": (nn.RNN(4, 3, bidirectional=True), on_sorted),
    "encoder": (
        nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, activation="gelu", batch_first=True, norm_first=True, **SMALL), 2
        ),
        lambda m: [m(steps.transpose(0, 1), src_key_padding_mask=padding)],
    ),
    "decoder_layer": (
        nn.TransformerDecoderLayer(4, 2, activation=torch.tanh, bias=False, norm_first=True, **SMALL),
        lambda m: [m(memory, steps, memory_mask=wave((3, 5), 3))],
    ),
    "transformer": (
        nn.Transformer(4, 2, 1, 2, **SMALL),
        lambda m: [m(steps, steps * 2, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)],
    ),
    "mse": with_loss(nn.MSELoss(), wave((4, 4), 3), nn.Softmax(1)),
    "l1": with_loss(nn.L1Loss(reduction="none"), wave((4, 2, 2), 3), nn.Unflatten(-1, (2, -1))),
    "smooth_l1": with_loss(nn.SmoothL1Loss(reduction="sum", beta=0.3), wave((4, 4), 3)),
    "nll": with_loss(nn.NLLLoss(torch.ones(4), ignore_index=3), labels, nn.LogSoftmax(-1)),
    "cross_entropy": with_loss(nn.CrossEntropyLoss(label_smoothing=0.1), labels),
    "bce": with_loss(nn.BCEWithLogitsLoss(torch.ones(4), pos_weight=torch.ones(4)), wave((4, 4), 3) + 0.5),
    "adaptive_softmax": (
        nn.AdaptiveLogSoftmaxWithLoss(4, 7, [1, 3, 5], div_value=1.5, head_bias=True),
        lambda m: [*m(rows, labels), m.log_prob(rows), m.predict(rows * 30) + 1],
    ),
    "parametrize": (twice_parametrized(), on_rows),
    "weight_norm": (nn.utils.weight_norm(nn.Conv2d(2, 3, 2), dim=1), on_images),
    "whole_weight_norm": (nn.utils.weight_norm(nn.Linear(4, 3), dim=None), on_rows),
    "parametrized_weight_norm": (parametrizations.weight_norm(nn.GRUCell(4, 3), "weight_ih"), on_rows),
    "spectral_norm": (nn.utils.spectral_norm(nn.ConvTranspose2d(2, 3, 2)), on_images),
    "parametrized_spectral_norm": (
        parametrizations.spectral_norm(parametrizations.spectral_norm(nn.Linear(4, 3), n_power_iterations=2), "bias"),
        lambda m: [m(rows), m(rows * 2)],
    ),
    "functional_call": (nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2)), adapted),
}

print("-- Made by make_training_fixture.py.\nreturn {")
for name, (layer, call) in CASES.items():
    state = layer.state_dict()
    layer.load_state_dict({key: wave(value.shape, len(key)) for key, value in state.items()})
    optimizer, losses = torch.optim.SGD(layer.parameters(), lr=0.1), []
    for step in range(4):
        layer.train(step < 3)
        optimizer.zero_grad()
        loss = sum((result * wave(result.shape, 5)).sum() for result in call(layer))
        loss.backward()
        optimizer.step()
        losses.append(f"{loss.item():.12g}")
    names = ", ".join(f'"{key}"' for key in sorted(state))
    print(f'  {name} = {{\n    losses = {{ {", ".join(losses)} }},\n    names = {{ {names} }},\n  }},')
print("}")
