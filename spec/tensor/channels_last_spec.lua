local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local MISSED = "has missed a change in place"

local function numbers()
  return ddp.arange(-15, 16, { dtype = "float32" }):view(2, 4, 2, 2)
end

--- The same values as `x`, with the channels last in memory.
local function maps(x)
  return F.conv2d(x or numbers(), ddp.eye(4):view(4, 4, 1, 1))
end

describe("a copy that would be a view in PyTorch", function()
  local views = {
    { "flatten", 2 },
    { "reshape", { 2, -1 } },
    { "view", { 8, 4 } },
    { "reshape_as", ddp.empty(32) },
    { "view_as", ddp.empty(32) },
    { "contiguous" },
  }
  for _, view in ipairs(views) do
    it("does not lose a change in either direction, from " .. view[1], function()
      for _, original in ipairs({ maps(), maps() * 2, ddp.cat({ maps()[{ { 1 } }], maps()[{ { 2 } }] }) }) do
        local copy = original[view[1]](original, view[2]):zero_()
        local is_readable, largest = pcall(original.amax, original)
        assert.is_true(is_readable and largest:item() == 0 or tostring(largest):find(MISSED) ~= nil)
        assert.equal(0, copy:amax():item())
      end
      local original = maps()
      local copy = original[view[1]](original, view[2])
      original:add_(1)
      assert_raises(function()
        copy:tolist()
      end, MISSED, "add_")
      assert_close(original, numbers() + 1)
    end)
  end

  it("is noticed through slices, other copies and files", function()
    local original = maps()
    local first, second = original[1]:flatten(), original:flatten(2)
    local path = os.tmpname()
    finally(function()
      os.remove(path)
    end)
    first[1] = 0
    for _, outdated in ipairs({ original, second }) do
      assert_raises(function()
        outdated:sum()
      end, MISSED)
      assert_raises(function()
        ddp.save(path, { x = outdated })
      end, MISSED)
    end
  end)

  it("may be changed, with the right gradient, if the original is not used again", function()
    local x = numbers():clone():requires_grad_()
    local flat = F.dropout(maps(x):relu():flatten(2):mul_(3), { p = 0, inplace = true })
    assert_close(flat, numbers():relu():flatten(2) * 3)
    flat:sum():backward()
    assert_close(x.grad, numbers():gt(0) * 3)
  end)

  it("leaves an original that may still lend its form, or be overwritten whole", function()
    local original = maps()
    local row, flat = original[1], original:flatten(2):mul_(2)
    assert_close(flat:view_as(original) + ddp.zeros_like(original) + original:new_zeros(1), numbers() * 2)
    assert.is_false(pcall(row.zero_, row))
    local _, message = pcall(ddp.nn.Parameter, original)
    assert.truthy(message:find(" Parameter: this float", 1, true), message)
    assert_close(original:copy_(numbers()), numbers())
    assert.is_false(pcall(flat.sum, flat))
  end)

  it("is not confused with a copy that PyTorch makes too", function()
    local original, plain = maps(), numbers():view(2, 4, 4)
    original:transpose(3, 4):contiguous():zero_()
    original:transpose(2, 3):reshape(2, -1):zero_()
    original[{ {}, { 1, 2 } }]:flatten():zero_()
    original:clone():flatten(2):zero_()
    plain:transpose(2, 3):contiguous():zero_()
    assert_close(original, numbers())
    assert_close(plain, numbers():view(2, 4, 4))
  end)

  it("is not made of what follows a layout that the script chose", function()
    local permuted = numbers():permute(1, 3, 4, 2):contiguous():permute(1, 4, 2, 3)
    local function is_changed_through_flatten(result)
      result:flatten(2):zero_()
      return result:count_nonzero():item() == 0
    end
    -- As in PyTorch, these have the channels last, and the others first.
    for _, result in ipairs({
      ddp.cat({ permuted, permuted }),
      permuted:roll(1, 1),
      F.pad(permuted, { 1, 1 }),
      permuted.device == "cpu" and F.interpolate(permuted, { scale_factor = 2 }) or permuted * 2,
      F.max_pool2d(permuted, 2, 1, 1),
      maps(permuted),
    }) do
      assert.is_false(is_changed_through_flatten(result))
    end
    assert.is_true(is_changed_through_flatten(ddp.cat({ permuted, numbers() })))
    assert.is_true(is_changed_through_flatten(ddp.stack({ permuted[1], permuted[2] })))
  end)

  it("comes from view also after the channels or places were split", function()
    for _, shape in ipairs({ { 2, 2, 2, 2, 2 }, { 2, 4, 1, 2, 2, 1 } }) do
      assert_close((maps():view(shape) * 2):view(1, -1), numbers():view(1, -1) * 2)
    end
  end)
end)
