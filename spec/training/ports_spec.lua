-- The scripts in ports/ are written for one process. Each takes six batches, of which two are short.
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local support = require("spec.support")

--- With how many gathers the mathematics needs.
local PORTS = {
  { "diffusion", 0 },
  { "contrastive", 6 }, -- Each step compares every view with all others.
  { "vq_vae", 6 }, -- Every rank's codebook needs the few vectors that replace unused codes.
  { "gan", 0 },
  { "experts", 0 },
  { "lstm", 0 },
}

--- One process writes each port's results to a file. Several ranks compare theirs with it.
local function run_ports(ddp, on_ranks, ports, folder)
  local dist, problems = ddp.dist, {}
  local function results_of(name)
    local results = {}
    for key, value in pairs(dofile("spec/training/ports/" .. name .. ".lua")) do
      if ddp.nn.is_module(value) then
        for member, tensor in pairs(value:state_dict()) do
          results[key .. "." .. member] = tensor
        end
      else
        results[key] = ddp.is_tensor(value) and value or ddp.tensor(value, { dtype = "float64" })
      end
    end
    return results
  end
  for _, port in ipairs(ports) do
    local name, needed = unpack(port)
    local path, before = ("%s/%s.safetensors"):format(folder, name), dist.stats()
    local results = results_of(name)
    local succeeded, problem = pcall(function()
      assert(results.losses:isfinite():all():item())
      if dist.world_size() == 1 then
        return ddp.save(path, results)
      end
      local gathers = dist.stats().gathers - before.gathers
      on_ranks.assert_close(results, (ddp.load(path)), 1e-10)
      assert(gathers == needed, ("it gathered %d times"):format(gathers))
    end)
    problems[#problems + 1] = not succeeded and name .. ": " .. problem or nil
  end
  assert(#problems == 0, table.concat(problems, "\n"))
end

describe("ports of PyTorch programs", function()
  it("never mention a rank", function()
    for _, port in ipairs(PORTS) do
      local source = require("pl.utils").readfile("spec/training/ports/" .. port[1] .. ".lua")
      assert.falsy(source:find("%f[%a]dist%f[%A]") or source:find("rank") or source:find("share"), port[1])
    end
  end)

  it("equal one process to 1e-10 on up to four ranks, and gather only what they must", function()
    process.with_folder({}, function(folder)
      for _, count in ipairs(support.device == "cpu" and { 1, 2, 3, 4 } or { 1, 3 }) do
        ranks.run(count, run_ports, { values = { PORTS, folder }, timeout = 240 })
      end
    end)
  end)
end)
