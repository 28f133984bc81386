--- For use on ranks: a list of programs, each of which must return what it returns in one process.
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local dist = ddp.dist

local one_process = {}
local programs = {}

--- `options` may hold how many `gathers` it needs, and a `tolerance` other than 1e-10.
function one_process.add(name, fn, options)
  programs[#programs + 1] = { name = name, fn = fn, options = options or {} }
end

local function run(fn)
  ddp.manual_seed(5)
  return { fn() }
end

--- Runs each alone and then on all ranks, and raises with every difference.
function one_process.compare()
  local problems = {}
  for _, program in ipairs(programs) do
    local expected, before = dist.solo(run, program.fn), dist.stats().gathers
    local succeeded, problem = pcall(function()
      local actual = run(program.fn)
      local gathers = dist.stats().gathers - before
      assert(#actual == #expected and #actual > 0)
      for position, value in ipairs(expected) do
        tensors.assert_close(actual[position], value, program.options.tolerance or 1e-10)
      end
      assert(gathers == (program.options.gathers or 0), ("it gathered %d times"):format(gathers))
    end)
    problems[#problems + 1] = not succeeded and program.name .. ": " .. tostring(problem) or nil
  end
  assert(#problems == 0, table.concat(problems, "\n"))
end

return one_process
