--- Makes a model the same on all ranks, and hands its tensors to the engine, which keeps them so.
local errors = require("ddp.errors")
local native = require("ddp.native")
local plain = require("ddp.dist.plain")
local registry = require("ddp.nn.registry")

local C = native.C

local CALL = "nn.DDP"
local BUFFER_ROLES = { mean = "DDP_MEAN_BUFFER", broadcast = "DDP_BROADCAST_BUFFER" }

---@class ddp.dist.Member
---@field name string
---@field form string all else that ranks must agree on
---@field tensor ddp.Tensor?
---@field role string?

--- The tensors that ranks share: parameters, then buffers. A buffer whose policy is "none" is the rank's own.
---@param module ddp.nn.Module
---@return ddp.dist.Member[]
local function shared_members(module)
  local members = {}
  local function add(name, tensor, role, kind)
    local device = tensor.device:match("^%a+")
    local form = ("a %s {%s} %s on %s"):format(tensor.dtype, table.concat(tensor.shape, ", "), kind, device)
    members[#members + 1] = { name = name, form = form, tensor = tensor, role = role }
  end
  for name, parameter in module:named_parameters() do
    add(name, parameter, "DDP_PARAMETER", "parameter")
  end
  for name, buffer in module:named_buffers() do
    local policy = registry.buffer_policy(buffer) or "broadcast"
    if BUFFER_ROLES[policy] then
      add(name, buffer, BUFFER_ROLES[policy], ('buffer (sync = "%s")'):format(policy))
    end
  end
  return members
end

---@param members ddp.dist.Member[]
---@return ddp.dist.Member[]
local function members_of_rank_0(members)
  local texts, received = {}, {}
  for position, member in ipairs(members) do
    texts[position] = member.name .. "\0" .. member.form .. "\0"
  end
  for name, form in plain.broadcast_text(CALL, table.concat(texts), 0):gmatch("(%Z*)%z(%Z*)%z") do
    received[#received + 1] = { name = name, form = form }
  end
  return received
end

---@param members ddp.dist.Member[]
---@return table<string, string>
local function forms_by_name(members)
  local forms = {}
  for _, member in ipairs(members) do
    forms[member.name] = member.form
  end
  return forms
end

--- The first way in which this rank's members differ from rank 0's, in words.
---@param expected ddp.dist.Member[]
---@param own ddp.dist.Member[]
---@return string?
local function difference(expected, own)
  local rank, expected_forms, own_forms = C.ddp_job_rank(), forms_by_name(expected), forms_by_name(own)
  for _, members in ipairs({ expected, own }) do
    for _, member in ipairs(members) do
      local there, here = expected_forms[member.name] or "missing", own_forms[member.name] or "missing"
      if there ~= here then
        return ("%s is %s on rank 0, but %s on rank %d"):format(member.name, there, here, rank)
      end
    end
  end
  for position, member in ipairs(expected) do
    if own[position].name ~= member.name then
      local text = "rank 0 has %s where rank %d has %s (was the order taken from `pairs`?)"
      return text:format(member.name, rank, own[position].name)
    end
  end
  return nil
end

--- Raises on every rank if any differs from rank 0.
---@param members ddp.dist.Member[]
---@param bucket_bytes integer
local function require_agreement(members, bucket_bytes)
  local found = difference(members_of_rank_0(members), members)
  if plain.combine(CALL, "DDP_SUM", C.ddp_job_rank() == 0 and bucket_bytes or 0) ~= bucket_bytes then
    found = found or ("rank %d has another bucket_cap_mb than rank 0"):format(C.ddp_job_rank())
  end
  local witness = plain.combine(CALL, "DDP_MIN", found and C.ddp_job_rank() or math.huge)
  if witness < math.huge then
    local text = plain.broadcast_text(CALL, found or "", witness)
    errors.raise("%s: the ranks' models differ: %s; build the same model on every rank", CALL, text)
  end
end

---@param module ddp.nn.Module
---@param bucket_bytes integer
return function(module, bucket_bytes)
  if C.ddp_job_size() == 1 then
    return
  end
  local members = shared_members(module)
  require_agreement(members, bucket_bytes)
  for _, member in ipairs(members) do
    plain.call(C.ddp_replicate, member.tensor.impl, member.name, C[member.role], bucket_bytes)
  end
end
