--- Finds a step length that meets the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright's
--- "Numerical Optimization", with cubic interpolation, and with PyTorch's constants so that it tries the same lengths.

--- The objective at some length along the direction.
---@class ddp.optim.Trial
---@field length number
---@field loss number
---@field slope number the loss's derivative by the length
---@field grad ddp.Tensor

local DECREASE, CURVATURE, LEAST_CHANGE = 1e-4, 0.9, 1e-9

--- Where the cubic through two trials is lowest, within the bounds; or else their middle.
---@param first ddp.optim.Trial
---@param second ddp.optim.Trial
---@param least number
---@param most number
---@return number
local function cubic_minimum(first, second, least, most)
  if first.length > second.length then
    first, second = second, first
  end
  local width = second.length - first.length
  local bend = first.slope + second.slope - 3 * (second.loss - first.loss) / width
  local root = math.sqrt(bend ^ 2 - first.slope * second.slope)
  local length = second.length - width * (second.slope + root - bend) / (second.slope - first.slope + 2 * root)
  return length == length and math.min(math.max(length, least), most) or (least + most) / 2
end

--- A loss that is NaN does not count as a decrease, so the search backs away from it.
---@param trial ddp.optim.Trial
---@param start ddp.optim.Trial
---@return boolean
local function decreases_enough(trial, start)
  return trial.loss <= start.loss + DECREASE * trial.length * start.slope
end

---@param trial ddp.optim.Trial
---@param start ddp.optim.Trial
---@return boolean
local function is_flat_enough(trial, start)
  return math.abs(trial.slope) <= -CURVATURE * start.slope
end

---@class ddp.optim.LineSearch
---@field try fun(length: number): ddp.optim.Trial
---@field start ddp.optim.Trial at length 0
---@field scale number the direction's largest magnitude
---@field tries_left integer after the first

--- Narrows an interval that holds a good length.
---@param search ddp.optim.LineSearch
---@param best ddp.optim.Trial
---@param other ddp.optim.Trial
---@return ddp.optim.Trial
local function zoom(search, best, other)
  if other.loss < best.loss then
    best, other = other, best
  end
  local was_near_end = false
  while search.tries_left > 0 and math.abs(other.length - best.length) * search.scale >= LEAST_CHANGE do
    local least, most = math.min(best.length, other.length), math.max(best.length, other.length)
    local length, margin = cubic_minimum(best, other, least, most), 0.1 * (most - least)
    local is_near_end = math.min(most - length, length - least) < margin
    if is_near_end and (was_near_end or length >= most or length <= least) then
      length, is_near_end = most - length < length - least and most - margin or least + margin, false
    end
    local trial = search.try(length)
    search.tries_left, was_near_end = search.tries_left - 1, is_near_end
    if not decreases_enough(trial, search.start) or trial.loss >= best.loss then
      other = trial
      if other.loss < best.loss then
        best, other = other, best
      end
    elseif is_flat_enough(trial, search.start) then
      return trial
    else
      best, other = trial, trial.slope * (other.length - best.length) >= 0 and best or other
    end
  end
  return best
end

--- Lengthens the step until it is good, or has passed a good one.
---@param search ddp.optim.LineSearch
---@param length number the first to try
---@return ddp.optim.Trial
return function(search, length)
  local previous, trial, extensions = search.start, search.try(length), 0
  while search.tries_left > 0 do
    if not decreases_enough(trial, search.start) or extensions > 1 and trial.loss >= previous.loss then
      return zoom(search, previous, trial)
    elseif is_flat_enough(trial, search.start) then
      return trial
    elseif trial.slope >= 0 then
      return zoom(search, previous, trial)
    end
    local least = trial.length + 0.01 * (trial.length - previous.length)
    previous, trial = trial, search.try(cubic_minimum(previous, trial, least, 10 * trial.length))
    search.tries_left, extensions = search.tries_left - 1, extensions + 1
  end
  return trial.loss < search.start.loss and trial or search.start
end
