--- Builds a CUDA module around the one under test, from the back end's headers, so that it knows every entry.
---
--- It appends "has ENTRY" to the file that WRAPPER_LOG names for each entry that the real module fills, and "ran ENTRY"
--- at its first call; each formula of `map` counts as an entry too. WRAPPER_PLANTS lists the faults that are active.
local dir = require("pl.dir")
local path = require("pl.path")
local process = require("spec.support.process")
local support = require("spec.support")
local utils = require("pl.utils")

local wrapped_module = {}

local PRELUDE = [[
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void note(const char *what, const char *entry) {
  FILE *log = fopen(getenv("WRAPPER_LOG"), "a");
  fprintf(log, "%s %s\n", what, entry);
  fclose(log);
}

#define FORMULA_NAME(name, inputs, domain, expression) "formula " #name,
static const char *const FORMULA_NAMES[] = {FORMULAS(FORMULA_NAME)};

static void note_formula(Formula formula) {
  static bool has_run[FORMULA_COUNT];
  if (!has_run[formula]) {
    has_run[formula] = true;
    note("ran", FORMULA_NAMES[formula]);
  }
}

static bool is_planted(const char *name) { return strstr(getenv("WRAPPER_PLANTS"), name) != NULL; }

static const ModuleHost *real_host;
static const Backend *real_Backend;

// Multiplies a whole array by a factor, or only its last element.
static void spoil(const Array *array, double factor, bool only_last) {
  Array part = *array;
  for (int d = 0; only_last && d < part.ndim; d++) {
    part.data = (char *)part.data + (part.shape[d] - 1) * part.stride[d] * dtype_size(part.dtype);
    part.shape[d] = 1;
  }
  real_Backend->map(&(Map){FORMULA_mul, DTYPE_FLOAT64, &part, 2, {{.array = part}, {.number = factor}}});
}
]]

local ENTRY_POINT = [[
const Module *ddp_cuda_module(uint64_t version, const ModuleHost *host) {
  static Module module;
  real_host = host;
  for (int formula = 0; formula < FORMULA_COUNT; formula++) {
    note("has", FORMULA_NAMES[formula]);
  }
  module = *((ModuleEntry *)dlsym(dlopen("%s", RTLD_NOW), MODULE_ENTRY_NAME))(version, host);
  module.backend = wrap_Backend(module.backend);
  return &module;
}
]]

--- The headers' #include lines, and the text between the braces of each struct that they define.
local function read_headers()
  local includes, structs = {}, {}
  for _, file in ipairs(dir.getfiles("engine/backend", "*.h")) do
    includes[#includes + 1] = ('#include "%s"\n'):format(file)
    local text = utils.readfile(file):gsub("//[^\n]*", "")
    for name, body in text:gmatch("typedef struct ([%w_]+) (%b{})") do
      structs[name] = body:sub(2, -2)
    end
  end
  return table.concat(includes), structs
end

local function function_wrapper(struct, name, result, parameters, plants)
  local entry, arguments, before, after = struct .. "." .. name, {}, "", ""
  before = entry == "Backend.map" and "note_formula(map->formula);" or before
  for parameter in (parameters == "void" and "" or parameters):gmatch("[^,]+") do
    arguments[#arguments + 1] = parameter:gsub("%b[]", ""):match("([%w_]+)%s*$")
  end
  for plant_name, plant in pairs(plants) do
    if plant.entry == entry then
      local guard = ('if (is_planted("%s") && (%s))'):format(plant_name, plant.when or "true")
      before = before .. ("%s { %s }"):format(guard, plant.before or "")
      after = after .. ("%s { %s }"):format(guard, plant.after or "")
    end
  end
  return ([[
    static %s wrap_%s_%s(%s) {
      static _Atomic bool has_run;
      if (!has_run) { has_run = true; note("ran", "%s"); }
      %s
      %s real_%s->%s(%s);
      %s
    }
  ]]):format(
    result,
    struct,
    name,
    parameters,
    entry,
    before,
    result == "void" and "" or "return",
    struct,
    name,
    table.concat(arguments, ", "),
    after
  )
end

--- Appends `wrap_STRUCT`, which gives a copy of a table with each entry wrapped, and what that needs.
local function add_table_wrapper(source, struct, structs, plants)
  local steps = {}
  source[#source + 1] = ("static const %s *real_%s;"):format(struct, struct)
  for member in structs[struct]:gmatch("%s*([^;]+);") do
    local result, name, parameters = member:match("^(.-)%s*%(%*([%w_]+)%)%s*%((.*)%)$")
    local inner, field = member:match("([%w_]+)%s*%*%s*([%w_]+)$")
    if name then
      source[#source + 1] = function_wrapper(struct, name, result, parameters, plants)
      steps[#steps + 1] = ('if (real->%s) { copy.%s = wrap_%s_%s; note("has", "%s.%s"); }'):format(
        name,
        name,
        struct,
        name,
        struct,
        name
      )
    elseif structs[inner] then
      add_table_wrapper(source, inner, structs, plants)
      steps[#steps + 1] = ("copy.%s = real->%s ? wrap_%s(real->%s) : NULL;"):format(field, field, inner, field)
    else
      assert(not member:find("[*(]"), "this member of the back end's table is not understood: " .. member)
    end
  end
  source[#source + 1] = ([[
    static const T *wrap_T(const T *real) {
      static T copy;
      real_T = real;
      copy = *real;
      %s
      return &copy;
    }
  ]]):gsub("T", struct):format(table.concat(steps, "\n"))
end

--- Returns the module's file. A plant is C that runs `before` or `after` an `entry`, `when` a condition holds.
---@param folder string
---@param plants table<string, { entry: string, when: string?, before: string?, after: string? }>
---@return string
function wrapped_module.build(folder, plants)
  local real = os.getenv("DDP_CUDA_MODULE") or path.join(path.dirname(support.executable), "libddp-cuda.so")
  local includes, structs = read_headers()
  local source = { includes, PRELUDE }
  add_table_wrapper(source, "Backend", structs, plants)
  source[#source + 1] = ENTRY_POINT:format(path.abspath(real))
  local file, module = folder .. "/wrapper.c", folder .. "/wrapper.so"
  assert(utils.writefile(file, table.concat(source, "\n")))
  local command = { "cc", "-shared", "-fPIC", "-I.", "-Iengine", "-Iengine/include", "-o", module, file, "-ldl", "-lm" }
  process.assert_succeeded(process.run_command(command))
  return module
end

return wrapped_module
