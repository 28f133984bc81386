-- Follows the tutorial as a reader would. A Lua block is the file that its first line names. In a console block, `$`
-- starts a command and `>` a line typed into it; any other line must be printed, with `...` for any text.
local path = require("pl.path")
local process = require("spec.support.process")
local support = require("spec.support")
local utils = require("pl.utils")

local function commands_of(block)
  local commands = {}
  for line in block:gmatch("[^\n]+") do
    local last, typed = commands[#commands], line:match("^>>? (.*)")
    if line:match("^%$ ") then
      table.insert(commands, { text = line:sub(3), typed = {}, printed = {} })
    else
      table.insert(typed and last.typed or last.printed, typed or line)
    end
  end
  return commands
end

local function pattern_of(line)
  return (utils.escape(line):gsub(" ?%%%.%%%.%%%. ?", "[^\n]*"))
end

local function run(command, folder)
  -- A pipe is no terminal, so the prompt must be asked for.
  local text = command.text == "ddp-lua" and "ddp-lua -i" or command.text
  local result = process.run_command({ "sh", "-c", ("cd %s && %s"):format(utils.quote_arg(folder), text) }, {
    stdin = table.concat(command.typed, "\n") .. "\n",
    env = {
      PATH = path.dirname(path.abspath(support.executable)) .. ":" .. os.getenv("PATH"),
      CUDA_VISIBLE_DEVICES = "",
      DDP_CUDA_MODULE = false,
      OMPI_ALLOW_RUN_AS_ROOT = "1",
      OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = "1",
      OMPI_MCA_rmaps_base_oversubscribe = "1",
    },
  })
  local output, position = process.assert_succeeded(result), 1
  for _, line in ipairs(command.printed) do
    local _, last = output:find(pattern_of(line), position)
    local complaint = ("%s did not print:\n%s\nbut:\n%s%s"):format(text, line, output, result.stderr)
    assert(last or result.stderr:find(pattern_of(line)), complaint)
    position = last and last + 1 or position
  end
end

describe("docs/tutorial.md", function()
  it("prints what it shows, from the prompt to mpirun", function()
    local count = 0
    process.with_folder({}, function(folder)
      for kind, block in assert(utils.readfile("docs/tutorial.md")):gmatch("\n```(%a+)\n(.-\n)```") do
        if kind == "lua" then
          assert(utils.writefile(path.join(folder, block:match("^%-%- (%S+)")), block))
        else
          for _, command in ipairs(commands_of(block)) do
            run(command, folder)
            count = count + 1
          end
        end
      end
    end)
    assert.is_true(count > 0)
  end)
end)
