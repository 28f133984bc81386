--- The types of the results of the public operators that do not return one tensor. The engine's table has none.
local PAIR, LIST = { "ddp.Tensor", "ddp.Tensor" }, { "ddp.Tensor[]" }
local TRIPLE = { "ddp.Tensor", "ddp.Tensor", "ddp.Tensor" }

---@type table<string, string[]>
return {
  aminmax = PAIR,
  chunk = LIST,
  cummax = PAIR,
  cummin = PAIR,
  get_default_device = { "string" },
  kthvalue = PAIR,
  max = PAIR,
  max_pool2d = PAIR,
  median = PAIR,
  min = PAIR,
  mode = PAIR,
  nanmedian = PAIR,
  set_default_device = {},
  sort = PAIR,
  split = LIST,
  std_mean = PAIR,
  tensor_split = LIST,
  topk = PAIR,
  unbind = LIST,
  unique = TRIPLE,
  unique_consecutive = TRIPLE,
  var_mean = PAIR,
}
