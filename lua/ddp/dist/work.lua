--- What a collective returns with `async = true`.
local checks = require("ddp.internal.checks")
local mode = require("ddp.autograd.mode")
local native = require("ddp.internal.native")

local C = native.C

---@class ddp.dist.Work
---@field private ticket integer? of the engine's call, if that goes on in the background
---@field private finish function? makes the result, once
---@field private result any
local Work = {}
Work.__index = Work

--- Whether `wait` would return at once.
---@return boolean
function Work:is_completed()
  return not self.ticket or C.ddp_job_is_completed(self.ticket)
end

--- Waits, and returns what the call returns without `async`.
---@return any
function Work:wait()
  checks("wait"):that("its object", self, getmetatable(self) == Work, "the handle, as in handle:wait()")
  if self.ticket then
    native.check(C.ddp_job_wait(self.ticket))
  end
  if self.finish then
    -- Whether there is a gradient was settled when the call was made.
    self.result, self.finish = mode.enable_grad(self.finish), nil
  end
  return self.result
end

local work = {}

--- Makes a collective. `start` is told whether it may go on in the background, and returns the result, or a function
--- that makes it from the data once they are there.
---@param subject string
---@param async any the user's option
---@param start fun(is_async: boolean): any
---@return any
function work.run(subject, async, start)
  local is_async = checks(subject):boolean("async", async, false)
  local before = C.ddp_job_last_ticket()
  local result = start(is_async)
  local finish = type(result) == "function" and result or nil
  if not is_async then
    return finish and finish() or result
  end
  local ticket = C.ddp_job_last_ticket()
  return setmetatable({ ticket = ticket > before and ticket or nil, finish = finish, result = result }, Work)
end

return work
