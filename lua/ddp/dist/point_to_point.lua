--- Sends and receives, which involve only two ranks.
local arguments = require("ddp.internal.arguments")
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local groups = require("ddp.dist.groups")
local mode = require("ddp.autograd.mode")
local operators = require("ddp.internal.operators")
local split = require("ddp.dist.split")
local work = require("ddp.dist.work")

local point_to_point = {}

local TAKES_ASYNC = { send = true, recv = true }

---@param subject string
---@param role "dst"|"src"
---@param ... any
---@return ddp.Tensor tensor
---@return integer rank the peer's, in the world
---@return any async
---@return integer[] route the group's id, the peer's place in it, and the tag
local function parse(subject, role, ...)
  local names = { "tensor", role, "group", "tag", TAKES_ASYNC[subject] and "async" or nil }
  local tensor, peer, group, tag, async = arguments.parse(subject, names, ...)
  local check = checks(subject)
  check:that("tensor", tensor, not check:tensor("tensor", tensor).is_sparse, "dense")
  local route = { groups.id(subject, group), groups.peer(subject, role, group, peer), check:integer("tag", tag, 0, 0) }
  return split.share_if_split(tensor), peer, not TAKES_ASYNC[subject] or async, route
end

---@param subject string
---@param ... any
---@return any
local function send(subject, ...)
  local tensor, _, async, route = parse(subject, "dst", ...)
  return work.run(subject, async, function(is_async)
    return call_site.run(operators._send, tensor, route[1], route[2], route[3], is_async)
  end)
end

---@param subject string
---@param ... any
---@return any
local function recv(subject, ...)
  local tensor, sender, async, route = parse(subject, "src", ...)
  local id, place, tag = unpack(route)
  return work.run(subject, async, function(is_async)
    local may_record = operators.prepare_to_receive(tensor) and mode.is_grad_enabled()
    local outcome = call_site.run(operators._recv, tensor, id, place, tag, is_async)
    return function()
      local number, sender_records = unpack(outcome:tolist())
      if may_record and (sender_records == 1 or tensor.requires_grad) then
        call_site.run(operators._record_recv_, tensor, id, place, tag, number, sender_records == 1)
      end
      return sender
    end
  end)
end

--- send(tensor, dst, group?, tag = 0, async = false): sends a tensor to the rank `dst`, and waits for its `recv`. It
--- returns a zero: add that to the loss, or call its `backward`, to receive the tensor's gradient.
---@param ... any
---@return any zero
function point_to_point.send(...)
  return send("send", ...)
end

--- recv(tensor, src, group?, tag = 0, async = false): fills a tensor with what the rank `src` sends next, and returns
--- `src`. If what was sent requires a gradient, so does the tensor, and backward sends the gradient back.
---@param ... any
---@return any src
function point_to_point.recv(...)
  return recv("recv", ...)
end

--- isend(tensor, dst, group?, tag = 0): `send` in the background. It returns a handle.
---@param ... any
---@return ddp.dist.Work
function point_to_point.isend(...)
  return send("isend", ...)
end

--- irecv(tensor, src, group?, tag = 0): `recv` in the background. The tensor gets its history from the handle's `wait`.
---@param ... any
---@return ddp.dist.Work
function point_to_point.irecv(...)
  return recv("irecv", ...)
end

return point_to_point
