--- Gradient clipping, computed weights, parameters as one vector, and sequences of different lengths.
local clipping = require("ddp.nn.utils.clipping")
local spectral_norm = require("ddp.nn.utils.spectral_norm")
local vectors = require("ddp.nn.utils.vectors")
local weight_norm = require("ddp.nn.utils.weight_norm")

return {
  clip_grad_norm_ = clipping.clip_grad_norm_,
  clip_grad_value_ = clipping.clip_grad_value_,
  parameters_to_vector = vectors.parameters_to_vector,
  parametrizations = require("ddp.nn.utils.parametrizations"),
  parametrize = require("ddp.nn.utils.parametrize"),
  remove_spectral_norm = spectral_norm.remove,
  remove_weight_norm = weight_norm.remove,
  rnn = require("ddp.nn.utils.rnn"),
  spectral_norm = spectral_norm.apply,
  vector_to_parameters = vectors.vector_to_parameters,
  weight_norm = weight_norm.apply,
}
