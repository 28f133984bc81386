--- Runs a file again. While it runs, each `extend` in it reopens the class that it made before (ddp.nn.class_origin),
--- so instances keep their class. If it fails, classes and globals are put back as they were.
local TableSnapshot = require("ddp.internal.table_snapshot")
local checks = require("ddp.internal.checks")
local class = require("ddp.nn.class")
local class_origin = require("ddp.nn.class_origin")
local errors = require("ddp.internal.errors")
local exports = require("ddp.tools.reload.exports")
local handle = require("ddp.internal.handle")
local paths = require("ddp.internal.paths")
local registry = require("ddp.nn.registry")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

local reload = {}

--- The real paths of the files that are being reloaded.
local running = {}

---@param file string
---@return string shown the path as messages have it
---@return string real
local function locate(file)
  local is_path = file:find("%.lua$") or file:find("/")
  local as_module = package.searchpath(file, package.path)
  local shown = is_path and paths.real(file) and file or as_module or file
  local real = paths.real(shown)
  if package.preload[file] and not is_path then
    errors.raise("reload: %s is built in, and has no file to run again", file)
  elseif not real then
    errors.raise("reload: %q is neither a file nor a module on package.path", file)
  end
  return shown, assert(real)
end

--- A method's code without its lines, so that moving it is no change.
---@param method any
---@return any
local function code_of(method)
  local is_lua = type(method) == "function" and debug.getinfo(method, "S").what ~= "C"
  return is_lua and string.dump(method, true) or method
end

---@param made ddp.nn.Module
---@return boolean
local function has_instances(made)
  collectgarbage()
  for keeper in pairs(handle.scope_roots) do
    local is_record = type(keeper) == "table" and rawget(keeper, registry.RECORD)
    if is_record and class.descends_from(keeper.class, made) then
      return true
    end
  end
  return false
end

--- The classes whose definition ran since the snapshot. Those from earlier runs of the file, as by dofile, follow.
---@param path string
---@param before ddp.TableSnapshot
---@return ddp.nn.Module[]
local function update_classes(path, before)
  local defined, by_key, all = {}, {}, class.all()
  for _, made in ipairs(all) do
    local state = getmetatable(made)
    if state.origin and state.origin.place == path and state.origin ~= (before.copies[state] or {}).origin then
      defined[#defined + 1], by_key[state.origin.key] = made, made
    end
  end
  for _, made in ipairs(all) do
    local model = by_key[(getmetatable(made).origin or {}).key or false]
    if model and not class.descends_from(model, made) then
      class.reopen(made, model.super)
      TableSnapshot.overwrite(getmetatable(made).shared, getmetatable(model).shared)
    end
  end
  return defined
end

---@param made ddp.nn.Module
---@param before ddp.TableSnapshot
local function warn_of_new_init(made, before)
  local assigned = getmetatable(made).assigned
  local old = before.copies[assigned]
  if old and code_of(old.init) ~= code_of(assigned.init) and C.ddp_job_rank() == 0 and has_instances(made) then
    local message = "reload: %s:init changed, but does not run again for existing instances; assign them the new "
      .. "fields, or make a new one and call new:load_state_dict(old:state_dict(), false)\n"
    io.stderr:write(message:format(made.class_name))
  end
end

---@param names string[]
---@return ddp.TableSnapshot
local function take_snapshot(names)
  local before = TableSnapshot.new()
  before:add(_G, package.loaded)
  for _, made in ipairs(class.all()) do
    class.remember(made, before)
  end
  for _, name in ipairs(names) do
    if type(package.loaded[name]) == "table" and not registry.record_of(package.loaded[name]) then
      before:add(package.loaded[name])
    end
  end
  return before
end

---@param before ddp.TableSnapshot
local function undo(before)
  -- The library's modules load once, and must not be forgotten.
  for name, value in pairs(package.loaded) do
    if package.preload[name] or tostring(name):find("^ddp%.") then
      before.copies[package.loaded][name] = value
    end
  end
  -- A class that only the failed run made must not be taken for the live one next time.
  for _, made in ipairs(class.all()) do
    getmetatable(made).origin = nil
  end
  before:restore()
end

--- What the file got as `...` the first time.
---@param path string
---@param names string[]
---@return any[]
local function arguments_for(path, names)
  local words = rawget(_G, "arg")
  local is_script = type(words) == "table" and type(words[0]) == "string" and paths.real(words[0]) == path
  return { unpack(names[1] and { names[1] } or is_script and words or {}) }
end

---@return boolean
function reload.is_running()
  return next(running) ~= nil
end

---@param file string
---@return any
function reload.run(file)
  local shown, path = locate(checks("reload"):that("file", file, type(file) == "string", "a path or a module's name"))
  if running[path] then
    errors.raise("reload: %s reloads itself; end its definitions with `if ddp.is_reloading() then return end`", shown)
  end
  local chunk, problem = loadfile(shown)
  if not chunk then
    errors.raise("reload: %s", problem)
  end
  ---@cast chunk function
  local names = exports.names_of(path)
  local before, outer = take_snapshot(names), class_origin.reloaded_chunk
  running[path], class_origin.reloaded_chunk = true, chunk
  local succeeded, result = xpcall(chunk, unwind.note, unpack(arguments_for(path, names)))
  running[path], class_origin.reloaded_chunk = nil, outer
  if not succeeded then
    undo(before)
    unwind.resume(result)
  end

  local defined = update_classes(path, before)
  for _, name in ipairs(result ~= nil and names or {}) do
    result = exports.merge(before.copies[package.loaded][name], result, "@" .. shown, defined)
    package.loaded[name] = result
  end
  for _, made in ipairs(defined) do
    warn_of_new_init(made, before)
  end
  return result
end

return reload
