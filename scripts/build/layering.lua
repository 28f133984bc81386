-- Checks that folders use only those below them, and that no modules depend on each other in a cycle.
-- usage: luajit scripts/build/layering.lua [ROOT]
package.path = (arg[0]:match("^(.*)/") or ".") .. "/?.lua;" .. package.path
local c_rules = require("layering.c_rules")
local lua_rules = require("layering.lua_rules")

local root = arg[1] or "."
local problems = {}

---@type layering.Report
local function report(file, line, rule, message)
  problems[#problems + 1] = ("%s%s: %s [%s]"):format(file, line and ":" .. line or "", message, rule)
end

c_rules.check(root, report)
lua_rules.check(root, dofile(root .. "/scripts/build/lua_layers.lua"), report)
for _, problem in ipairs(problems) do
  print(problem)
end
os.exit(#problems == 0)
