--- What to write for the names of PyTorch that the library lacks, by the name as a script would spell it.
local NO_COMPLEX = "there are no complex numbers"
local NO_QUANTISATION = "there are no quantised dtypes"
local NO_FORMATS = "there are no memory formats; x:contiguous() and x:clone() take no argument"
local NO_DETERMINISM = "there is no such switch"

---@type table<string, string>
return {
  ["ddp.are_deterministic_algorithms_enabled"] = NO_DETERMINISM,
  ["ddp.BoolTensor"] = 'write ddp.tensor(data, "bool")',
  ["ddp.channels_last"] = NO_FORMATS,
  ["ddp.complex"] = NO_COMPLEX,
  ["ddp.complex128"] = NO_COMPLEX,
  ["ddp.complex64"] = NO_COMPLEX,
  ["ddp.contiguous_format"] = NO_FORMATS,
  ["ddp.device"] = 'a device is a string, such as "cuda:0"',
  ["ddp.distributed"] = "write ddp.dist",
  ["ddp.fft"] = NO_COMPLEX,
  ["ddp.FloatTensor"] = 'write ddp.tensor(data, "float32")',
  ["ddp.from_numpy"] = "use ddp.tensor for Lua lists, or ddp.load for a file",
  ["ddp.inf"] = "write math.huge",
  ["ddp.int16"] = 'the integer dtypes are "int64", "int32" and "uint8"',
  ["ddp.int8"] = 'the integer dtypes are "int64", "int32" and "uint8"',
  ["ddp.legacy_contiguous_format"] = NO_FORMATS,
  ["ddp.LongTensor"] = 'write ddp.tensor(data, "int64")',
  ["ddp.nan"] = "write 0 / 0",
  ["ddp.pi"] = "write math.pi",
  ["ddp.polar"] = NO_COMPLEX,
  ["ddp.preserve_format"] = NO_FORMATS,
  ["ddp.quantize_per_tensor"] = NO_QUANTISATION,
  ["ddp.set_default_dtype"] = "the default is always float32; give dtype, or convert a model with model:to(dtype)",
  ["ddp.set_grad_enabled"] = "write ddp.no_grad(function() ... end) or ddp.enable_grad(function() ... end)",
  ["ddp.Size"] = "a shape is a list, such as { 2, 3 }",
  ["ddp.Tensor"] = "write ddp.tensor(data) or ddp.empty(shape), and ddp.is_tensor(value) to test for one",
  ["ddp.use_deterministic_algorithms"] = NO_DETERMINISM,
  ["ddp.utils"] = "data sets and loaders are in ddp.data, and checkpointing is ddp.autograd.recompute",
  ["ddp.view_as_complex"] = NO_COMPLEX,
  ["ddp.view_as_real"] = NO_COMPLEX,

  ["x:grad_fn"] = "x.is_leaf tells whether an operator made it",
  ["x:imag"] = NO_COMPLEX,
  ["x:int_repr"] = NO_QUANTISATION,
  ["x:new"] = "write x:new_tensor(data) or x:new_empty(shape)",
  ["x:numpy"] = "write x:tolist(), or ddp.save for a file",
  ["x:real"] = NO_COMPLEX,
  ["x:repeat"] = "repeat is a keyword of Lua; write x:tile(...)",
  ["x:retain_grad"] = "use x:register_hook(fn) or ddp.autograd.grad",

  ["data.DataLoader"] = "write data.Loader",
  ["data.Dataset"] = "a data set is any table with the methods size and get",
  ["data.DistributedSampler"] = "data.Loader shares every batch among the ranks",
  ["dist.destroy_process_group"] = "the job ends with the script",
  ["dist.get_rank"] = "write dist.rank()",
  ["dist.get_world_size"] = "write dist.world_size()",
  ["dist.init_process_group"] = "the job starts with the script; run it with `ddp-lua -n RANKS`",
  ["dist.ReduceOp"] = 'a reduction is a string, such as "sum" or "max"',
  ["nn.attention"] = "F.scaled_dot_product_attention chooses its own kernel",
  ["nn.parallel"] = "write nn.DDP",
}
