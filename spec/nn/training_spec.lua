local ddp = require("ddp")
local fixture = require("spec.nn.training_fixture")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local tablex = require("pl.tablex")
local tensors = require("spec.support.tensors")
local training = require("spec.nn.training_cases")

local TOLERANCE = 1e-9

describe("layers and computed weights", function()
  for name, case in tablex.sort(training.cases) do
    local expected = fixture[name].losses

    it("have PyTorch's names, and train as there: " .. name, function()
      local model = training.new_model(case)
      local names = tablex.keys(model:state_dict())
      table.sort(names)
      assert.same(fixture[name].names, names)
      tensors.assert_close(training.losses(case, model), expected, TOLERANCE)
    end)

    it("go on the same from meta, a copy and a checkpoint: " .. name, function()
      local device = ddp.get_default_device()
      ddp.set_default_device("meta")
      local is_made, model = pcall(case[1])
      ddp.set_default_device(device)
      assert(is_made, model)
      model:load_state_dict(training.first_state(model), { assign = true })
      training.losses(case, model, nil, 1, 1)
      local copy, resumed = ddp.deepcopy(model), training.new_model(case)
      training.losses(case, copy, nil, 2, 2)
      process.with_folder({}, function(folder)
        ddp.checkpoint.save(folder .. "/run", { model = copy })
        ddp.checkpoint.load(folder .. "/run", { model = resumed })
      end)
      tensors.assert_close(training.losses(case, resumed, nil, 3), { unpack(expected, 3) }, TOLERANCE)
      tensors.assert_close(training.losses(case, model, nil, 2), { unpack(expected, 2) }, TOLERANCE)
    end)
  end

  it("train as in PyTorch when wrapped, on split batches that they never gather", function()
    ranks.run(3, function(lib, on, tolerance)
      local dist, cases = lib.dist, require("spec.nn.training_cases")
      local function with_empty_share(x, dim)
        return dist.from_share(x:split({ 1, 0, 3 }, dim or 1)[dist.rank() + 1]:clone(), dim)
      end
      for name, case in require("pl.tablex").sort(cases.cases) do
        local before = dist.stats().gathers
        local losses = cases.losses(case, lib.nn.DDP(cases.new_model(case)), with_empty_share)
        on.assert_close({ [name] = losses }, { [name] = require("spec.nn.training_fixture")[name].losses }, tolerance)
        assert(case.is_unbatched or dist.stats().gathers == before, name .. " gathered its batch")
      end

      -- The wrapper splits a mask or a state that has as many rows as the batch, and only that may be gathered.
      local nn, like = lib.nn, { dtype = "float64", device = dist.device() }
      for _, case in ipairs({
        { nn.TransformerEncoderLayer(2, 1, 2, 0), lib.randn(4, 4, like) },
        { nn.GRU(2, 2, 4), lib.randn(4, 4, 2, like) },
      }) do
        local model, x = nn.DDP(case[1]:to(like)), lib.randn(4, 4, 2, like)
        local expected, before = dist.solo(model, x, case[2]), dist.stats().gathers
        local output = model(dist.split(x, 2), case[2])
        assert(output.split_dim == 2 and dist.stats().gathers <= before + 1)
        on.assert_close(output, expected, tolerance)
      end
    end, { values = { TOLERANCE } })
  end)
end)
