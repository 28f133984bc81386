--- For use on ranks: compares a function of split batches with one process's function of the whole.
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local dist, grad = ddp.dist, ddp.autograd.grad

local whole_batch = {}

--- The same float64 values on every rank.
function whole_batch.draw(seed, shape)
  ddp.manual_seed(seed, { shared = true })
  return ddp.randn(shape, { dtype = "float64", device = dist.device() })
end

--- This rank's rows of seven. Shares are unequal, and from two ranks on `with_empty` leaves one rank none.
function whole_batch.share(tensor, with_empty)
  local splits = with_empty and { { 7 }, { 0, 7 }, { 5, 0, 2 }, { 0, 4, 3, 0 } }
    or { { 7 }, { 2, 5 }, { 1, 4, 2 }, { 3, 1, 2, 1 } }
  return tensor:split(splits[dist.world_size()])[dist.rank() + 1]
end

--- The result, and the first and second derivatives of a loss of it.
local function derivatives(fn, x, weights, directions)
  x = x:clone():requires_grad_()
  local y = fn(x)
  local loss = ((y * weights):sin()):sum() + (x * x):sum()
  local fused_slope = grad(loss, x, { retain_graph = true })
  local slope = grad(loss, x, { create_graph = true })
  return y, fused_slope, slope, grad((slope * directions):sum(), x)
end

--- `x` has seven rows. With `is_split`, a rank's result is its rows of the whole one, and otherwise all of it.
function whole_batch.assert_agrees(on_share, on_whole, x, is_split)
  local weights, directions = whole_batch.draw(2, on_whole(x).shape), whole_batch.draw(3, x.shape)
  local y, slope, _, curvature = derivatives(on_whole, x, weights, directions)
  for _, with_empty in ipairs({ false, true }) do
    local function own(tensor)
      return whole_batch.share(tensor, with_empty)
    end
    -- Every rank's loss counts a common result, so its part of the derivatives comes once for each rank.
    local scale = is_split and 1 or dist.world_size()
    local actual = { derivatives(on_share, own(x), is_split and own(weights) or weights, own(directions)) }
    local own_slope, own_curvature = own(x) * 2, own(directions) * 2
    local expected_slope = (own(slope) - own_slope) * scale + own_slope
    local expected_curvature = (own(curvature) - own_curvature) * scale + own_curvature
    tensors.assert_close(
      actual,
      { is_split and own(y) or y, expected_slope, expected_slope, expected_curvature },
      1e-10
    )
  end
end

return whole_batch
