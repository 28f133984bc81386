local process = require("spec.support.process")
local tablex = require("pl.tablex")

local SOUND_TREE = {
  ["engine/include/ddp.h"] = "// ddp_gone() is a comment.\nint ddp_count(void);\n",
  ["engine/api/count.c"] = '#include "core/count.h"\n#include "ddp.h"\nint ddp_count(void) { return count(); }\n',
  ["engine/cli/main.c"] = '#include "ddp.h"\nint main(void) { return ddp_count(); }\n',
  ["engine/ops/add.h"] = '#include "backend/table.h"\n',
  ["engine/backend/table.h"] = '#include "core/count.h"\n',
  ["engine/backend/cpu/add.h"] = '#include "kernels/add.h"\n',
  ["engine/core/count.h"] = '/* #include "ops/add.h" */\n#include <stdio.h>\n',
  ["engine/core/count.c"] = '#include "core/count.h"\nchar quote = \'"\', *text = "\\" ddp_count()";\n',
  ["kernels/add.h"] = "",
  ["lua/ddp/internal/checks.lua"] = '-- require("ddp.nn")\nreturn [[require("ddp.nn")]], require("ffi")\n',
  ["lua/ddp/nn/init.lua"] = 'return require("ddp.nn.module")\n',
  ["lua/ddp/nn/module.lua"] = 'return require("ddp.internal.checks")\n',
  ["lua/ddp/optim/init.lua"] = "",
  ["scripts/build/lua_layers.lua"] = 'return { order = { "internal", { "nn", "optim" } }, exceptions = {} }',
}

local function check(planted)
  return process.with_folder(tablex.union(SOUND_TREE, planted), function(root)
    return process.run_command({ "luajit", "scripts/build/layering.lua", root })
  end)
end

local function assert_reports(planted, ...)
  local result = check(planted)
  assert.equal(table.concat({ ... }, "\n") .. "\n", result.stdout .. result.stderr)
  assert.equal(1, result.code)
end

describe("the layering check", function()
  it("passes a sound tree, whatever its comments and strings hold", function()
    assert.equal("", process.assert_succeeded(check({})))
  end)

  it("finds an include that points up, however it is spelt", function()
    for _, line in ipairs({ '#include "ops/add.h"', '# include "../ops/add.h"', '#define LOOPS "engine/ops/add.h"' }) do
      assert_reports(
        { ["engine/core/up.c"] = "\n" .. line },
        "engine/core/up.c:2: includes engine/ops/add.h, but engine/core is below engine/ops [order]"
      )
    end
    assert_reports(
      { ["kernels/up.c"] = "#include <ddp.h>" },
      "kernels/up.c:1: includes engine/include/ddp.h, but kernels is below engine/include [order]"
    )
  end)

  it("finds an operator that includes a back end", function()
    assert_reports(
      { ["engine/ops/add.c"] = '#include "backend/cpu/add.h"' },
      "engine/ops/add.c:1: includes engine/backend/cpu/add.h, but engine/ops reaches cpu only through the back end's "
        .. "table [back-end]"
    )
  end)

  it("finds a cycle that runs through source files", function()
    assert_reports(
      {
        ["engine/ops/add.c"] = '#include "ops/sub.h"',
        ["engine/ops/sub.h"] = "",
        ["engine/ops/sub.c"] = '#include "ops/sub.h"\n#include "ops/add.h"',
      },
      "engine/ops/add.c:1: engine/ops/add -> engine/ops/sub (engine/ops/add.c:1) -> engine/ops/add "
        .. "(engine/ops/sub.c:2) [cycle]"
    )
  end)

  it("finds an entry point that is called or defined below engine/api, or not defined", function()
    assert_reports(
      {
        ["engine/include/ddp.h"] = "int ddp_count(void);\nint ddp_low(int a, int b);\nint ddp_none(void);",
        ["engine/core/low.c"] = "int ddp_low(int a,\n  int b) { return ddp_count(); }",
      },
      "engine/core/low.c:1: defines ddp_low, which belongs in engine/api [entry-point]",
      "engine/core/low.c:2: uses ddp_count, but nothing below engine/api calls an entry point [entry-point]",
      "engine/include/ddp.h:3: ddp_none is not defined in engine/api [entry-point]"
    )
  end)

  it("finds a require that points up or at a peer, also inside a function", function()
    assert_reports(
      {
        ["lua/ddp/internal/up.lua"] = 'return function(name)\n  return require("ddp.nn." .. name)\nend',
        ["lua/ddp/optim/init.lua"] = 'pcall(require, "ddp.nn.module")',
      },
      "lua/ddp/internal/up.lua:2: requires ddp.nn., but internal is below nn [order]",
      "lua/ddp/optim/init.lua:1: requires ddp.nn.module, but optim and nn may not use each other [order]"
    )
  end)

  it("finds a cycle of requires", function()
    assert_reports(
      { ["lua/ddp/nn/module.lua"] = "\nrequire 'ddp.nn'" },
      "lua/ddp/nn/init.lua:1: ddp.nn -> ddp.nn.module (lua/ddp/nn/init.lua:1) -> ddp.nn "
        .. "(lua/ddp/nn/module.lua:2) [cycle]"
    )
  end)

  it("allows an exception for as long as it is needed", function()
    local layers = SOUND_TREE["scripts/build/lua_layers.lua"]:gsub("{}", '{ ["ddp.optim"] = { "ddp.nn" } }')
    process.assert_succeeded(check({
      ["scripts/build/lua_layers.lua"] = layers,
      ["lua/ddp/optim/init.lua"] = 'require("ddp.nn")',
    }))
    assert_reports(
      { ["scripts/build/lua_layers.lua"] = layers },
      "scripts/build/lua_layers.lua: ddp.optim -> ddp.nn is no longer needed [exception]"
    )
  end)

  it("finds a file outside every layer, and a crowded folder", function()
    local planted = { ["engine/misc/x.c"] = "", ["lua/ddp/stray.lua"] = "" }
    for index = 1, 40 do
      planted["kernels/cpu/" .. index .. ".c"], planted["kernels/cpu/" .. index .. ".h"] = "", ""
      planted["lua/ddp/nn/layers/" .. index .. ".lua"] = ""
    end
    assert_reports(
      planted,
      "engine/misc/x.c:1: belongs to no layer of scripts/build/layering/c_rules.lua [order]",
      "kernels/cpu: holds 40 modules, and the limit is 32 [folder-size]",
      "lua/ddp/stray.lua:1: belongs to no layer of scripts/build/lua_layers.lua [order]"
    )
  end)
end)
