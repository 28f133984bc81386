local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

--- Runs a line of a script, which sees `ddp`, `F` and a matrix `x`.
local function run(source)
  local x = ddp.tensor({ { 1, 5, 3 }, { 6, 2, 4 } })
  return (
    assert(loadstring("local ddp, F, x = ... local result = " .. source .. " return result", "=script"))(ddp, F, x)
  )
end

local function refuses(mistakes)
  for _, mistake in ipairs(mistakes) do
    it("is refused in " .. mistake[1], function()
      local succeeded, message = pcall(run, mistake[1])
      assert.is_false(succeeded)
      assert.matches("^script:1: ", message)
      for position = 2, #mistake do
        assert.matches(mistake[position], message, 1, true)
      end
    end)
  end
end

describe("a number that the default dtype would change", function()
  refuses({
    { "ddp.tensor({ 123456789 })", "123456789", "123456792", "dtype" },
    { "ddp.tensor({ { 0.5 }, { -16777217 } })", "-16777217", "dtype" },
    { "ddp.tensor(1700000001)", "dtype" },
    { "ddp.tensor({ ddp.tensor(123456789, 'int64') })", "dtype" },
    { "ddp.tensor({ 1e39 })", "inf", "dtype" },
    { "ddp.full({ 2 }, 123456789)", "fill_value", "dtype" },
    { "ddp.linspace(1700000001, 1700000009, 9)", "start", "dtype" },
    { "ddp.arange(1700000001, 1700000002, 0.5)", "start", "dtype" },
  })

  it("passes if it is round or exact, or if a dtype is given", function()
    assert.equal("float32", ddp.tensor({ 1e10, 1e11, -2.5e15, 1e30, 2 ^ 40, math.exp(50), math.huge, 0 / 0 }).dtype)
    assert.equal(123456789, ddp.tensor({ 123456789 }, ddp.int64):item())
    assert.equal(123456792, ddp.tensor({ 123456789 }, ddp.float32):item())
    assert.equal(123456792, ddp.full({ 1 }, 123456789, "float32"):item())
  end)
end)

