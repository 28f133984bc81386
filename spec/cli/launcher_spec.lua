local process = require("spec.support.process")
local support = require("spec.support")

local PRINT_RANK = "local dist = require('ddp').dist; print(dist.rank() .. '/' .. dist.world_size())"
local PRINT_THREADS = "print(require('ddp').get_num_threads())"
local MPIRUN = { "mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "mpi_yield_when_idle", "1" }
local NO_THREAD_CHOICE = { env = { OMP_NUM_THREADS = false } }

local function sorted_lines(result)
  local lines = {}
  for line in process.assert_succeeded(result):gmatch("[^\n]+") do
    table.insert(lines, line)
  end
  table.sort(lines)
  return lines
end

local function under_mpirun(words, options)
  local command = { unpack(MPIRUN) }
  for _, word in ipairs(words) do
    table.insert(command, word)
  end
  return process.run_command(command, options)
end

local function cores_of_one_process()
  return tonumber(sorted_lines(process.run({ "-e", PRINT_THREADS }, NO_THREAD_CHOICE))[1])
end

describe("starting ranks", function()
  it("gives a world of one without a launcher", function()
    assert.same({ "0/1" }, sorted_lines(process.run_code(PRINT_RANK)))
  end)

  it("works under plain mpirun", function()
    assert.same({ "0/2", "1/2" }, sorted_lines(under_mpirun({ "-np", "2", support.executable, "-e", PRINT_RANK })))
  end)

  it("runs with the library of the mpirun that starts it", function()
    local version = process.assert_succeeded(process.run_command({ "mpirun", "--version" })):match("%d+%.%d+%.%d+")
    assert.matches(version, process.run({ "--doctor" }, { ranks = 2 }).stdout, 1, true)
  end)

  it("takes the terminal's input, Ctrl-Z and Ctrl-C as one process does", function()
    local code = [[
      local dist, sleep = require("ddp").dist, require("system").sleep
      dist.print("ready\n> ")
      dist.print(dist.rank() == 0 and io.read():upper() .. " " .. io.open("/proc/self/stat"):read("*n"))
      for _ = 1, 300 do sleep(0.1) end]]
    process.with_folder({}, function(folder)
      local terminal = require("spec.support.terminal")(folder, { "-n", "2", "-e", code })
      finally(function()
        terminal:close()
      end)
      local function await_state(id, pattern)
        local script = 'until grep -q "^State:.$1" /proc/$0/status; do sleep 0.02; done'
        process.assert_succeeded(process.run_command({ "sh", "-c", script, id, pattern }, { timeout = 10 }))
      end
      terminal:type("rank\r")
      terminal:expect("RANK ")
      local rank_id = terminal:expect("\n")
      terminal:type("\26")
      await_state(rank_id, "T")
      await_state(terminal.id, "T")
      terminal:signal(18) -- SIGCONT
      await_state(rank_id, "[RS]")
      terminal:type("\3")
      assert.equal(130, terminal:wait())
    end)
  end)

  it("works with fewer cores than ranks, and keeps to those cores", function()
    local ALLOWED = "return io.open('/proc/self/status'):read('*a'):match('Cpus_allowed_list:%s*(%S+)')"
    local cpu = loadstring(ALLOWED)():match("%d+$")
    local code = ("%s; assert(loadstring(%q)() == %q)"):format(PRINT_RANK, ALLOWED, cpu)
    local result = process.run_command({ "taskset", "-c", cpu, support.executable, "-n", "3", "-e", code })
    assert.same({ "0/3", "1/3", "2/3" }, sorted_lines(result))
  end)

  it("needs nothing on the PATH but mpirun", function()
    process.with_folder({}, function(folder)
      process.assert_succeeded(process.run_command({ "sh", "-c", 'ln -s "$(command -v mpirun)" "$0"', folder }))
      assert.same({ "0/2", "1/2" }, sorted_lines(process.run_code(PRINT_RANK, { ranks = 2, env = { PATH = folder } })))
    end)
  end)

  it("says what to install when mpirun is missing", function()
    process.assert_failed(process.run_code("", { ranks = 2, env = { PATH = "/nonexistent" } }), "openmpi-bin")
  end)

  it("refuses -n under mpirun", function()
    local result = under_mpirun({ "-np", "1", support.executable, "-n", "2", "-e", "" })
    process.assert_failed(result, "already runs under it")
  end)

  it("passes on arguments that mpirun would take for its own", function()
    local arguments = { ":", "", "--mca", "btl", "none", "=x", "two words" }
    local expected = table.concat(arguments, "|")
    local result = process.run_code("print(table.concat(arg, '|'))", { ranks = 2, arguments = arguments })
    assert.same({ expected, expected }, sorted_lines(result))
  end)

  it("shares the cores among the ranks' threads", function()
    local share = tostring(math.max(1, math.floor(cores_of_one_process() / 2)))
    assert.same({ share, share }, sorted_lines(process.run({ "-n", "2", "-e", PRINT_THREADS }, NO_THREAD_CHOICE)))
    local unbound = { "--bind-to", "none", "-np", "2", support.executable, "-e", PRINT_THREADS }
    assert.same({ share, share }, sorted_lines(under_mpirun(unbound, NO_THREAD_CHOICE)))
  end)

  it("counts all cores when OpenMP pins its threads", function()
    local pinned = { env = { OMP_NUM_THREADS = false, OMP_PROC_BIND = "true" } }
    assert.same({ tostring(cores_of_one_process()) }, sorted_lines(process.run({ "-e", PRINT_THREADS }, pinned)))
  end)

  it("binds each rank to cores of its own, whatever OpenMP is told", function()
    if cores_of_one_process() < 2 then
      pending("not applicable: there is one core")
    end
    local code = "print((io.open('/proc/self/status'):read('*a'):match('Cpus_allowed:%s*(%S+)'):gsub(',', '')))"
    local masks = sorted_lines(process.run_code(code, { ranks = 2, env = { OMP_PROC_BIND = "true" } }))
    for position = 1, #masks[1] do
      local first, second = masks[1]:sub(position, position), masks[2]:sub(position, position)
      assert.equal(0, bit.band(tonumber(first, 16), tonumber(second, 16)), table.concat(masks, " and "))
    end
  end)

  it("keeps the lines of different ranks whole", function()
    local code = [[
      local dist = require("ddp").dist
      for _ = 1, 20 do
        for _, stream in ipairs({ io.stdout, io.stderr }) do
          stream:write("rank ", dist.rank())
          dist.barrier()
          stream:write(" done\n")
        end
      end
    ]]
    local result = process.run_code(code, { ranks = 2 })
    process.assert_succeeded(result)
    assert.same({ "", 40 }, { result.stdout:gsub("rank %d done\n", "") })
    assert.same({ "", 40 }, { result.stderr:gsub("rank %d done\n", "") })
  end)
end)
