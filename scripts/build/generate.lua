-- Writes the build's generated sources.
-- usage: luajit generate.lua operators OUTPUT C_FILE...
--        luajit generate.lua library OUTPUT HEADER LUA_FOLDER LUA_FILE...
--        luajit generate.lua comments OUTPUT LUA_FOLDER LUA_FILE...
--        luajit generate.lua headers OUTPUT [NAME=]FILE...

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

--- The files that NVRTC may include, each under its path or the name before it.
---@param ... string
---@return string
function generators.headers(...)
  local names, texts = {}, {}
  for position, header in ipairs({ ... }) do
    names[position] = ('"%s",\n'):format(header:match("^[^=]*"))
    texts[position] = ('"%s",\n'):format(read(header:match("[^=]*$")):gsub("[^%w ]", function(byte)
      return ("\\%03o"):format(byte:byte())
    end))
  end
  return '// Generated from the kernels\' headers.\n#include "backend/cuda/fusion/source.h"\n'
    .. ("const int pass_header_count = %d;\n"):format(#names)
    .. ("const char *const pass_header_names[] = {\n%s};\n"):format(table.concat(names))
    .. ("const char *const pass_header_texts[] = {\n%s};\n"):format(table.concat(texts))
end

--- Lists how deeply each function is nested, in the order in which string.dump writes them.
---@param fn any a function or a prototype
---@param depth integer
---@param depths integer[]
---@return integer[] depths
local function list_depths(fn, depth, depths)
  local inspect = require("jit.util")
  for position = 1, inspect.funcinfo(fn).gcconsts do
    local constant = inspect.funck(fn, -position)
    if type(constant) == "proto" then
      list_depths(constant, depth + 1, depths)
    end
  end
  depths[#depths + 1] = depth
  return depths
end

--- A compiled trace keeps the closures that it calls, and so their tensors, unless three have been made of the same
--- function. Each function's flags count them, so those of inner functions start at three.
---@param chunk function
---@return string bytecode
local function dump_with_inner_closures_counted(chunk)
  local SIGNATURE_BYTES, THREE_CLOSURES = 4, 0x60
  local dump, pieces, at, copied = string.dump(chunk), {}, SIGNATURE_BYTES + 1, 0
  local function read_number()
    local number, scale = 0, 1
    repeat
      local byte = dump:byte(at)
      number, scale, at = number + byte % 128 * scale, scale * 128, at + 1
    until byte < 128
    return number
  end
  read_number() -- The chunk's flags.
  local name_bytes = read_number()
  at = at + name_bytes
  for _, depth in ipairs(list_depths(chunk, 0, {})) do
    local function_bytes = read_number()
    if depth > 1 then
      pieces[#pieces + 1] = dump:sub(copied + 1, at - 1) .. string.char(dump:byte(at) + THREE_CLOSURES)
      copied = at
    end
    at = at + function_bytes
  end
  assert(dump:sub(at) == "\0", "this LuaJIT writes bytecode in an unknown form")
  return table.concat(pieces) .. dump:sub(copied + 1)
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
    local bytes = dump_with_inner_closures_counted(assert(loadstring(source, "@" .. path))):gsub(".", function(byte)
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
