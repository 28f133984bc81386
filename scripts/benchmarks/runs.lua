--- Starts the benchmark's jobs, and reads what they print.
local runs = {}

--- What the command line asks for.
---@class ddp.BenchOptions
---@field names string[] workloads
---@field device string
---@field ranks integer
---@field seconds number
---@field rounds integer

local first_word = 0
while arg[first_word - 1] do
  first_word = first_word - 1
end

runs.executable = arg[first_word]
runs.build = runs.executable:match("^(.*)/") or "."
runs.folder = arg[0]:match("^(.*/)") or "./"
runs.python = os.getenv("PYTHON") or "python3"

---@param message string
function runs.quit(message)
  io.stderr:write("bench: ", message, "\n")
  os.exit(1)
end

---@param word string
---@return string
function runs.quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@param command string
---@return boolean succeeded
---@return string output
function runs.try(command)
  local pipe = assert(io.popen(('{ %s; } </dev/null 2>&1; echo "$?"'):format(command)))
  local output, code = pipe:read("*a"):match("^(.-)(%d+)\n$")
  pipe:close()
  return code == "0", output
end

---@param command string
---@return string
function runs.output_of(command)
  local succeeded, output = runs.try(command)
  if not succeeded then
    runs.quit(("this failed:\n%s\n%s"):format(command, output))
  end
  return output
end

---@return string
function runs.torch_version()
  local has_torch, answer = runs.try(runs.quote(runs.python) .. " -c 'import torch; print(torch.__version__)'")
  local last_line = answer:match("([^\n]*)\n*$")
  if not has_torch then
    local advice = "Install it (pip install torch), or set PYTHON to a Python that has it."
    runs.quit(("%s cannot import torch: %s\n%s"):format(runs.python, last_line, advice))
  end
  return last_line
end

--- The command that runs one of this folder's scripts on ranks.
---@param script string
---@param options { ranks: integer, device: string, threads: integer? }
---@return string
function runs.launch(script, options)
  local form = "%s -n %d --threads %d --device %s %s"
  local path = runs.quote(runs.folder .. script)
  return form:format(runs.quote(runs.executable), options.ranks, options.threads or 1, options.device, path)
end

--- The command that times our step of a workload.
---@param name string
---@param options { ranks: integer, device: string, seconds: number, threads: integer? }
---@param variation string? see ddp_lua.lua
---@return string
function runs.step_of(name, options, variation)
  return ("%s %s %s %s"):format(runs.launch("ddp_lua.lua", options), name, options.seconds, variation or "")
end

-- PyTorch is fastest when malloc keeps its pages.
local PYTORCH_ENVIRONMENT =
  "GLIBC_TUNABLES=glibc.malloc.mmap_max=0 MALLOC_TRIM_THRESHOLD_=4000000000 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1"

--- The command that runs one of this folder's Python scripts.
---@param script string
---@return string
function runs.pytorch_script(script)
  return ("%s %s %s"):format(PYTORCH_ENVIRONMENT, runs.quote(runs.python), runs.quote(runs.folder .. script))
end

--- The command that runs one on ranks.
---@param script string
---@param options { ranks: integer }
---@param port integer? jobs that run together need one each
---@return string
function runs.pytorch_ranks(script, options, port)
  return table.concat({
    PYTORCH_ENVIRONMENT,
    runs.quote(runs.python),
    "-m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node " .. options.ranks,
    port and "--master-port " .. port or "",
    runs.quote(runs.folder .. script),
  }, " ")
end

--- The command that times PyTorch's step of a workload.
---@param name string
---@param options ddp.BenchOptions
---@param flags string see pytorch_ddp.py
---@param port integer? jobs that run together need one each
---@return string
function runs.pytorch_step_of(name, options, flags, port)
  return table.concat({
    "TORCHINDUCTOR_CACHE_DIR=" .. runs.quote(os.getenv("TORCHINDUCTOR_CACHE_DIR") or runs.build .. "/torch-compile"),
    runs.pytorch_ranks("pytorch_ddp.py", options, port),
    ("%s --device %s --seconds %s %s"):format(flags, options.device, options.seconds, name),
  }, " ")
end

return runs
