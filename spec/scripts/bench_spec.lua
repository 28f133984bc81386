local process = require("spec.support.process")
local workloads = require("workloads")

describe("the benchmark", function()
  it("has models with as many weights as PyTorch's", function()
    local counts = {}
    for name, workload in pairs(workloads.by_name) do
      counts[name] = 0
      for _, parameter in ipairs(workload.model():parameters()) do
        counts[name] = counts[name] + parameter:numel()
      end
    end
    assert.same({
      tiny = 1930,
      mlp = 535818,
      cnn = 421834,
      lstm = 958560,
      resnet18 = 11181642,
      gpt = 3241568,
      llama = 3459168,
      cell = 47456,
      basis = 67968,
    }, counts)
  end)

  it("counts a step's arithmetic as on paper", function()
    local count_operations = require("arithmetic")
    local block = 1024 * 12 * 256 ^ 2 + 2 * 1024 * 256 * 64
    local multiply_adds = {
      mlp = 64 * (2 * 784 * 512 + 3 * 512 * 256 + 3 * 256 * 10),
      cnn = 64 * (2 * 784 * 32 * 9 + 3 * 196 * 64 * 32 * 9 + 3 * 3136 * 128 + 3 * 128 * 10),
      lstm = 3 * 1024 * (1024 * (128 + 3 * 256) + 256 * 96),
      gpt = 3 * (4 * block + 1024 * 256 * 96),
      cell = 16 * ((3 * 32 - 1) * 64 * 256 + 3 * 32 * 64 * 96),
    }
    for name, expected in pairs(multiply_adds) do
      assert.equal(2 * expected, count_operations(workloads.by_name[name]), name)
    end
  end)

  it("times a step, and reports each rank's memory", function()
    local result = process.run_script("scripts/benchmarks/ddp_lua.lua", { ranks = 2, arguments = { "tiny", "0.01" } })
    local output = process.assert_succeeded(result)
    assert.is_true(tonumber(output:match("tiny (%S+)\n")) > 0)
    assert.is_true(tonumber(output:match("first_step (%S+)\n")) > 0)
    assert.equal(2, select(2, output:gsub("peak_kilobytes %d+\n", "")))
  end)

  it("gives jobs their turns one after the other, and compares their best turns and their rounds", function()
    local code = [[
      package.path = "scripts/benchmarks/?.lua;" .. package.path
      local turns, log = require("turns"), os.tmpname()
      local function job(letter, times)
        local script = 'exec 3<"$BENCH_TURNS"; echo ready 1; for time in %s; do head -c 1 <&3 >&2; printf %s >>%s; '
          .. 'printf "\\ntiny $time\\n"; done; cat <&3; echo peak_kilobytes 2048'
        return script:format(times, letter, log)
      end
      local slow, fast = turns.take("tiny", 3, job("a", "12 8 30"), job("b", "4 4 1"))
      print(assert(io.open(log)):read("*a"), slow.megabytes, turns.ratios(slow, fast))
      os.remove(log)
      turns.take("tiny", 2, "echo ready 1; echo out of luck")]]
    local result = process.run_code(code)
    process.assert_failed(result, "this failed", "\nout of luck")
    assert.matches("ababab\t2\t8\t3\n", result.stdout)
  end)

  it("lets ranks take turns", function()
    local result = process.run_script("scripts/benchmarks/main.lua", {
      arguments = { "--autocast", "--seconds", "0.01", "--rounds", "3", "tiny" },
    })
    assert.is_true(tonumber(process.assert_succeeded(result):match("\ntiny +(%S+)")) > 0)
  end)

  it("times the checks, and adds up their share of a step", function()
    local result = process.run_script("scripts/benchmarks/main.lua", {
      arguments = { "--checks", "--seconds", "0.01", "tiny" },
    })
    local output = process.assert_succeeded(result)
    local function microseconds(label)
      return tonumber(output:match(label .. "[^\n]- ([%d.]+) us"))
    end
    -- The loss and its gradient, the negotiation, one bucket, the closing call and the step.
    assert.matches("6 agreements", output)
    assert.is_true(microseconds("agreements") > 0 and microseconds("replica check") > 0)
    assert.near(microseconds("agreements") + microseconds("replica check"), microseconds("together"), 0.11)
  end)

  it("times a program until its prompt appears on a terminal", function()
    local code = [[
      package.path = "scripts/benchmarks/?.lua;" .. package.path
      local time = require("time_to_prompt")
      assert(time({ "sh", "-c", "test -t 0 && echo banner && sleep 0.05 && printf '> \\033[0m' && read line" }) >= 50)
      local milliseconds, output = time({ "sh", "-c", "echo no prompt" })
      assert(milliseconds == nil and output:find("no prompt"))]]
    process.assert_succeeded(process.run_code(code))
  end)

  it("can run every operator's case", function()
    local timing = require("operator_timing")
    for _, family in ipairs(require("spec.support").device == "cpu" and require("operator_cases") or {}) do
      for position = 2, #family do
        for _, expression in ipairs({ unpack(family[position], 2) }) do
          assert.is_true(timing.prepare(family[position][1], expression) > 0, expression)
        end
      end
    end
  end)

  it("compares operators with a peer that answers as PyTorch's side does", function()
    local peer = os.tmpname()
    finally(function()
      os.remove(peer)
    end)
    require("pl.utils").writefile(
      peer,
      [[#!/bin/sh
      [ "$1" = -c ] && echo 9.9 && exit
      exec <"$BENCH_TURNS"
      echo ready
      while read -r line; do
        case "$line" in *"F.conv1d(x, w, None, 1, 2)"*) echo timed 524288 2 3 ;; *) exit ;; esac
      done]]
    )
    os.execute("chmod +x " .. peer)
    local arguments = { "--operators", "--rounds", "2", "conv1d" }
    local result = process.run_script("scripts/benchmarks/main.lua", { arguments = arguments, env = { PYTHON = peer } })
    local ours, ratio, family = process.assert_succeeded(result):match("(%S+) +2000.000 +(%S+)x.*\nconv1d +(%S+)x")
    assert.near(1, ours * ratio / 2000, 0.01)
    assert.equal(ratio, family)
  end)

  it("says what to do without torch, and lists the workloads for an unknown one", function()
    local MAIN = "scripts/benchmarks/main.lua"
    process.assert_failed(process.run_script(MAIN, { env = { PYTHON = "false" } }), "cannot import torch", "PYTHON")
    process.assert_failed(process.run_script(MAIN, { arguments = { "vgg" } }), "vgg is no workload", "cnn")
    process.assert_failed(process.run_script(MAIN, { arguments = { "--operators", "cnn" } }), "cnn is no family", "pad")
  end)
end)
