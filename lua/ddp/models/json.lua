--- JSON, through the Jansson that the engine links.
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")

ffi.cdef([[
  typedef struct { int type; } jansson_value;
  typedef struct { int line, column, position; char source[80], text[160]; } jansson_error;
  jansson_value *jansson_parse(const char *, size_t, size_t flags, jansson_error *) __asm__("json_loadb");
  void jansson_delete(jansson_value *) __asm__("json_delete");
  void *jansson_first(jansson_value *) __asm__("json_object_iter");
  void *jansson_next(jansson_value *, void *entry) __asm__("json_object_iter_next");
  const char *jansson_key(void *entry) __asm__("json_object_iter_key");
  jansson_value *jansson_entry(void *entry) __asm__("json_object_iter_value");
  size_t jansson_count(const jansson_value *) __asm__("json_array_size");
  jansson_value *jansson_item(const jansson_value *, size_t index) __asm__("json_array_get");
  const char *jansson_text(const jansson_value *) __asm__("json_string_value");
  size_t jansson_bytes(const jansson_value *) __asm__("json_string_length");
  double jansson_number(const jansson_value *) __asm__("json_number_value");
]])

---@type table<string, any>
local C = ffi.C

local OBJECT, ARRAY, STRING, TRUE, FALSE, NULL = 0, 1, 2, 5, 6, 7
local INTEGERS_AS_REALS, ALLOW_ZERO_BYTES = 0x8, 0x10

local json = {}

---@param node any
---@return any
local function to_lua(node)
  local kind, result = node.type, {}
  if kind == OBJECT then
    local entry = C.jansson_first(node)
    while entry ~= nil do
      result[ffi.string(C.jansson_key(entry))] = to_lua(C.jansson_entry(entry))
      entry = C.jansson_next(node, entry)
    end
    return result
  elseif kind == ARRAY then
    for position = 1, tonumber(C.jansson_count(node)) do
      result[position] = to_lua(C.jansson_item(node, position - 1))
    end
    return result
  elseif kind == STRING then
    return ffi.string(C.jansson_text(node), C.jansson_bytes(node))
  elseif kind == TRUE or kind == FALSE then
    return kind == TRUE
  end
  return kind ~= NULL and C.jansson_number(node) or nil
end

--- The object or array that a file holds. null is nil.
---@param subject string
---@param path string
---@return table
function json.read(subject, path)
  local text, problem = disk.read(subject, path), ffi.new("jansson_error") --[[@as table]]
  local root = C.jansson_parse(text, #text, INTEGERS_AS_REALS + ALLOW_ZERO_BYTES, problem)
  if root == nil then
    errors.raise("%s: %s is not JSON: %s, on line %d", subject, path, ffi.string(problem.text), problem.line)
  end
  local value = to_lua(root)
  C.jansson_delete(root)
  return value
end

return json
