local install = require("spec.support.install")
local path = require("pl.path")
local utils = require("pl.utils")

local FILES = {
  ["sum.lua"] = [[
    local ddp = require("ddp")
    ddp.dist.print(ddp.dist.sum(ddp.dist.rank() + 1))
  ]],
  ["square.c"] = [[
    #include <ddp.h>
    #include <stdio.h>
    #include <string.h>

    int main(void) {
      ddp_operator_info info;
      int mul = -1;
      do {
        ddp_operator_describe(++mul, &info);
      } while (strcmp(info.name, "mul") != 0);

      double numbers[] = {2, -3};
      ddp_value x = {.kind = DDP_TENSOR}, results[DDP_MAX_RESULTS];
      if (ddp_tensor_from_numbers(numbers, (int64_t[]){2}, 1, "float32", "cpu", &x.tensor) ||
          ddp_call(mul, (ddp_value[]){x, x}, 2, results) || ddp_tensor_to_numbers(results[0].tensor, numbers)) {
        return 1;
      }
      printf("%g %g\n", numbers[0], numbers[1]);
      if (ddp_tensor_from_numbers(numbers, (int64_t[]){2}, 1, "float33", "cpu", &x.tensor) == DDP_ERROR) {
        puts(ddp_last_error());
      }
    }
  ]],
  ["driver.c"] = "int stand_in;",
  ["gpu.lua"] = [[print(pcall(require("ddp").cuda.synchronize, "cuda"))]],
}

--- The set of options that the lines of a text start with, such as "-h, --help".
local function options_of(text, line_pattern)
  local options = {}
  for line in text:gmatch(line_pattern) do
    for option in (" " .. line):gmatch('[ "](%-%-?%a[%w-]*)') do
      options[option] = true
    end
  end
  return options
end

describe("an installation that was moved", function()
  local folder, prefix, libraries, env

  local function output(command)
    return install.output(folder, command, env)
  end

  lazy_setup(function()
    folder = install.make_moved(FILES)
    prefix = folder .. "/moved prefix"
    libraries = path.dirname(install.find(prefix, "libddp.so.*"))
    env = { PREFIX = prefix, LIBRARIES = libraries, PKG_CONFIG_PATH = libraries .. "/pkgconfig" }
  end)

  lazy_teardown(function()
    install.remove(folder)
  end)

  it("runs a job through a link to ddp-lua", function()
    assert.equal("3\n", output([[ln -s "$PREFIX/bin/ddp-lua" link; ./link --device cpu -n 2 sum.lua]]))
  end)

  it("looks for no library in the current folder, and neither does the build", function()
    local files = [[find "$PREFIX" "$BUILD" -maxdepth 4 -name ddp-lua -type f -o -name '*ddp*.so']]
    local headers =
      install.output(folder, files .. [[ | xargs -d '\n' objdump -p]], { PREFIX = prefix, BUILD = install.build })
    assert.matches("PATH%s+%$ORIGIN", headers)
    for list in headers:gmatch("PATH +([^\n]*)") do
      for entry in (list .. ":"):gmatch("(.-):") do
        assert.matches("^[/$]", entry)
      end
    end
  end)

  it("looks for no library in the build folder", function()
    local headers = output([[find "$PREFIX" -name ddp-lua -type f -o -name '*.so' | xargs -d '\n' objdump -p]])
    assert.matches("SONAME%s+libddp%.so%.%d", headers)
    assert.matches("PATH%s+%$ORIGIN", headers)
    assert.is_nil(headers:find(install.build, 1, true))
  end)

  it("serves a C program through pkg-config", function()
    local printed = output([[
      eval "${CC:-cc} -std=c11 -Wall -Werror square.c -o square $(pkg-config --cflags --libs ddp)"
      LD_LIBRARY_PATH=$LIBRARIES:$LD_LIBRARY_PATH ./square]])
    assert.matches("^4 9\n.*float33", printed)
    assert.equal(require("ddp").version .. "\n", output("pkg-config --modversion ddp"))
  end)

  it("has a man page with the options of --help", function()
    local page = utils.readfile(install.find(prefix, "ddp-lua.1")):match("\n%.SH OPTIONS(.-)\n%.SH"):gsub("\\%-", "-")
    local in_help = options_of(output([["$PREFIX/bin/ddp-lua" --help]]), "\n  (%-.-)  ")
    assert.is_true(in_help["--threads"] and in_help["-h"])
    assert.same(in_help, options_of(page, "\n%.TP\n([^\n]*)"))
  end)

  it("has the examples, and pages whose links lead somewhere", function()
    assert.matches("--epochs", output([["$PREFIX/bin/ddp-lua" "$PREFIX/share/ddp-lua/train.lua" --help]]), 1, true)
    output([["$PREFIX/bin/ddp-lua" --device cpu "$PREFIX/share/ddp-lua/examples/first_batch.lua"]])
    local readme, count = install.find(prefix, "README.md"), 0
    for link in utils.readfile(readme):gmatch("%]%(([%w_./-]+)[#)]") do
      assert.truthy(path.exists(path.join(path.dirname(readme), link)), link)
      count = count + 1
    end
    assert.is_true(count > 10)
  end)

  it("has definitions for editors", function()
    local definitions = assert(utils.readfile(prefix .. "/share/ddp-lua/definitions/ddp.lua"))
    assert.matches("^%-%-%-@meta ddp\n.*cross_entropy", definitions)
    assert(loadstring(definitions))
  end)

  it("finds the CUDA module among its libraries, from ddp-lua and from luajit", function()
    local module = libraries .. "/libddp-cuda.so"
    assert.equal(path.isfile(install.build .. "/libddp-cuda.so"), path.isfile(module))
    -- An empty library stands for the driver and for the module, which is then refused by name.
    output([[${CC:-cc} -shared driver.c -o libcuda.so.1; cp libcuda.so.1 "$LIBRARIES/libddp-cuda.so"]])
    for _, program in ipairs({ [["$PREFIX/bin/ddp-lua"]], [[LUA_CPATH="$LIBRARIES/lua/5.1/?.so" luajit]] }) do
      local command = "DDP_CUDA_MODULE= LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH " .. program .. " gpu.lua"
      local message = output(command)
      local found = message:match("because (.*) is not the CUDA module")
      assert.equal(output("realpath '" .. module .. "'"), output("realpath '" .. assert(found, message) .. "'"))
    end
  end)
end)
