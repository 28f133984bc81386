--- Checks that all ranks list the same tensors before any is sent, and names the first difference.
local call_site = require("ddp.internal.call_site")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local host_collectives = require("ddp.dist.host_collectives")
local native = require("ddp.internal.native")

local C = native.C

local CALL = "nn.DDP"

---@class ddp.parallel.Listed
---@field name string
---@field form string all else that ranks must agree on
---@field is_option boolean?

---@param listed ddp.parallel.Listed[]
---@param group integer
---@return ddp.parallel.Listed[]
---@return string rank
local function list_of_first_rank(listed, group)
  local texts, received = { C.ddp_job_rank() .. "\0" }, {}
  for _, entry in ipairs(listed) do
    texts[#texts + 1] = entry.name .. "\0" .. entry.form .. "\0"
  end
  local rank, rest = host_collectives
    .broadcast_text(CALL, table.concat(texts), host_collectives.FIRST_ACTIVE, group)
    :match("^(%d+)%z(.*)$")
  for name, form in rest:gmatch("(%Z*)%z(%Z*)%z") do
    received[#received + 1] = { name = name, form = form }
  end
  return received, rank
end

---@param listed ddp.parallel.Listed[]
---@return table<string, string>
local function forms_by_name(listed)
  local forms = {}
  for _, entry in ipairs(listed) do
    forms[entry.name] = entry.form
  end
  return forms
end

--- The first way in which this rank's list differs from the first rank's.
---@param own ddp.parallel.Listed[]
---@param expected ddp.parallel.Listed[]
---@param first string
---@return string?
local function difference(own, expected, first)
  local rank, expected_forms, own_forms = C.ddp_job_rank(), forms_by_name(expected), forms_by_name(own)
  for _, listed in ipairs({ own, expected }) do
    for _, entry in ipairs(listed) do
      local there, here = expected_forms[entry.name] or "missing", own_forms[entry.name] or "missing"
      if there ~= here and entry.is_option then
        return ("rank %d has another %s than rank %s"):format(rank, entry.name:sub(2), first)
      elseif there ~= here then
        return ("%s is %s on rank %s, but %s on rank %d"):format(entry.name, there, first, here, rank)
      end
    end
  end
  for position, entry in ipairs(expected) do
    if own[position].name ~= entry.name then
      local text = "rank %s has %s where rank %d has %s (was the order taken from `next`?)"
      return text:format(first, entry.name, rank, own[position].name)
    end
  end
  return nil
end

local agreement = {}

--- Raises on every active rank of the group if any has another list. The name of an option starts with a dot.
---@param listed ddp.parallel.Listed[]
---@param group integer
---@param advice string
function agreement.on_list(listed, group, advice)
  local found = difference(listed, list_of_first_rank(listed, group))
  for _, text in ipairs(host_collectives.gather_texts(CALL, found or "", group)) do
    if text ~= "" then
      errors.raise("%s: the ranks' models differ: %s; %s", CALL, text, advice)
    end
  end
end

--- Opens the exchange of a wrapped model's new members. A rank that is doing something else sees `name` in its error.
---@param name string of the first
---@param model integer the model's number within the group
---@param group integer
function agreement.on_addition(name, model, group)
  local first_model = ffi.new("double[1]", model)
  local line = ("%s, adding %s"):format(errors.call_site() or "?", name)
  native.check(
    call_site.call_from(
      line,
      C.ddp_job_broadcast_bytes,
      group,
      "a new member",
      first_model,
      ffi.sizeof("double"),
      host_collectives.FIRST_ACTIVE
    )
  )
  if host_collectives.combine(CALL, "DDP_MAX", first_model[0] ~= model and 1 or 0, group) == 1 then
    errors.raise("%s: this rank adds %s, but another rank adds to another wrapped model; keep one order", CALL, name)
  end
end

return agreement
