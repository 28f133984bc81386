local ranks = require("spec.support.ranks")

--- Runs each function as one process and then on split tensors, and compares what they return. `split` makes a tensor
--- of distinct values that is split along a dimension.
local function compare_with_one_process(ddp)
  local dist, data, nn, autograd = ddp.dist, ddp.data, ddp.nn, ddp.autograd
  local F, wide = nn.functional, { dtype = "float64" }
  local function whole(...)
    local shape = { ... }
    return (ddp.arange(ddp.empty(shape):numel(), wide) * 1.7):sin():reshape(shape)
  end
  local function split(dim, ...)
    return dist.split(whole(...), dim)
  end
  local one_process = require("spec.support.one_process")
  local program = one_process.add

  for _, batch in ipairs({ 1, 2, 7 }) do
    program("time-major rows, " .. batch, function()
      local x, layer = split(2, 4, batch, 6), nn.Linear(6, 6):double()
      local rows = F.dropout(layer(x:view(4 * batch, 6)), 0.5)
      local loss = F.cross_entropy(rows, ddp.arange(4 * batch):clamp(1, 6), { label_smoothing = 0.1 })
      loss:backward()
      return nn.LSTM(6, 3, 2, { dropout = 0.3 }):double()(rows:view(4, batch, 6)), loss, layer.weight.grad
    end)
    program("tokens that go to experts, " .. batch, function()
      local x, layer = split(1, batch, 4), nn.Linear(4, 4):double()
      local chosen = select(2, x:topk(2))
      local routes, result = F.one_hot(chosen, 4):permute(3, 2, 1), ddp.zeros_like(x)
      for expert = 1, 4 do
        local _, tokens = ddp.where(routes[expert])
        result:index_add_(1, tokens, layer(x[tokens]) * expert)
      end
      result:square():sum():backward()
      local used, places, counts = chosen:unique({ return_inverse = true, return_counts = true })
      local load = chosen:flatten():bincount({ minlength = 4 })
      return result, layer.weight.grad, used, places, counts, load
    end)
    program("two batches and their inverse, " .. batch, function()
      local x = split(1, batch, 3)
      local both = ddp.cat({ x, x * 2 }):tile({ 2, 1 })
      local parts = F.dropout(both, 0.5):chunk(4)
      return parts[2] + x, both:view(4, batch, 3):mean(1) * x, ddp.randn_like(ddp.cat({ x, x[x[{ {}, 1 }]:gt(0)] }))
    end)
    program("attention with dropout over two joined batches, " .. batch, function()
      local x = dist.split(ddp.randn(batch, 2, 3, 4, { dtype = "float64" }))
      local both = ddp.cat({ x, dist.split(ddp.randn(2, 2, 3, 4, { dtype = "float64" })) }):requires_grad_()
      local y = F.scaled_dot_product_attention(both, both, both, { dropout_p = 0.4 })
      local first = ddp.autograd.grad(y:sum(), { both }, { retain_graph = true })
      return y, first, ddp.autograd.grad(y:sum(), { both }, { create_graph = true })
    end)
    program("channel dropouts, noise and instance norm, " .. batch, function()
      local x, norm = split(1, batch, 4, 3), nn.InstanceNorm1d(4, { track_running_stats = true }):double()
      local dropped = F.dropout1d(x) + F.alpha_dropout(x, 0.3, true) + F.rrelu(x, { training = true })
      return dropped, F.gumbel_softmax(x, { hard = true }), norm(x), norm.running_var
    end)
    program("bags by offsets, which are gathered, " .. batch, function()
      local ids, offsets = dist.split(ddp.randint(1, 4, { 3 * batch })), ddp.arange(1, 3 * batch, 3)
      local weight = whole(4, 2):requires_grad_()
      local bags = F.embedding_bag(ids, weight, dist.split(offsets))
        * F.embedding_bag(ids, weight, offsets, { mode = "max" })
      return bags, autograd.grad(bags:sum(), weight)
    end, { gathers = 1 })
    program("losses against the rank's own share, " .. batch, function()
      local x, labels = split(1, batch, 3), dist.split(ddp.arange(batch):clamp(1, 3))
      local images, grid = split(1, batch, 1, 2, 2), data.share(split(1, batch, 1, 3, 2))
      local two_classes = F.binary_cross_entropy_with_logits(x, data.share(x:abs()))
      return two_classes, F.multi_margin_loss(x, data.share(labels)), F.grid_sample(images, grid)
    end)
    program("attention with dropout, " .. batch, function()
      local x = split(1, batch, 5, 8)
      local layer = nn.MultiheadAttention(8, 2, { dropout = 0.2, batch_first = true }):double()
      local time_major = nn.MultiheadAttention(8, 2, { dropout = 0.2 }):double()
      local y, hidden = x:transpose(1, 2), ddp.zeros({ batch, 5 }, { dtype = "bool" })
      return layer(x, x, x, { need_weights = false }), time_major(y, y, y, { key_padding_mask = hidden })
    end)
    program("fused layers that no wrapper holds, " .. batch, function()
      local x, seen = split(2, 5, batch, 4):requires_grad_(), {}
      local norm, gru, batch_norm = nn.LayerNorm(4), nn.GRU(4, 4), nn.BatchNorm1d(4)
      local parameters = nn.ModuleList({ norm, gru, batch_norm }):double():parameters()
      for _, parameter in ipairs(norm:parameters()) do
        parameter:register_hook(function(grad)
          return grad + ddp.randn_like(grad)
        end)
      end
      local y = batch_norm(gru(norm(x)):permute(2, 3, 1)):sin():sum()
      local penalty = autograd.grad(y, x, { create_graph = true }):pow(2):sum()
      for _, loss in ipairs({ y, penalty }) do
        seen[#seen + 1] = ddp.cat(require("pl.tablex").imap(ddp.flatten, {
          autograd.grad(loss, { unpack(parameters, 1, 7) }, { retain_graph = true }),
        }))
      end
      return unpack(seen)
    end)
    program("running sums along the batch, " .. batch, function()
      local x = split(2, 3, batch, 2):requires_grad_()
      local sums = x:view(3 * batch, 2):cumsum(1)
      return sums, x:gt(0):cumsum(2), x[x:gt(5)]:cumsum(1), autograd.grad(sums:sin():sum(), x)
    end)
    program("draws, " .. batch, function()
      local x = split(1, batch, 5):float()
      return ddp.rand_like(x), x:clone():normal_(), x:abs():multinomial(3, true), x:abs():multinomial(2), ddp.randn(3)
    end)
  end

  program("probabilities as targets", function()
    return F.cross_entropy(split(1, 7, 3), split(1, 7, 3):cos():softmax(2))
  end)
  program("a layer that is made after a batch of the rank's own", function()
    data.share(whole(7))
    return nn.Linear(2, 3).weight, nn.Embedding(2, 3).weight
  end)
  program("masks", function()
    local x, scale = split(2, 3, 7, 2), ddp.tensor(2, wide):requires_grad_()
    local mask, y, plain = x[{ {}, {}, 1 }]:gt(0), ddp.zeros_like(x), ddp.zeros({ 3, 7, 2 }, wide)
    y[mask] = x[mask] * scale
    plain[mask] = x[mask] * scale
    y[whole(3, 7):lt(-0.9)] = 5
    return x[mask], x[x:gt(5)], y, plain, autograd.grad((y + plain):pow(2):mean(), scale)
  end)
  program("experts that are chosen by position", function()
    local x = split(1, 7, 2)
    local chosen = ddp.arange(7)[x[{ {}, 1 }]:gt(0)]
    return ddp.zeros_like(x):index_add(1, chosen, x[chosen] * 3),
      ddp.zeros({ 7, 2 }, wide):index_add(1, chosen, x[chosen])
  end)
  program("a permuted batch", function()
    local x = split(1, 7, 2)
    return x * 0.25 + x[ddp.randperm(7)] * 0.75
  end)
  program("assignments", function()
    local x, y = split(1, 7, 3), split(1, 7)
    x[2], x[{ { 3, 6 }, 1 }], x[{ 7, 2 }], y[4], y[{ { 1, 2 } }] = 1, ddp.arange(4), 9, 8, ddp.ones(2)
    x[5]:mul_(2)
    return x, y
  end)
  program("groups of samples", function()
    return split(1, 8, 3):view(2, 4, 3):std(1), split(1, 6, 4):reshape(4, 6)
  end)
  program("embeddings that depend on all ids", function()
    local layer = nn.Embedding(5, 3, { max_norm = 1, scale_grad_by_freq = true }):double()
    local ids = dist.split(ddp.tensor({ 1, 1, 2, 4, 1, 2, 2 }, { dtype = "int64" }))
    layer(ids):pow(3):sum():backward()
    return layer.weight, layer.weight.grad, F.one_hot(ids):sum(1)
  end)
  program("hooks", function()
    local model, seen = nn.DDP(nn.Linear(3, 2):double():to(dist.device())), {}
    local function clamp(grad)
      seen[#seen + 1] = grad:clone()
      return grad:clamp(-0.1, 0.1)
    end
    local gain = ddp.tensor(0.5, wide):requires_grad_()
    local factor, hidden = gain:exp(), model(split(1, 7, 3))
    for _, tensor in ipairs({ hidden, factor, model.weight }) do
      tensor:register_hook(clamp)
    end
    (hidden * factor):pow(2):mean():backward()
    return gain.grad, model.weight.grad, model.bias.grad, unpack(seen)
  end)
  program("a custom backward", function()
    local Scale = autograd.Function("Scale", {
      forward = function(context, x, weight)
        context:save_for_backward(x, weight)
        return x * weight, x:mean()
      end,
      backward = function(context, grad, of_mean)
        local x, weight = context:saved_tensors()
        return (grad * weight):clamp(-0.2, 0.2) + of_mean / x:numel(), (grad * x):sum(1):tanh()
      end,
    })
    local x, weight = split(1, 7, 3):requires_grad_(), whole(3):requires_grad_()
    local y, mean = Scale(x, weight)
    local loss = (y * mean):pow(2):sum()
    loss:backward()
    return x.grad, weight.grad
  end)
  program("a gradient penalty through batch norm, recomputed", function()
    local layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Tanh(), nn.Linear(4, 1))
    local model, x = nn.DDP(layers:double():to(dist.device())), split(1, 5, 3):requires_grad_()
    local score = autograd.recompute(model, x)
    local slope = autograd.grad(score, x, ddp.ones_like(score), { create_graph = true })
    local penalty = (slope:norm(2, 2) - 1):pow(2):mean()
    penalty:backward()
    return slope, x.grad, layers[1].weight.grad, layers[2].running_var, layers[2].weight.grad
  end)
  program("a split leaf in an optimiser", function()
    local x = split(1, 5, 3):requires_grad_()
    local optimizer = ddp.optim.Adam({ x }, { lr = 0.1 })
    x:pow(3):mean():backward()
    local norm = nn.utils.clip_grad_norm_({ x }, 0.1)
    optimizer:step()
    return x, norm
  end)
  program("shares and back", function()
    local x, weight = whole(7, 3):requires_grad_(), whole(3):requires_grad_()
    local again = dist.from_share(data.share(dist.split(x)) * 2)
    local each = dist.per_rank(function(rows)
      return rows:sin() * weight
    end, again)
    each:pow(2):sum():backward()
    return each, x.grad, weight.grad
  end)
  program("a share of an ordinary leaf", function()
    local x = whole(5, 3):requires_grad_()
    dist.from_share(data.share(x) * 2):pow(2):sum():backward()
    return x.grad
  end)
  program("own rows beside a batch of one", function()
    local x, own = split(1, 1, 3), data.share(whole(1, 3)):clone()
    return x * own, x:clone():add_(own), x:unsqueeze(3):matmul(own:unsqueeze(2))
  end)
  program("own rows joined to a batch", function()
    return ddp.cat({ split(1, 6, 2), data.share(whole(6, 2) * 2) })
  end)
  program("shares whose rows are not in the order of the ranks", function()
    local x = split(1, 5, 3):requires_grad_()
    local shuffled = x[ddp.tensor({ 5, 1, 4, 2, 3 }):long()]
    local product = dist.per_rank(ddp.mul, shuffled, x:sin())
    product:pow(2):sum():backward()
    return product, x.grad, dist.per_rank(ddp.sin, ddp.cat({ x, x * 2 })), dist.per_rank(ddp.sin, x:t():flatten())
  end)
  program("a loop over no samples", function()
    local before = nn.DDP(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)):double():to(dist.device()))
    local inside = nn.DDP(nn.Linear(3, 3):double():to(dist.device()))
    local function each(rows)
      local result = ddp.zeros_like(rows)
      for i = 1, #rows do
        result[i] = inside(rows[i])
      end
      return result
    end
    dist.per_rank(each, before(split(1, 2, 3))):pow(3):sum():backward()
    dist.per_rank(each, split(1, 1, 3)):pow(3):sum():backward()
    return before[1].weight.grad, inside.weight.grad
  end)
  program("whole-batch values that are counted once", function()
    local x = split(1, 7, 3)
    local total = x:sum(1) + 1
    return dist.sum(total), dist.var(total), dist.cat(total), dist.sum(x, 2), dist.mean(x), ddp.tensor(dist.sum(#x))
  end)
  program("noise that the wrapper splits", function()
    local Rectify = nn.Module:extend("Rectify")
    function Rectify:forward(x)
      return x:relu_()
    end
    local model = nn.DDP(nn.Sequential(Rectify(), nn.Linear(4, 2), nn.BatchNorm1d(2)):double():to(dist.device()))
    local noise = ddp.randn({ #split(1, 7), 4 }, wide)
    local y = model(noise)
    assert(y.split_dim == (dist.world_size() > 1 and 1 or nil))
    return y, noise
  end, { gathers = 1 })
  program("a mask and positions for sequences as long as the batch", function()
    local Masked = nn.Module:extend("Masked")
    function Masked:forward(x, mask, positions)
      return (x + positions):unsqueeze(2):matmul(mask)
    end
    local model = nn.DDP(Masked())
    return model(split(1, 5, 5), whole(5, 5), whole(5)), model(whole(5, 5), whole(5, 5):t(), whole(5))
  end)
  program("a leaf whose gradient the model reads", function()
    local Descend = nn.Module:extend("Descend")
    function Descend:forward(x)
      x:pow(3):sum():backward()
      return x - x.grad
    end
    return nn.DDP(Descend())(whole(#split(1, 5), 2):requires_grad_())
  end)
  program("recomputation after another batch", function()
    local model = nn.DDP(nn.Sequential(nn.Linear(4, 2), nn.Tanh()):double():to(dist.device()))
    local first = autograd.recompute(model, whole(#split(1, 5), 4)) + autograd.recompute(model, whole(3, 4)):mean()
    local loss = first:pow(2):sum() + model(split(1, 3, 4)):sum()
    loss:backward()
    return model[1].weight.grad
  end)
  program("similarities", function()
    local z = F.normalize(split(1, 5, 3):requires_grad_())
    return F.cross_entropy(z:matmul(z:t()), ddp.arange(5)), z:t():matmul(z)
  end, { gathers = 1 })

  one_process.compare()
end

local function inspect(ddp, support)
  local dist, data = ddp.dist, ddp.data
  local whole = ddp.arange(14):view(7, 2)
  local x = dist.split(whole)
  assert(#x == 7 and x:numel() == 14 and x.split_dim == 1 and x:t().split_dim == 2 and whole.split_dim == nil)
  assert(#data.share(x) == support.pick(3, 2, 2) and data.share(x).split_dim == nil)
  assert(x:sum().split_dim == nil and x:sum():item() == 105 and x[{ 7, 2 }]:item() == 14)
  assert(tostring(x):find("{7, 2}.*split along 1") and x:tolist()[7][1] == 13)
  assert(table.concat(x:t():stride(), " ") == "1 2" and dist.split(whole, 2):stride(1) == 2)

  local micro = x:narrow(1, 1, 3)
  assert(#data.share(micro) == 1 and dist.stats().gathers == 1)
  support.assert_raises(function()
    micro:zero_()
  end, "would not reach the original")
  x:add_(1)
  support.assert_raises(function()
    micro:sum()
  end, "add_ has since changed the original")

  support.assert_close(x + data.share(whole), whole * 2 + 1, 0)
  support.assert_raises(function()
    return x + ddp.ones(5, 2)
  end, "{5, 2} does not fit the batch")

  assert(dist.all_reduce(1) == 3 and dist.all_reduce(dist.rank(), "max") == 2)
  assert(#dist.all_gather(x) == 3 and #dist.all_gather(x)[1] == 3)
  dist.split(whole)
  assert(dist.sum(7) == 7 and dist.sum(dist.rank()) == 3)
  assert(dist.sum(data.share(ddp.ones(3))):item() == 3 and dist.sum(7) == 21)

  local noise = ddp.ones(#dist.split(whole), 2)
  local returned = ddp.nn.DDP(ddp.nn.Identity())(noise)
  returned:add_(1)
  support.assert_raises(function()
    noise:sum()
  end, "a split copy of an argument", "add_")

  local own = ddp.ones(dist.rank(), { requires_grad = true })
  local joined = dist.from_share(own * 2)
  joined:sum():backward()
  assert(#joined == 3 and own.grad:eq(2):all():item())

  local pair = dist.new_group({ 0, 1 })
  if dist.rank(pair) >= 0 then
    local model = ddp.nn.DDP(ddp.nn.Linear(2, 2):to(dist.device()), { group = pair })
    support.assert_raises(function()
      model(x:float())
    end, "wrapped on a group", "data.share")
  end
  support.assert_raises(function()
    dist.solo(x.sum, x)
  end, "dist.solo", "data.share")
  support.assert_raises(function()
    local _ = dist.rank() == 0 and tostring(x) or dist.barrier()
  end, "printing", "of a split tensor", "split_spec.lua", "data.share")
end

describe("split tensors", function()
  for _, count in ipairs({ 2, 3 }) do
    it(("give one process's results on %d ranks"):format(count), function()
      ranks.run(count, compare_with_one_process)
    end)
  end

  it("have the whole's sizes, and raise where they cannot stand for it", function()
    ranks.run(3, inspect)
  end)
end)
