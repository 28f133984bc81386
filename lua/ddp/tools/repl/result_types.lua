--- The types of the results of the public operators that do not return one tensor. The engine's table has none.
local PAIR, LIST = { "ddp.Tensor", "ddp.Tensor" }, { "ddp.Tensor[]" }

---@type table<string, string[]>
return {
  chunk = LIST,
  get_default_device = { "string" },
  max = PAIR,
  max_pool2d = PAIR,
  min = PAIR,
  set_default_device = {},
  sort = PAIR,
  split = LIST,
  tensor_split = LIST,
  topk = PAIR,
  unbind = LIST,
}
