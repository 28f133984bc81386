-- usage: luajit tidy_commands.lua COMPILE_COMMANDS FOLDER
-- Copies the build's commands into FOLDER for clang-tidy. It cannot follow nvcc, so it gets the emulator's commands for
-- the CUDA module, without the options that only GCC has.
local json = require("dkjson")

local input = assert(io.open(arg[1]))
local kept = {}
for _, entry in ipairs(json.decode(input:read("*a"))) do
  if not entry.command:find("/ddp-cuda.dir/", 1, true) then
    entry.command =
      entry.command:gsub(" %-%-param=%S+", ""):gsub(" %-fsanitize%S+", ""):gsub(" %-fno%-threadsafe%S+", "")
    entry.command = entry.command:gsub(" %-fexpensive%S+", ""):gsub(" %-m%a+%-max=%d+", "")
    kept[#kept + 1] = entry
  end
end
input:close()

local output = assert(io.open(arg[2] .. "/compile_commands.json", "w"))
assert(output:write(json.encode(kept)))
assert(output:close())
