--- The layering of lua/ddp. A require counts wherever it stands, also inside a function.
local modules = require("layering.modules")
local sources = require("layering.sources")

local lua_rules = {}

local LAYERS_FILE = "scripts/build/lua_layers.lua"

---@param module string such as "ddp.nn.module"
---@return string # such as "nn"
local function layer_of(module)
  return module:match("^ddp%.([^.]+)") or "init"
end

---@param source layering.Source
---@return string
local function module_of(source)
  return (source.path:match("^lua/(.*)%.lua$"):gsub("/init$", ""):gsub("/", "."))
end

--- Of a name that is put together, as in require("ddp.nn." .. name), the start is enough to tell the layer.
---@param source layering.Source
---@return layering.Use[]
local function requires(source)
  local found = {}
  for position, after in source.code:gmatch("()%f[%w_]require()%f[^%w_]") do
    local name = source.text:match("^[%s(,]*[\"']([%w_.]+)", after)
    if name == "ddp" or name and name:find("^ddp%.[^.]") then
      local line = sources.line_at(source, position)
      found[#found + 1] = { from = module_of(source), to = name, file = source.path, line = line }
    end
  end
  return found
end

---@param root string
---@param layers {order: layering.Order, exceptions: table<string, string[]>}
---@param report layering.Report
function lua_rules.check(root, layers, report)
  local files = sources.read(root, { "lua/ddp" }, "lua")
  local heights, uses, is_exception_used = modules.heights(layers.order), {}, {}
  for from, targets in pairs(layers.exceptions) do
    for _, to in ipairs(targets) do
      is_exception_used[from .. " -> " .. to] = false
    end
  end
  for _, source in ipairs(files) do
    if not heights[layer_of(module_of(source))] then
      report(source.path, 1, "order", "belongs to no layer of " .. LAYERS_FILE)
    end
    for _, use in ipairs(requires(source)) do
      local violation = modules.order_violation(heights, layer_of(use.from), layer_of(use.to))
      if is_exception_used[use.from .. " -> " .. use.to] ~= nil then
        is_exception_used[use.from .. " -> " .. use.to] = true
      elseif violation then
        report(use.file, use.line, "order", ("requires %s, but %s"):format(use.to, violation))
      else
        uses[#uses + 1] = use
      end
    end
  end
  for exception, is_used in pairs(is_exception_used) do
    if not is_used then
      report(LAYERS_FILE, nil, "exception", exception .. " is no longer needed")
    end
  end
  modules.check_cycles(uses, report)
  modules.check_folder_sizes(files, report)
end

return lua_rules
