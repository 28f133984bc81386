--- The layering of engine/ and kernels/. A call by OP(name) goes through the operator table, so it is no dependency.
local modules = require("layering.modules")
local path = require("pl.path")
local sources = require("layering.sources")

local c_rules = {}

local PUBLIC_HEADER = "engine/include/ddp.h"
local HEIGHTS = modules.heights({
  "kernels",
  "engine/include", -- All of the engine shares the public header's types.
  "engine/core",
  "engine/backend",
  "engine/comm",
  "engine/autograd",
  "engine/dispatch",
  "engine/ops",
  "engine/distributed",
  "engine/io",
  { "engine/api", "engine/cli" },
})
local DEVICE_NEUTRAL = {
  ["engine/autograd"] = true,
  ["engine/dispatch"] = true,
  ["engine/ops"] = true,
  ["engine/distributed"] = true,
}

---@param file string
---@return string?
local function layer_of(file)
  return file:match("^(kernels)/") or file:match("^(engine/[^/]+)/")
end

--- The project's files that a source includes, directly or by a macro that it defines as a file's name.
---@param source layering.Source
---@param is_source table<string, boolean>
---@return {path: string, line: integer}[]
local function includes(source, is_source)
  local found = {}
  for position, directive, name in source.text:gmatch('()#[ \t]*(%l+)[%w_ \t]*["<]([^">\n]+)[">]') do
    if directive == "include" or directive == "define" then
      for _, folder in ipairs({ path.dirname(source.path), ".", "engine", "engine/include" }) do
        local candidate = path.normpath(folder .. "/" .. name)
        if is_source[candidate] then
          found[#found + 1] = { path = candidate, line = sources.line_at(source, position) }
          break
        end
      end
    end
  end
  return found
end

---@param files layering.Source[]
---@param report layering.Report
local function check_includes(files, report)
  local is_source, uses = {}, {}
  for _, source in ipairs(files) do
    is_source[source.path] = true
  end
  for _, source in ipairs(files) do
    local layer = layer_of(source.path)
    if not HEIGHTS[layer] then
      report(source.path, 1, "order", "belongs to no layer of scripts/build/layering/c_rules.lua")
    end
    for _, included in ipairs(includes(source, is_source)) do
      local violation = modules.order_violation(HEIGHTS, layer, layer_of(included.path))
      local device = included.path:match("^engine/backend/([^/]+)/")
      if violation then
        report(source.path, included.line, "order", ("includes %s, but %s"):format(included.path, violation))
      elseif device and DEVICE_NEUTRAL[layer] then
        local message = "includes %s, but %s reaches %s only through the back end's table"
        report(source.path, included.line, "back-end", message:format(included.path, layer, device))
      end
      local from, to = path.splitext(source.path), path.splitext(included.path)
      uses[#uses + 1] = { from = from, to = to, file = source.path, line = included.line }
    end
  end
  modules.check_cycles(uses, report)
end

---@param files layering.Source[]
---@param report layering.Report
local function check_entry_points(files, report)
  local declarations, is_public, is_defined = {}, {}, {}
  for _, source in ipairs(files) do
    for position, name in (source.path == PUBLIC_HEADER and source.code or ""):gmatch("()%f[%w_](ddp_[%w_]+)%(") do
      is_public[name], declarations[#declarations + 1] = true, { name = name, line = sources.line_at(source, position) }
    end
  end
  for _, source in ipairs(files) do
    local layer = layer_of(source.path)
    for position, name, after in source.code:gmatch("()%f[%w_](ddp_[%w_]+)()") do
      if is_public[name] and source.path ~= PUBLIC_HEADER then
        local is_definition = source.code:find("^%b()%s*{", after) ~= nil
        is_defined[name] = is_defined[name] or is_definition
        if layer ~= "engine/api" and (is_definition or layer ~= "engine/cli") then
          local message = is_definition and "defines %s, which belongs in engine/api"
            or "uses %s, but nothing below engine/api calls an entry point"
          report(source.path, sources.line_at(source, position), "entry-point", message:format(name))
        end
      end
    end
  end
  for _, declared in ipairs(declarations) do
    if not is_defined[declared.name] then
      report(PUBLIC_HEADER, declared.line, "entry-point", declared.name .. " is not defined in engine/api")
    end
  end
end

---@param root string
---@param report layering.Report
function c_rules.check(root, report)
  local files = sources.read(root, { "engine", "kernels" }, "c")
  check_includes(files, report)
  check_entry_points(files, report)
  modules.check_folder_sizes(files, report)
end

return c_rules