describe("a name that does not exist", function()
  refuses({
    { "ddp.flaot64", "ddp.flaot64 does not exist; did you mean ddp.float64?" },
    { "ddp.conv2d", "did you mean F.conv2d?" },
    { "ddp.nn.Conv2D", "did you mean nn.Conv2d?" },
    { "ddp.nn.init.xavier_normal", "did you mean nn.init.xavier_normal_?" },
    { "F.cross_entopy", "did you mean F.cross_entropy?" },
    { "ddp.optim.Adamw", "did you mean optim.AdamW?" },
    { "ddp.optim.lr_scheduler.StepLr", "StepLR?" },
    { "ddp.dist.get_world_size", "write dist.world_size()" },
    { "ddp.data.DataLoader", "write data.Loader" },
    { "ddp.cuda.zzzzzz", "ddp.cuda.zzzzzz does not exist" },
    { "x.shap", "a tensor has no field or method shap; did you mean x.shape?" },
    { "x:numpy()", "write x:tolist()" },
  })

  it("is still nil in a module, and for a tensor without a gradient", function()
    assert.is_nil(ddp.nn.Linear(1, 1).missing)
    assert.is_nil(ddp.ones(1).grad)
  end)

  it("does not trouble a module that keeps the library's tables", function()
    local module = ddp.nn.Linear(1, 1)
    module.F, module.nn = F, ddp.nn
    assert.equal(2, #module:parameters())
  end)
end)

describe("the dtypes", function()
  it("have PyTorch's names", function()
    assert.equal("float64", ddp.zeros(1, { dtype = ddp.float64 }).dtype)
    assert.same({ "int64", "float32", "float16", "bool" }, { ddp.long, ddp.float, ddp.half, ddp.bool })
  end)

  it("have limits that they can hold", function()
    assert.same(
      { 65504, 2 ^ -10, 2 ^ -14 },
      { ddp.finfo("float16").max, ddp.finfo("float16").eps, ddp.finfo("float16").tiny }
    )
    assert.same({ 3.4028234663852886e38, 1.7976931348623157e308 }, { ddp.finfo().max, ddp.finfo("float64").max })
    assert.equal(-3.3895313892515355e38, ddp.full({}, ddp.finfo("bfloat16").min, "bfloat16"):item())
    for _, dtype in ipairs({ "int64", "int32", "uint8" }) do
      assert.equal(ddp.iinfo(dtype).max, ddp.full({}, ddp.iinfo(dtype).max, dtype):item())
    end
  end)
end)

describe("a shape", function()
  refuses({ { "x.shape[0]", "count from 1" }, { "x.shape[-3]", "out of range for {2, 3}" } })

  it("prints, compares, and takes positions from the end", function()
    local shape = ddp.ones(2, 3).shape
    assert.same({ 3, 2, "{2, 3}", "is {2, 3}" }, { shape[-1], shape[-2], tostring(shape), "is " .. shape })
    assert.is_true(shape == ddp.ones(2, 3):size() and shape ~= ddp.ones(3, 2).shape)
    shape[-1] = 5
    assert.same({ 2, 5 }, ddp.ones(shape).shape)
  end)

  it("goes wherever a list does, and is a shape again after a checkpoint", function()
    local shape, path = ddp.ones(2, 3).shape, os.tmpname()
    finally(function()
      os.remove(path)
    end)
    assert.equal("[2,3]", ddp.json.encode(shape))
    assert.same({ { 2, 3 } }, ddp.dist.all_gather_object({ shape })[1])
    local saved, loaded = ddp.nn.Identity(), ddp.nn.Identity()
    saved.seen = shape
    ddp.checkpoint.save(path, { model = saved })
    ddp.checkpoint.load(path, { model = loaded })
    assert.same({ { 2, 3 }, 3 }, { loaded.seen, loaded.seen[-1] })
  end)
end)

describe("a second result", function()
  refuses({
    { "ddp.cat({ x:mean(2, true), x:max(2, true) }, 2)", "cat: ", "second result", "parentheses" },
    { "ddp.stack({ x, x:sort() })", "second result" },
    { "ddp.tensor({ 1, x[1]:max(1) })", "second result" },
    { "x:sum(2):add(x:max(2))", "add: alpha is the second result" },
    { "x:clamp(x:min(2, true))", "clamp: max is the second result" },
    { "x:mul(x:topk(1))", "mul: an argument too many is the second result" },
    { "F.mse_loss(x:sum(2), x:max(2))", "second result" },
    { "ddp.cat({ x, ddp.nn.GRU(3, 3)(x) })", "second result" },
    { "ddp.cat({ x, ddp.nn.MultiheadAttention(3, 1)(x, x, x) }, 2)", "second result" },
    { "x:sum(2):equal(x:max(2))", "second result" },
  })

  it("may be used on purpose", function()
    assert_close(run("ddp.cat({ x:mean(2, true), (x:max(2, true)) }, 2)"), { { 3, 5 }, { 4, 6 } })
    local values, positions = ddp.tensor({ { 1, 5 }, { 6, 2 } }):max(2)
    assert_close(values * positions, { 10, 6 })
    assert_close(ddp.stack({ positions, values }), { { 2, 1 }, { 5, 6 } })
    assert_close(ddp.stack({ values, positions:clone() }), { { 5, 6 }, { 2, 1 } })
  end)
end)

it("an int64 beyond 2^53 prints with all its digits", function()
  local x = ddp.tensor({ 2 ^ 60, -2 ^ 53, 4 }, "int64") - 1
  assert.matches("{1152921504606846975,   -9007199254740993,                   3}", tostring(x), 1, true)
end)

it("item and tolist refuse an int64 that they would round", function()
  local x = ddp.tensor({ 4, 2 ^ 60, -2 ^ 53 }, "int64")
  assert.same({ { 4, 2 ^ 60, -2 ^ 53 }, 2 ^ 60 }, { x:tolist(), x[2]:item() })
  assert_raises(function()
    (x - 1):tolist()
  end, "tolist: no Lua number equals")
  assert_raises(function()
    (x - 1)[3]:item()
  end, "item: no Lua number equals")
end)

describe("autograd.grad", function()
  it("gives a list of more gradients than Lua can return, and says how", function()
    local inputs = {}
    for index = 1, 10000 do
      inputs[index] = ddp.full({}, index, { device = "cpu", requires_grad = true })
    end
    local loss = ddp.stack(inputs):square():sum()
    assert_raises(function()
      ddp.autograd.grad(loss, inputs)
    end, "as_list = true")
    local grads = ddp.autograd.grad(loss, inputs, { as_list = true })
    assert.same({ 10000, 20000 }, { #grads, grads[10000]:item() })
  end)
end)
