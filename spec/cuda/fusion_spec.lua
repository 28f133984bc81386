-- Fused programs as compiled kernels. On the emulator the real NVRTC must accept each of them too.
local support = require("spec.support")
if support.device == "cpu" then
  return
end

local dir = require("pl.dir")
local path = require("pl.path")
local process = require("spec.support.process")
local utils = require("pl.utils")

local IS_EMULATED = os.getenv("DDP_CUDA_MODULE") ~= nil

local function find_nvrtc()
  for _, folder in ipairs({ "lib64", "lib" }) do
    local library = path.join(os.getenv("CUDA_HOME") or "/usr/local/cuda", folder, "libnvrtc.so")
    if path.exists(library) then
      return library
    end
  end
end

describe("a compiled kernel", function()
  local function run_samples(group, env)
    env.DDP_EMULATOR_NVRTC = find_nvrtc() or false
    local options = { env = env, arguments = { group }, timeout = 300 }
    local result = process.run_script("spec/cuda/fusion_samples.lua", options)
    process.assert_succeeded(result)
    assert.equal("", result.stderr)
  end

  it("has the bits of the separate kernels for every formula", function()
    run_samples("formulas", { DDP_EMULATOR_CAPABILITY = 90 })
  end)

  it("has them for every dtype and layout", function()
    run_samples("layouts", { DDP_EMULATOR_CAPABILITY = 75 })
  end)

  it("reduces rows, columns and both as the CPU does, with the interpreter's bits", function()
    run_samples("reductions", {})
  end)

  it("was also accepted by the real NVRTC", function()
    if IS_EMULATED and not find_nvrtc() then
      pending("this needs libnvrtc.so, in /usr/local/cuda or CUDA_HOME")
    end
    local code = "local x = require('ddp').ones(999); print((x * 2 + x):sum():item())"
    local env = { DDP_COMPILE_AFTER = 0, DDP_KERNEL_CACHE = "/dev/null", DDP_EMULATOR_NVRTC = find_nvrtc() }
    local printed =
      process.assert_succeeded(process.run_code(code .. "print(io.open('/proc/self/maps'):read('*a'))", { env = env }))
    assert.matches("^2997\n.*libnvrtc%-builtins", printed)
  end)

  it("is made with the built-ins that lie beside NVRTC, where the loader would not look", function()
    local nvrtc = find_nvrtc() or pending("this needs libnvrtc.so, in /usr/local/cuda or CUDA_HOME")
    process.with_folder({}, function(folder)
      local copy = 'ln -s "$1" "$2" && cp "${1%.so}"-builtins.so.* "$2"'
      process.assert_succeeded(process.run_command({ "sh", "-c", copy, "sh", nvrtc, folder }))
      local code = "require('ddp').ones(1); print(io.open('/proc/self/maps'):read('*a'))"
      local printed = process.run_code(code, { env = { DDP_NVRTC = folder .. "/libnvrtc.so" } })
      assert.matches(path.basename(folder) .. "/libnvrtc-builtins", process.assert_succeeded(printed), 1, true)
    end)
  end)
end)

describe("a program's kernel", function()
  local SCRIPT = [[
    local ddp = require("ddp")
    for _, size in ipairs({ 1000, 2000, 1200, 4000 }) do
      local x = ddp.ones(size)
      assert((x * size + x):cpu():eq(size + 1):all():item())
    end
    local stats = ddp.cuda.stats()
    print(stats.interpreted_launches, stats.compiled_kernels, stats.cached_kernels)
  ]]
  local COMPILED, CACHED, INTERPRETED = "2\t1\t0\n", "2\t0\t1\n", "4\t0\t0\n"

  local function start(cache, env, ranks)
    env = env or {}
    env.DDP_KERNEL_CACHE, env.DDP_COMPILE_AFTER = cache, env.DDP_COMPILE_AFTER or false
    return process.run_code(SCRIPT, { env = env, ranks = ranks })
  end

  local function counts(...)
    return process.assert_succeeded(start(...))
  end

  it("is compiled at its third run for all sizes, by racing ranks, and again if its entry is damaged", function()
    process.with_folder({}, function(folder)
      local cache = folder .. "/ddp-lua/kernels"
      assert.matches(COMPILED, counts(cache, {}, 2), 1, true)
      local entries = dir.getfiles(cache)
      assert.equal(1, #entries)
      assert.equal(CACHED, counts(false, { XDG_CACHE_HOME = folder }))
      local whole = utils.readfile(entries[1], true)
      local middle = math.floor(#whole / 2)
      local flipped = whole:sub(1, middle - 1) .. string.char(255 - whole:byte(middle)) .. whole:sub(middle + 1)
      for _, damaged in ipairs({ flipped, whole:sub(1, middle) }) do
        utils.writefile(entries[1], damaged, true)
        assert.equal(COMPILED, counts(cache))
      end
      assert.equal(CACHED, counts(cache))
      if IS_EMULATED then
        -- The stand-in has only PTX for this one.
        assert.equal(COMPILED, counts(cache, { DDP_EMULATOR_CAPABILITY = 89, DDP_EMULATOR_NVRTC = find_nvrtc() }))
        assert.equal(2, #dir.getfiles(cache))
      end
    end)
  end)

  it("needs no folder that can be written", function()
    local result = start("/dev/null/kernels")
    assert.same({ COMPILED, "" }, { process.assert_succeeded(result), result.stderr })
  end)

  it("waits for DDP_COMPILE_AFTER, which must be a count", function()
    assert.equal(INTERPRETED, counts("/dev/null", { DDP_COMPILE_AFTER = 4 }))
    process.assert_failed(start("/dev/null", { DDP_COMPILE_AFTER = "soon" }), "job.lua:4:", 'is "soon", but must be')
  end)

  if IS_EMULATED then
    it("is done without, after one warning, if NVRTC refuses it", function()
      local result = start("/dev/null", { DDP_EMULATOR_REFUSES = "kernels" })
      assert.equal(INTERPRETED, process.assert_succeeded(result))
      assert.equal(1, select(2, result.stderr:gsub("cannot be compiled.-NVRTC_ERROR_COMPILATION", "")))
    end)
  end

  it("does not exist without NVRTC, and the doctor says so", function()
    local env = { DDP_NVRTC = "absent/libnvrtc.so", PMIX_RANK = false }
    assert.equal("0\t0\t0\n", counts("/dev/null", env))
    local report = process.run_command({ support.executable, "--doctor" }, { env = env }).stdout:gsub("%s+", " ")
    assert.matches("one by one on the GPUs, because NVRTC cannot be loaded %(absent/libnvrtc.so", report)
  end)
end)
