local arguments = require("ddp.internal.arguments")
local catalog = require("ddp.tools.repl.help.catalog")
local class = require("ddp.nn.class")
local ddp = require("ddp")
local entries = require("ddp.tools.repl.help.entries")
local help = require("ddp.tools.repl.help")

--- Calls `visit` with the name and entry of everything that a user can call, and the function if it needs no object.
local function each_callable(visit)
  for _, name in ipairs(catalog.names) do
    local value = catalog.values[name]
    local entry = entries.of(value)
    if entry then
      visit(name, entry, value)
    end
    for _, key in ipairs(class.is_class(value) and require("ddp.tools.repl.introspection").names(value) or {}) do
      local method = key ~= "init" and entries.of_method(value, key)
      if method then
        visit(name .. ":" .. key, method)
      end
    end
  end
  for name, comment in pairs(entries.public_classes()) do
    for key, method in pairs(entries.methods_of(comment)) do
      if key ~= "init" then
        visit(name .. ":" .. key, method)
      end
    end
  end
end

--- The keywords that a function asks for, seen by stopping it where it parses them.
local function keywords_of(fn, first)
  local parse, asked = arguments.parse, nil
  arguments.parse = function(_, names)
    asked = asked or names
    error("stopped")
  end
  pcall(fn, first, {}, {})
  arguments.parse = parse
  return asked
end

describe("the public names", function()
  it("are all found", function()
    for name in ("ddp.cat x:view F.pad nn.GRU nn.init.eye_ optim.SGD dist.var ddp.testing.gradcheck"):gmatch("%S+") do
      assert.is_not_nil(catalog.values[name], name)
    end
    assert.is_true(#catalog.names > 500)
  end)

  it("have a page each", function()
    for _, name in ipairs(catalog.names) do
      assert.falsy(help.text(name):find("^Nothing is named"), name)
    end
  end)

  it("have a text, and a signature that is more than `...`", function()
    local takes_anything = { ["nn.Identity"] = true, ["nn.Identity:forward"] = true, ["dist.print"] = true }
    takes_anything["ddp.Progress:print"] = true
    local faults = {}
    each_callable(function(name, entry)
      local first = entry.parameters[1]
      faults[#faults + 1] = entry.text == "" and name .. " needs a --- comment" or nil
      if first and first.name == "..." and (first.type or "any") == "any" and not takes_anything[name] then
        faults[#faults + 1] = name .. " needs a signature at the start of its comment: name(a, b = 1, c?): text"
      end
    end)
    assert.same({}, faults)
  end)

  it("show the keywords that they really take, in their order", function()
    local faults, compared = {}, 0
    each_callable(function(name, entry, fn)
      local shown = {}
      for position, parameter in ipairs(entry.parameters) do
        shown[position] = parameter.name
      end
      local may_parse = fn and not entry.operator and entry.takes_keywords and name ~= "ddp.help"
      local asked = may_parse and keywords_of(fn, name == "nn.DDP" and ddp.nn.ReLU() or ddp.ones(1))
      -- The first arguments may be for positions only.
      if asked and table.concat(shown, " ", math.max(#shown - #asked + 1, 1)) ~= table.concat(asked, " ") then
        faults[#faults + 1] = ("%s takes %s"):format(entries.call(name, entry), table.concat(asked, ", "))
      end
      compared = compared + (asked and 1 or 0)
    end)
    assert.same({}, faults)
    assert.is_true(compared > 80)
  end)
end)
