local adapted = require("spec.checkpoint.adapted")
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local checkpoint, path = ddp.checkpoint, os.tmpname()
local WITHOUT = { frozen = false }

local function assert_refused(state, ...)
  local before = state.model.adapter:tolist()
  tensors.assert_raises(function()
    checkpoint.load(path, state)
  end, "nothing was loaded", ...)
  assert.same(before, state.model.adapter:tolist())
end

describe("a checkpoint without frozen weights", function()
  teardown(function()
    os.remove(path)
  end)

  it("resumes exactly, and stores a frozen weight once it has seen it change", function()
    local state = adapted.build(1)
    checkpoint.save(path, state, WITHOUT)
    assert.is_nil(ddp.load(path)["model.average"])
    for _ = 1, 2 do
      checkpoint.save(path, adapted.train(state, 1), WITHOUT)
      for name, tensor in pairs(ddp.load(path)) do
        assert(tensor.dtype ~= "bfloat16", name)
      end
      state = adapted.build(1)
      state.model.base:requires_grad_()
      checkpoint.load(path, state)
      assert.is_true(state.model.used[1].id == state.model.base.id and not state.model.base.requires_grad)
    end
    tensors.assert_close(adapted.train(state, 2).model.adapter, adapted.train(adapted.build(1), 4).model.adapter, 0)
  end)

  it("stores one that was trained, that the script gives by itself, or whose whole model is frozen", function()
    local state = adapted.train(adapted.build(1), 1)
    state.optimizer:zero_grad()
    state.model.adapter:requires_grad_(false)
    state.average, state.teacher = state.model.average, ddp.nn.Linear(1, 1):requires_grad_(false)
    state.model.next = ddp.nn.Linear(1, 1)
    checkpoint.save(path, state, WITHOUT)
    local stored = ddp.load(path)
    assert.is_true(
      stored["teacher.bias"] and stored["model.adapter"] and stored["model.average"] and not stored["model.base"]
    )
  end)

  it("refuses another base, and changes nothing", function()
    local state = adapted.build(1)
    state.model.adapter.data:add_(1)
    checkpoint.save(path, state, WITHOUT)
    assert_refused(adapted.build(5), "has other values here", "the same base weights")
    state = adapted.build(1)
    state.model.base[40][30] = 0.5
    assert_refused(state, "has other values here")
    state = adapted.build(1)
    state.model:to("float64")
    assert_refused(state, "was bfloat16:40,30, but is float64:40,30 here")
    state.model.head.tied, state.model.base = nil, nil
    assert_refused(state, "leaves out the frozen model.head.tied, which the model lacks")
  end)

  it("goes on from the fixture", function()
    local state = adapted.build(1)
    checkpoint.load("spec/checkpoint/fixtures/version_1_frozen.safetensors", state)
    tensors.assert_close(adapted.train(state, 2).model.adapter, adapted.train(adapted.build(1), 4).model.adapter, 1e-12)
  end)
end)
