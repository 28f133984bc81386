--- Saves a training run in one file, and resumes it exactly. All ranks call each function, and only rank 0 needs to
--- see the file.
local Replicated = require("ddp.parallel.replicated")
local all_or_nothing = require("ddp.checkpoint.all_or_nothing")
local arguments = require("ddp.internal.arguments")
local call_site = require("ddp.internal.call_site")
local capture = require("ddp.checkpoint.capture")
local checks = require("ddp.internal.checks")
local codec = require("ddp.checkpoint.codec")
local ddp = require("ddp")
local discovery = require("ddp.checkpoint.discovery")
local errors = require("ddp.internal.errors")
local file = require("ddp.checkpoint.file")
local frozen = require("ddp.checkpoint.frozen")
local host_collectives = require("ddp.dist.host_collectives")
local init_snapshot = require("ddp.nn.init_snapshot")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local restore = require("ddp.checkpoint.restore")

local C = require("ddp.internal.native").C

local checkpoint = {}

local NO_SUCH_FILE, NO_SUCH_FOLDER = 2, 20

---@param path any
---@return boolean
local function is_path(path)
  return type(path) == "string" and path:find("^%Z+$") ~= nil
end

--- Checks the arguments, and that all ranks have the same.
---@param call string
---@param path any
---@param given any
local function begin(call, path, given)
  all_or_nothing.run(call, function()
    if not is_path(path) then
      errors.raise("path must be the name of a file, not %s", errors.describe(path))
    elseif type(given) ~= "table" or getmetatable(given) ~= nil or init_snapshot.has_state_dict(given) then
      errors.raise("it takes a path and a plain table of things by name, such as { model = model }")
    end
  end)
  all_or_nothing.require_same(call, "path", path)
  all_or_nothing.require_same(call, "objects", discovery.paths((discovery.find(given, false))))
  registry.poll()
  Replicated.send_pending()
end

local function compare_replicas()
  local first_problem
  for _, id in ipairs(C.ddp_job_is_solo() and {} or codec.sorted_keys(Replicated.by_group)) do
    -- The ranks of a later group wait for this one, whatever it found.
    local succeeded, problem = pcall(call_site.run, operators.compare_replicas, id)
    first_problem = first_problem or not succeeded and all_or_nothing.message(problem):gsub("^compare_replicas: ", "")
  end
  if first_problem then
    errors.raise(first_problem)
  end
end

--- save(path, state, frozen = true): stores objects that have `state_dict`, plain values and tensors, and every rank's
--- random state. The file is replaced whole or not at all; if that fails, all ranks raise. With `frozen = false` it
--- holds only digests of the frozen parameters, and the loading script must give its model the same ones.
---@param path string
---@param state table such as { model = model, optimizer = optimizer, loader = loader, step = 120 }
---@param ... any
function checkpoint.save(path, state, ...)
  local call, warnings = "checkpoint.save", {}
  local stores_frozen = checks(call):boolean("frozen", arguments.parse(call, { "frozen" }, ...), true)
  begin(call, path, state)
  all_or_nothing.require_same(call, "frozen", tostring(stores_frozen))
  all_or_nothing.run(call, compare_replicas)
  ddp.no_grad(function()
    local left_out = stores_frozen and {} or frozen.choose(call, state)
    local tensors = all_or_nothing.run(call, function()
      local captured
      captured, warnings = capture(state, left_out)
      return captured
    end)
    file.write(call, path, tensors)
  end)
  all_or_nothing.warn(call, warnings)
end

--- load(path, targets?, drop_rank_state = false): restores the given objects and the random state. If the file does not
--- fit them, all ranks raise and nothing changes. On another number of ranks, that includes state in which the saving
--- ranks differed, unless `drop_rank_state` asks to go on without it.
---@param path string
---@param targets table? such as { model = model, optimizer = optimizer }; plain values in it are ignored
---@param ... any
---@return table values the plain values that were saved
---@return { ranks: integer, dropped: string[] } about how many ranks saved it, and the names of what was dropped
function checkpoint.load(path, targets, ...)
  local call = "checkpoint.load"
  local given = targets or {}
  local drops = checks(call):boolean("drop_rank_state", arguments.parse(call, { "drop_rank_state" }, ...), false)
  begin(call, path, given)
  all_or_nothing.require_same(call, "drop_rank_state", tostring(drops))
  -- Plain values among the targets are ignored, so `load(path, { drop_rank_state = true })` would drop nothing.
  if rawget(given, "drop_rank_state") ~= nil then
    errors.raise("%s: options follow the targets, as in load(path, {}, { drop_rank_state = true })", call)
  end
  return ddp.no_grad(function()
    local share = file.read(call, path)
    local values, dropped = restore(call, path, share, given, drops)
    share.transfer:close()
    return values, { ranks = share.ranks, dropped = dropped }
  end)
end

--- Whether rank 0 has a file at `path`. One that it may not read is an error, lest a run start over and replace it.
---@param path string
---@return boolean
function checkpoint.exists(path)
  local call = "checkpoint.exists"
  checks(call):that("path", path, is_path(path), "the name of a file")
  all_or_nothing.require_same(call, "path", path)
  local exists = all_or_nothing.run(call, function()
    if C.ddp_job_rank() > 0 then
      return false
    end
    local opened, problem, code = io.open(path, "rb")
    if not opened and code ~= NO_SUCH_FILE and code ~= NO_SUCH_FOLDER then
      errors.raise("cannot open %s", problem)
    end
    return opened and opened:close()
  end)
  return host_collectives.combine(call, "DDP_MAX", exists and 1 or 0) == 1
end

--- Whether SIGUSR1 or SIGTERM has reached any rank. It turns true on all ranks in the same call, and stays so.
--- From the first call on, only a second SIGTERM ends the job.
---@return boolean
function checkpoint.requested()
  return host_collectives.combine("checkpoint.requested", "DDP_MAX", C.ddp_request_is_pending() and 1 or 0) == 1
end

--- Forgets the request, for a script that saves and goes on.
function checkpoint.clear_request()
  C.ddp_request_clear()
end

return checkpoint
