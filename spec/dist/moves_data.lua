--- Runs on the ranks: every kind of transfer, beside what each rank works out alone. Values are small whole numbers, so
--- sums are exact in any order. `rows` is the length of the largest tensor, which should take several pieces.
return function(ddp, on, rows, group)
  local dist, options = ddp.dist, { group = group }
  local rank, size, device = dist.rank(group), dist.world_size(group), dist.device()
  local function values_of(owner, length, dtype)
    local pattern = ddp.arange(0, length * 3 - 1, { dtype = "int64", device = "cpu" })
    return pattern:mul_(owner + 2):add_(owner):remainder(dtype == "bool" and 2 or 13):view(length, 3):to(dtype)
  end
  local function assert_same(actual, expected, what)
    assert(actual.dtype == expected.dtype and ddp.equal(actual:cpu(), expected), what)
  end

  local function check_reductions(length, dtype, ops)
    local own = values_of(rank, length, dtype):to(device)
    for _, op in ipairs(ops) do
      local all = values_of(0, length, dtype)
      for owner = 1, size - 1 do
        local combine = op == "max" and ddp.maximum or op == "min" and ddp.minimum or ddp.add
        all = combine(all, values_of(owner, length, dtype))
      end
      local what, how = ("%s of %d rows of %s"):format(op, length, dtype), { op = op, group = group }
      local share = all:tensor_split(size)[rank + 1]
      if op == "mean" then
        on.assert_close(dist.reduce_scatter(own, how):cpu(), share / size, dtype == "float32" and 1e-6 or 1e-2)
        on.assert_close(dist.all_reduce(own:clone(), how):cpu(), all / size, dtype == "float32" and 1e-6 or 1e-2)
      else
        assert_same(dist.reduce_scatter(own, how), share, "reduce_scatter: " .. what)
        assert_same(dist.all_reduce(own:clone(), how), all, "all_reduce: " .. what)
      end
    end
    assert_same(own, values_of(rank, length, dtype), "reduce_scatter changed its input")
  end
  for _, dtype in ipairs({ "bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64" }) do
    check_reductions(size * 30 + 1, dtype, { "sum", "max", "min", dtype:match("float[13]") and "mean" })
  end
  for _, length in ipairs({ 0, 1, size, 1500 }) do
    check_reductions(length, "float32", { "sum", "max" })
  end
  check_reductions(rows, "float64", { "sum", "max" })
  local with_nan = ddp.full({ size, 40 }, rank == size - 1 and 0 / 0 or rank, { device = device })
  assert(dist.reduce_scatter(with_nan, { op = "min", group = group }):isnan():all():item())
  local near_limit = ddp.full({ 200 }, 60000, { dtype = "float16", device = device })
  on.assert_close(dist.all_reduce(near_limit, { op = "mean", group = group }):float():min(), 60000, 2e-3)

  for _, longest in ipairs({ 0, 7, rows }) do
    -- Rank 1 has nothing, and the last rank most.
    local function length_of(owner)
      return owner == size - 1 and longest or owner == 1 and 0 or math.min(longest, owner + 2)
    end
    local own = values_of(rank, length_of(rank), "float64"):to(device)
    for position, part in ipairs(dist.all_gather(own, { group = group, async = true }):wait()) do
      assert_same(part, values_of(position - 1, length_of(position - 1), "float64"), "all_gather")
    end

    local function piece(from, to)
      return values_of(from * size + to, from == 0 and length_of(to) or (from + to) % 3, "float64")
    end
    local pieces = {}
    for to = 0, size - 1 do
      pieces[to + 1] = piece(rank, to):to(device)
    end
    for position, part in ipairs(dist.all_to_all(pieces, { group = group, async = true }):wait()) do
      assert_same(part, piece(position - 1, rank), "all_to_all")
    end

    local function member(place)
      return group and group.ranks[place % size + 1] or place % size
    end
    local sent = values_of(rank, longest, "float64"):to(device)
    local sending, received = dist.isend(sent, member(rank + 1), options), ddp.empty_like(sent)
    assert(dist.recv(received, member(rank - 1), options) == member(rank - 1))
    sending:wait()
    assert_same(received, values_of((rank - 1) % size, longest, "float64"), "recv")
    assert_same(dist.broadcast(sent, member(-1), options), values_of(size - 1, longest, "float64"), "broadcast")
  end
end
