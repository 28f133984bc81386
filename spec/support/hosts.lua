--- Runs a function of a spec file on ranks of several hosts, which spec/hosts/network makes.
---
--- The function is called as by spec/support/ranks.lua, and may require this module for its last part.
local process = require("spec.support.process")
local support = require("spec.support")
local utils = require("pl.utils")

local hosts = {}

--- Returns why this machine cannot make hosts, or nil if it can.
function hosts.obstacle()
  local probe = [[PATH=$PATH:/usr/sbin:/sbin; command -v nsenter && unshare --net --uts --ipc --pid --mount-proc \
    --kill-child sh -c 'ip link add ddp-switch type bridge && ip link add ddp-port type veth peer name ddp-link']]
  local result = process.run_command({ "sh", "-c", probe })
  return result.code ~= 0 and "this needs iproute2 and the privilege to make namespaces: " .. result.stderr or nil
end

--- `layout` is the number of ranks on each host, as "2,2". Takes `flags` for ddp-lua, `launch` for mpirun, `values`
--- and `timeout`. Returns the job's result, with `leftovers`: a line for each thing that outlived it on any host.
function hosts.start(layout, body, options)
  options = options or {}
  local code = require("spec.support.ranks").script(body, options.values)
  return process.with_folder({ ["job.lua"] = code }, function(folder)
    local words = require("pl.List")({ "spec/hosts/network", folder, layout, "-x", "LUA_PATH" })
    words:extend({ "-x", "LSAN_OPTIONS=detect_leaks=0" }):extend(options.launch or {})
    words:extend({ require("pl.path").abspath(support.executable), "--device", "cpu", "--threads", 1 })
    words:extend(options.flags or {}):append(folder .. "/job.lua")
    local result = process.run_command(words, { timeout = options.timeout })
    result.leftovers = utils.readfile(folder .. "/leftovers")
    return result
  end)
end

--- Asserts that the job succeeds and leaves nothing behind, and returns its standard output.
function hosts.run(layout, body, options)
  local result = hosts.start(layout, body, options)
  local output = process.assert_succeeded(result)
  assert(result.leftovers == "", result.leftovers)
  return output
end

-- The rest is for use on the ranks.

function hosts.name()
  return utils.readlines("/proc/sys/kernel/hostname")[1]
end

--- Calls `action` on all ranks, and returns how many bytes this host's link sent meanwhile.
function hosts.bytes_sent_by(action)
  local function count()
    require("ddp").dist.barrier()
    local columns = utils.split(assert(utils.readfile("/proc/net/dev"):match("ddp%-link:%s*([^\n]*)")))
    require("ddp").dist.barrier()
    return tonumber(columns[9])
  end
  local before = count()
  action()
  return count() - before
end

--- Unplugs a host at the switch, so that its packets are lost without a word. Returns at once.
function hosts.unplug(number, after_seconds)
  os.execute(("(sleep %s; nsenter --target 1 --net ip link set ddp-port%d down) &"):format(after_seconds, number))
end

return hosts
