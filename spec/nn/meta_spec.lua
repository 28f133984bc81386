local catalogue = require("spec.ops.table.catalogue")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local nn = ddp.nn
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function tied_model(options)
  local model = nn.Sequential(nn.Linear(2, 2, options), nn.BatchNorm1d(2, options), nn.Linear(2, 2, options))
  model[3].weight = model[1].weight
  return model
end

describe("the device meta", function()
  it("holds and runs a model that no memory could", function()
    local before = ddp.memory_stats().allocated_bytes
    local layer = nn.TransformerEncoderLayer(2 ^ 20, 8, { device = "meta" })
    local output = layer(ddp.empty(7, 3, 2 ^ 20, { device = "meta" }))
    output:sum():backward()
    assert.is_true(ddp.memory_stats().allocated_bytes < before + 2 ^ 20)
    assert.equal("{7, 3, 1048576} meta", output.shape .. " " .. layer.linear1.weight.grad.device)
    assert.matches("on meta", tostring(output))
  end)

  it("gives a model memory, and keeps its ties and its optimiser", function()
    local state = tied_model():double():state_dict()
    local assigned, emptied = tied_model({ device = "meta" }), tied_model():to("meta")
    local optimizer = ddp.optim.SGD(assigned:parameters(), { lr = 1 })
    assigned:load_state_dict(state, { assign = true })
    emptied:to_empty({ device = tensors.device }):load_state_dict(state)
    assert_close({ assigned:state_dict(), emptied:state_dict() }, { state, state }, 0)
    assert.is_true(assigned[1].weight == assigned[3].weight and emptied[1].weight == emptied[3].weight)
    assert.same({ "float64", "float32" }, { assigned[1].weight.dtype, emptied[1].weight.dtype })
    assigned[3].bias:sum():backward()
    optimizer:step()
    assert_close(state["2.bias"], emptied[3].bias - 1)
  end)

  it("raises wherever values would be lost or made up", function()
    local model, real = tied_model({ device = "meta" }), tied_model()
    process.with_folder({}, function(folder)
      ddp.checkpoint.save(folder .. "/run", { model = real })
      for _, call in ipairs({
        { model[1].bias.tolist, model[1].bias },
        { model.to, model, "cpu" },
        { model.load_state_dict, model, real:state_dict() },
        { real.load_state_dict, real, model:state_dict() },
        { nn.DDP, model },
        { model, ddp.ones(3, 2) },
        { ddp.save, folder .. "/weights", model:state_dict() },
        { ddp.checkpoint.save, folder .. "/other", { model = model } },
        { ddp.checkpoint.load, folder .. "/run", { model = model } },
      }) do
        assert_raises(function()
          call[1](unpack(call, 2))
        end, "on meta")
      end
    end)
  end)

  it("gives every operator's shapes and dtypes, unless that needs a value", function()
    local function outcome(name, case, device)
      local given = inputs.realise(case, 3, function(kind, shape, elements)
        local tensor = inputs.tensor(kind, shape, elements, "float32", device)
        return kind == "real" and name:sub(-1) ~= "_" and tensor:requires_grad_() or tensor
      end)
      local forms = {}
      for position, result in ipairs({ catalogue.find(name)(unpack(given, 1, table.maxn(given))) }) do
        forms[position] = ddp.is_tensor(result) and result.dtype .. result.shape or type(result)
        if ddp.is_tensor(result) and result.requires_grad then
          result:sum():backward({ retain_graph = true })
        end
      end
      return table.concat(forms, " ")
    end
    local agreed = 0
    for _, name in ipairs(catalogue.names) do
      for _, case in ipairs(catalogue.cases[name]) do
        local has_run, expected = pcall(outcome, name, case, "cpu")
        if has_run and type(case) == "table" then
          local succeeded, found = pcall(outcome, name, case, "meta")
          assert(succeeded and found == expected or found:find("meta"), name .. ": " .. found .. ", not " .. expected)
          agreed = agreed + (succeeded and 1 or 0)
        end
      end
    end
    assert.is_true(agreed > 300, agreed)
  end)
end)
