local cases = require("spec.faults.cases")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

local function disagree_in_every_way(ddp, on)
  local dist = ddp.dist
  local others = dist.world_size() == 2 and "rank 0" or "ranks 0, 2-3"
  local function row(label, call, action)
    return ("\n %s %s spec/faults/mismatch_spec.lua:%d\n"):format(label, call, debug.getinfo(action).linedefined + 1)
  end
  local function check(usual_call, usual, odd_call, odd)
    local succeeded, message = pcall(dist.rank() == 1 and odd or usual)
    assert(not succeeded, usual_call .. " met " .. odd_call)
    message = message:gsub(" +", " ")
    assert(message:find(row(others, usual_call, usual), 1, true), message)
    assert(message:find(row("rank 1", odd_call, odd), 1, true), message)
    assert(dist.sum(1) == dist.world_size())
  end
  local function sum_three()
    dist.all_reduce(ddp.ones({ 3 }))
  end
  local function broadcast_three()
    dist.broadcast(ddp.ones({ 3 }), 0)
  end
  local SUM = "all_reduce(sum) float32 {3}"
  check(SUM, sum_three, "all_reduce(sum) float32 {2}", function()
    dist.all_reduce(ddp.ones({ 2 }))
  end)
  check(SUM, sum_three, "all_reduce(sum) float32 {1, 3}", function()
    dist.all_reduce(ddp.ones({ 1, 3 }))
  end)
  check(SUM, sum_three, "all_reduce(sum) int32 {3}", function()
    dist.all_reduce(ddp.ones({ 3 }, { dtype = "int32" }))
  end)
  check(SUM, sum_three, "all_reduce(max) float32 {3}", function()
    dist.all_reduce(ddp.ones({ 3 }), { op = "max" })
  end)
  check(SUM, sum_three, "broadcast from rank 0 float32 {3}", broadcast_three)
  check("broadcast from rank 0 float32 {3}", broadcast_three, "broadcast from rank 1 float32 {3}", function()
    dist.broadcast(ddp.ones({ 3 }), 1)
  end)

  local model = ddp.nn.DDP(on.scalars({ w = 1 }))
  local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0.1 })
  local function backward()
    model.w:mul(2):backward()
  end
  local function step()
    optimizer:step()
  end
  backward()
  check("backward", backward, "step", step)
  check("step", step, "backward", backward)

  -- The line is no part of the signature.
  if dist.rank() == 1 then
    dist.all_reduce(ddp.ones({ 3 }))
  else
    sum_three()
  end
end

local function leaving_early(name, code, call)
  return {
    name = name,
    code = "dist.barrier() fault()\nif rank == 1 then " .. code .. " end\ndist.barrier()",
    check = function(result, count)
      process.assert_failed(result, "ranks disagree on collective 2")
      cases.assert_row(result, cases.others(count), "barrier job.lua:3")
      cases.assert_row(result, "rank 1", call)
      cases.assert_no_banner(result)
    end,
  }
end

local function crossing(name, code, first_row, only)
  return {
    only = only,
    name = name,
    code = "local pair = dist.new_group({ 0, 1 })\n" .. code .. "\ndist.barrier()",
    check = function(result, count)
      process.assert_failed(result)
      cases.assert_once(result, "ranks wait for each other in different groups")
      cases.assert_row(result, "rank 0", first_row)
      cases.assert_row(result, count == 2 and "rank 1" or "ranks 1-3", "waiting in barrier job.lua:3")
    end,
  }
end

describe("ranks out of step", function()
  for _, count in ipairs({ 2, 4 }) do
    it(("all raise, show each call and line, and can go on, at %d ranks"):format(count), function()
      ranks.run(count, disagree_in_every_way)
    end)
  end

  cases.define({ it, teardown }, 3, {
    leaving_early("include one that ends its script", "return", "end of the script\n"),
    leaving_early("include one that calls os.exit(0)", "os.exit(0)", "end of the script job.lua:2, by os.exit"),
    {
      name = "include one that ends while another waits for it in a group",
      code = "local pair = dist.new_group({ 0, 1 }) fault()\nif rank == 0 then dist.barrier({ group = pair }) end",
      check = function(result)
        process.assert_failed(result)
        cases.assert_row(result, "rank 0", "barrier job.lua:2")
        cases.assert_row(result, "rank 1", "end of the script")
      end,
    },
    crossing(
      "are named at once when they wait in different groups",
      "fault() if rank == 0 then dist.barrier({ group = pair }) end",
      "waiting in barrier in group 1 job.lua:2"
    ),
    crossing(
      "are named at once when one waits in a group's join",
      "local model = rank < 2 and ddp.nn.DDP(ddp.nn.Linear(1, 1), { group = pair }) fault() "
        .. "if rank == 0 then model:join(function() end) end",
      "waiting in join (out of data) in group 1 job.lua:2",
      4 -- At 2 the pair is everyone, and a joined rank answers the world's calls too.
    ),
    {
      name = "include one that ends while one waits and another is far from its call",
      only = 4,
      code = "dist.barrier() fault()\nif rank == 1 then return end\nif rank == 2 then sleep(30) end dist.barrier()",
      check = function(result)
        process.assert_failed(result, "rank 1: the script has ended while other ranks wait")
        cases.assert_row(result, "ranks 0, 3", "waiting in barrier job.lua:3")
      end,
    },
    {
      name = "are found in a cycle of three groups",
      only = 4,
      code = [[
        local sides = { dist.new_group({ 0, 1 }), dist.new_group({ 1, 2 }), dist.new_group({ 2, 0 }) } fault()
        if rank == 3 then sleep(30) else dist.barrier({ group = sides[rank + 1] }) end]],
      check = function(result)
        process.assert_failed(result, "ranks wait for each other")
        cases.assert_row(result, "rank 2", "waiting in barrier in group 3 job.lua:2")
        cases.assert_row(result, "rank 3", "running")
      end,
    },
    {
      name = "do not include a chain of waits that will end, or calls in the background that cross",
      code = [[
        local pair = dist.new_group({ 0, 1 })
        if rank == 0 then sleep(0.7) end
        if rank < 2 then dist.barrier({ group = pair }) end
        dist.barrier()
        local early = rank == 0 and dist.barrier({ group = pair, async = true })
        if rank == 1 then dist.barrier({ group = pair }) sleep(0.7) end
        dist.barrier()
        if early then early:wait() end]],
      check = function(result)
        assert.same({ 0, "" }, { result.code, result.stderr })
      end,
    },
  })
end)
