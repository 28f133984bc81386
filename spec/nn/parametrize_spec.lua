local ddp = require("ddp")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local nn, utils = ddp.nn, ddp.nn.utils
local parametrize, parametrizations = utils.parametrize, utils.parametrizations
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local Doubled = nn.Module:extend("Doubled")

function Doubled:forward(x)
  self.calls = (self.calls or 0) + 1
  return x * 2
end

function Doubled.right_inverse(_, x)
  return x / 2
end

local FORMS = {
  { utils.weight_norm, utils.remove_weight_norm },
  { utils.spectral_norm, utils.remove_spectral_norm },
  { parametrizations.weight_norm, parametrize.remove_parametrizations },
  { parametrizations.spectral_norm, parametrize.remove_parametrizations },
}

describe("a parametrisation", function()
  it("keeps the parameter and its value, takes assignments, and can be removed either way", function()
    for _, keeps_values in ipairs({ true, false }) do
      local layer = nn.Linear(1, 2)
      local weight, before = layer.weight, layer.weight:detach():clone()
      parametrize.register_parametrization(layer, "weight", Doubled())
      assert.is_true(layer.parametrizations.weight.original == weight and parametrize.is_parametrized(layer))
      assert.is_false(parametrize.is_parametrized(layer, "bias"))
      assert_close(layer.weight, before)
      layer.weight = ddp.tensor({ { 2 }, { 6 } })
      assert_close(weight, { { 1 }, { 3 } })
      parametrize.remove_parametrizations(layer, "weight", keeps_values)
      assert.is_true(layer.weight == weight and not layer.parametrizations and not parametrize.is_parametrized(layer))
      assert_close(weight, keeps_values and { { 2 }, { 6 } } or { { 1 }, { 3 } })
    end
  end)

  it("applies to a buffer, and is worked out once inside cached", function()
    local module, doubled = nn.Module(), Doubled()
    module:register_buffer("scale", ddp.tensor(4), false)
    parametrize.register_parametrization(module, "scale", doubled)
    doubled.calls = 0
    local total = parametrize.cached(function()
      return module.scale + module.scale
    end)
    assert_close({ total, doubled.calls, module.scale, doubled.calls }, { 8, 1, 4, 2 })
    assert.same({ 0, 1, {} }, { #module:parameters(), #module:buffers(), module:state_dict() })
  end)

  it("is cached apart in each functional_call", function()
    local layer, doubled, x = nn.Linear(1, 1, false), Doubled(), ddp.ones(1, 1)
    parametrize.register_parametrization(layer, "weight", doubled)
    layer.weight = x * 2
    local twice = nn.Sequential(layer, layer)
    local function with(value)
      return ddp.func.functional_call(twice, { ["0.parametrizations.weight.original"] = x * value }, x):item()
    end
    doubled.calls = 0
    local results = parametrize.cached(function()
      return { with(2), twice(x):item(), with(3), twice(x):item() }
    end)
    assert.same({ { 16, 4, 36, 4 }, 3 }, { results, doubled.calls })
  end)

  it("is refused, and changes nothing, where it does not fit", function()
    local layer, flattening = nn.Linear(2, 2), nn.Flatten(1)
    local before = ddp.deepcopy(layer:state_dict())
    flattening.right_inverse = Doubled.right_inverse
    assert_raises(function()
      parametrize.register_parametrization(layer, "weight", flattening)
    end, "weight is float32 {2, 2}, but the parametrisation gives float32 {4}")
    assert_close(layer:state_dict(), before, 0)
    assert_raises(function()
      parametrize.register_parametrization(layer, "in_features", Doubled())
    end, "a parameter or a buffer of the Linear")
    assert_raises(function()
      utils.weight_norm(layer, { dim = 3 })
    end, "one of the weight's 2 dimensions")
    assert_raises(function()
      utils.remove_weight_norm(layer)
    end, "nn.utils.weight_norm was applied to")
    parametrize.register_parametrization(layer, "bias", nn.Tanh())
    assert_raises(function()
      layer.bias = ddp.zeros(2)
    end, "its Tanh has no right_inverse")
    utils.weight_norm(layer)
    assert_raises(function()
      layer.weight = nil
    end, "call nn.utils.remove_weight_norm first")
  end)
end)

describe("weight norm and spectral norm", function()
  it("leave the weight's values when they are removed", function()
    for _, form in ipairs(FORMS) do
      local layer = form[1](nn.Linear(3, 2)):eval()
      local state = { weight = layer.weight:detach(), bias = layer.bias:detach() }
      assert_close(form[2](layer, "weight"):state_dict(), state)
      assert.is_true(layer.weight.is_parameter and layer.weight.requires_grad)
    end
  end)

  it("start from the weight, and from nearly its largest singular value", function()
    local layer = nn.Linear(2, 2)
    layer:load_state_dict({ weight = ddp.tensor({ { 0, 4 }, { 1, 0 } }), bias = ddp.zeros(2) })
    local older = utils.weight_norm(ddp.deepcopy(layer))
    assert_close({ older.weight, older.weight_g }, { layer.weight, { { 4 }, { 1 } } })
    local newer = parametrizations.weight_norm(nn.Linear(2, 2))
    newer:load_state_dict(older:state_dict())
    assert_close(newer.weight, layer.weight)
    assert_close(parametrizations.spectral_norm(layer):eval().weight, { { 0, 1 }, { 0.25, 0 } })
  end)

  it("give the same gradients and vectors under recompute, and are left alone by summary", function()
    for _, form in ipairs(FORMS) do
      local layer, x = form[1](nn.Linear(3, 3)), ddp.randn(2, 3)
      local copy = ddp.deepcopy(layer)
      local printing = stub(ddp.dist, "print")
      assert.same({ "{2, 3}" }, ddp.summary(copy, x).layers[1].outputs)
      printing:revert()
      layer(x):square():sum():backward()
      ddp.autograd.recompute(copy, x):square():sum():backward()
      assert_close(copy:state_dict(), layer:state_dict(), 0)
      for position, parameter in ipairs(layer:parameters()) do
        assert_close(copy:parameters()[position].grad, parameter.grad, 0)
      end
    end
  end)

  it("come back from a checkpoint where they were added during the run", function()
    for _, form in ipairs(FORMS) do
      local function start()
        local model = nn.Sequential(nn.Linear(2, 2))
        return { model = model, optimizer = ddp.optim.Adam(model:parameters()) }
      end
      local function step(run)
        run.optimizer:zero_grad()
        run.model(ddp.ones(1, 2)):square():sum():backward()
        run.optimizer:step()
        return run.model:state_dict()
      end
      local first, second = start(), start()
      step(first)
      form[1](first.model[1])
      first.model:append(form[1](nn.Linear(2, 2)))
      step(first)
      process.with_folder({}, function(folder)
        ddp.checkpoint.save(folder .. "/run", first)
        ddp.checkpoint.load(folder .. "/run", second)
      end)
      assert_close(step(second), step(first), 0)
    end
  end)

  it("can be added to a wrapped model and removed again, as in one process", function()
    ranks.run(2, function(lib, on)
      local tools = lib.nn.utils
      local function run(wrap, split)
        lib.manual_seed(1)
        local model = wrap(lib.nn.Sequential(lib.nn.Linear(2, 2), lib.nn.Linear(2, 2)):to(lib.dist.device(), "float64"))
        local optimizer = lib.optim.SGD(model:parameters(), { lr = 0.1, momentum = 0.5 })
        local function step()
          optimizer:zero_grad()
          model(split(lib.randn({ 3, 2 }, { dtype = "float64", device = lib.dist.device() }))):sin():mean():backward()
          optimizer:step()
        end
        step()
        tools.weight_norm(model[1])
        tools.parametrizations.spectral_norm(model[2])
        step()
        tools.remove_weight_norm(model[1])
        tools.parametrize.remove_parametrizations(model[2], "weight")
        tools.spectral_norm(model[1])
        tools.parametrizations.weight_norm(model[2])
        step()
        step()
        return model:state_dict()
      end
      local function same(value)
        return value
      end
      on.assert_close(run(lib.nn.DDP, lib.dist.split), lib.dist.solo(run, same, same), 1e-10)
    end)
  end)
end)
