local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

--- Loads what each of `earlier` saved after two steps, and compares two more with an unbroken run of one process.
local function save_and_resume(ddp, on, folder, earlier)
  local nn, dist, checkpoint = ddp.nn, ddp.dist, ddp.checkpoint
  local options = { dtype = "float64", device = dist.device() }
  local Net = nn.Module:extend("Net")
  function Net:init()
    self.cell = nn.Linear(2, 2)
    self.last, self.trace = nn.Buffer(ddp.zeros(5, 2)), dist.split(ddp.zeros({ 5, 2 }, options))
  end
  function Net:forward(x)
    local y = self.cell(x + self.last + self.trace + (self.hidden and self.hidden[1]:t() or 0)):tanh()
    self.hidden, self.last = { y:detach():t() }, x:detach() * 0.5
    self.trace:add_(y:detach())
    return y
  end
  local function build()
    ddp.manual_seed(1, { shared = true })
    local model = nn.DDP(Net():to(options))
    -- The last rank has all its rows, which is not how a load would split it.
    local rows = dist.rank() == dist.world_size() - 1 and 5 or 0
    local codes = dist.from_share(ddp.ones({ rows, 2 }, options)):detach():requires_grad_()
    local optimizer = ddp.optim.Adam({ codes, unpack(model:parameters()) }, { lr = 0.1 })
    return { model = model, codes = codes, optimizer = optimizer }
  end
  local function train(state, first, last)
    for step = first, last do
      local x = dist.split(ddp.arange(10, options):mul(step):sin():view(5, 2))
      local y = state.model(x * state.codes)
      local loss = y:pow(2):mean()
      if dist.world_size() == 2 then
        state.model:no_sync(loss.backward, loss)
      else
        loss:backward()
      end
      state.sums = (state.sums or 0) + y:detach():sum(2)
      -- The second step's gradients wait in the checkpoint.
      if step ~= 2 then
        state.optimizer:step()
        state.optimizer:zero_grad()
      end
    end
    return { state.model.cell.weight:tolist(), state.codes:tolist(), state.sums:tolist() }
  end
  local state, is_split = build(), dist.world_size() > 1
  train(state, 1, 2)
  checkpoint.save(folder .. dist.world_size(), state)
  local expected = dist.solo(function()
    return train(build(), 1, 4)
  end)
  for _, count in ipairs(earlier) do
    state = build()
    state.sums = checkpoint.load(folder .. count, state).sums
    local model, dim = state.model, is_split and count > 1 and 1 or nil
    assert(state.sums.split_dim == dim and model.last.split_dim == dim and model.hidden[1].split_dim == (dim and 2))
    assert(state.optimizer:state_of(state.codes).exp_avg.split_dim == (is_split and 1 or nil))
    on.assert_close(train(state, 3, 4), expected, 1e-12)
  end
  if dist.world_size() == 2 then
    local own = nn.DDP(nn.Linear(1, 1):to(options))
    own:no_sync(function()
      own(ddp.data.share(ddp.arange(2, options):view(2, 1))):sum():backward()
    end)
    checkpoint.save(folder .. "own", { model = own })
  elseif earlier[1] == 2 then
    on.assert_raises(function()
      checkpoint.load(folder .. "own", { model = nn.Linear(1, 1):to(options) })
    end, "differed in the gradient of model.weight")
  end
  if is_split then
    on.assert_raises(function()
      checkpoint.save(folder .. "never", { x = dist.rank() == 0 and state.codes or ddp.ones(1) })
    end, "the same split tensors", "rank 0 gives {x}")
  end
end

describe("a checkpoint with split tensors", function()
  it("stores them whole, and resumes on any number of ranks", function()
    process.with_folder({}, function(folder)
      for _, job in ipairs({ { 3, { 3 } }, { false, { 3 } }, { 2, { 1, 2, 3 } }, { false, { 2 } } }) do
        ranks.run(job[1] or nil, save_and_resume, { values = { folder .. "/", job[2] } })
      end
      local tensors = require("ddp").load(folder .. "/3")
      assert.same({ { 5, 2 }, { 2, 5 } }, { tensors.codes.shape, tensors["fields/model.hidden.1"].shape })
      for name in pairs(tensors) do
        assert(not name:find("^rank") or name:find("/checkpoint/%a+$"), name)
      end
    end)
  end)
end)
