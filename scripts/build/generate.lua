-- Writes the build's generated sources.
-- usage: luajit generate.lua operators OUTPUT C_FILE...
--        luajit generate.lua library OUTPUT HEADER LUA_FOLDER LUA_FILE...
--        luajit generate.lua comments OUTPUT LUA_FOLDER LUA_FILE...

---@param path string
---@return string
local function read(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

--- Leaves an unchanged file alone, so that nothing is rebuilt for it.
---@param path string
---@param text string
local function write(path, text)
  local readable, old = pcall(read, path)
  if not readable or old ~= text then
    local file = assert(io.open(path, "wb"))
    assert(file:write(text))
    assert(file:close())
  end
end

local generators = {}

--- The list of all operators: each line that starts with OPERATOR(, SOME_OPERATOR( or COMMAND( declares one.
---@param ... string
---@return string
function generators.operators(...)
  local rows = {}
  for _, path in ipairs({ ... }) do
    for macro, name in read(path):gmatch("\n([%u_]+)%(%s*([%w_]+)") do
      rows[#rows + 1] = (macro:find("OPERATOR$") or macro == "COMMAND") and ("  X(%s)"):format(name) or nil
    end
  end
  table.sort(rows)
  return "// Generated from the OPERATOR declarations.\n#define OPERATOR_LIST(X) \\\n"
    .. table.concat(rows, " \\\n")
    .. "\n"
end

--- The module that help reads, since bytecode has no comments: each file, emptied but for its `---` comments, the line
--- below each, and the first lines of its functions.
---@param folder string
---@param ... string
---@return string
function generators.comments(folder, ...)
  local rows = {}
  for _, path in ipairs({ ... }) do
    local follows_comment = false
    local kept = read(path):gsub("([^\n]*)\n", function(line)
      local is_comment = line:find("^%s*%-%-%-") ~= nil
      local is_kept = is_comment or follows_comment or line:find("^function ")
      follows_comment = is_comment
      return is_kept and line .. "\n" or "\n"
    end)
    rows[#rows + 1] = ("[%q] = %q,\n"):format(path:sub(#folder + #"/ddp/" + 1), kept)
  end
  return "-- Generated from the library's comments.\nreturn {\n" .. table.concat(rows) .. "}\n"
end

--- The Lua library as C arrays of bytecode, with the module of FFI declarations made from the header.
---@param header string
---@param folder string
---@param ... string
---@return string
function generators.library(header, folder, ...)
  local arrays, rows = {}, {}
  local function add(path, source)
    local name = path:gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
    local bytes = string.dump(assert(loadstring(source, "@" .. path))):gsub(".", function(byte)
      return ("\\%o"):format(byte:byte())
    end)
    arrays[#arrays + 1] = ('static const char module_%d[] = "%s";\n'):format(#arrays + 1, bytes)
    rows[#rows + 1] = ('  {"%s", module_%d, sizeof module_%d - 1},\n'):format(name, #arrays, #arrays)
  end
  local declarations = read(header):gsub("//[^\n]*", ""):gsub("\n#[^\n]*", "\n")
  -- The FFI would box each enum that a function returns.
  declarations = declarations:gsub("typedef enum [%w_]+ (%b{}) ([%w_]+);", "enum %1; typedef int32_t %2;")
  add("ddp/internal/declarations.lua", ("return %q"):format(declarations))
  add("ddp/tools/repl/help/library_comments.lua", generators.comments(folder, ...))
  for _, path in ipairs({ ... }) do
    add(path:sub(#folder + 2), read(path))
  end
  return '// Generated from the Lua library.\n#include "cli/embedded.h"\n'
    .. table.concat(arrays)
    .. "const EmbeddedModule embedded_modules[] = {\n"
    .. table.concat(rows)
    .. "  {NULL, NULL, 0},\n};\n"
end

write(arg[2], generators[arg[1]](unpack(arg, 3)))
