-- The hub is a folder behind a file:// address. What only a server can say comes from a stand-in for curl.
local dir = require("pl.dir")
local path = require("pl.path")
local process = require("spec.support.process")
local utils = require("pl.utils")

local SERVED = "hub/us/tiny/resolve/main/"
local CACHED = "/it's $HOME/hub/models--us--tiny/"

--- It logs each call with the headers that it is given, and plays the part that the model's name asks for.
local FAKE_CURL = [[#!/bin/sh
echo "$* $(cat)" | tr '\n' ' ' >>"$0.log"; echo >>"$0.log"
while [ $# -gt 0 ]; do case $1 in --output) output=$2 ;; --url) url=$2 ;; esac; shift; done
printf half >"$output"
printf 'HTTP/2 302\r\nX-Repo-Commit: abc123\r\ncontent-type: text/html\r\n\r\n'
case $url in
  */absent/*) printf 'HTTP/2 404\r\n'; exit 22 ;;
  */gated/*) printf 'HTTP/2 401\r\n'; exit 22 ;;
  */cut/*) printf 'HTTP/2 200\r\ncurl: (18) transfer closed\n'; exit 18 ;;
  */portal/*) printf 'HTTP/2 200\r\nContent-Type: text/html\r\n' ;;
  *) sleep 0.3; printf ' and half' >>"$output"; printf 'HTTP/2 200\r\n' ;;
esac
]]

--- Prints the content of each named model's weights, or the error.
local FETCH = [[
for _, name in ipairs(arg) do
  local is_found, result = pcall(function() return io.open(require("ddp").models.hub_file(name)):read("*a") end)
  print(result)
end]]

describe("the hub", function()
  local folder

  local function run(code, names, changes, ranks)
    local env = { HF_ENDPOINT = "file://" .. folder .. "/hub/", HF_HOME = folder .. "/it's $HOME" }
    env.HF_HUB_CACHE, env.HF_HUB_OFFLINE, env.HF_TOKEN, env.HF_TOKEN_PATH = false, false, false, false
    for name, value in pairs(changes or {}) do
      env[name] = value
    end
    local options = { env = env, arguments = names, ranks = ranks, device = "cpu" }
    return utils.split(process.assert_succeeded(process.run_code(code, options)), "\n")
  end

  local function with_fake_curl(changes)
    process.assert_succeeded(process.run_command({ "chmod", "+x", folder .. "/bin/curl" }))
    changes.PATH = folder .. "/bin:" .. os.getenv("PATH")
    return changes
  end

  local function assert_lines_hold(texts, lines)
    assert.equal(#texts, #lines)
    for position, text in ipairs(texts) do
      assert.truthy(lines[position]:find(text, 1, true), lines[position])
    end
  end

  before_each(function()
    local files = { ["bin/curl"] = FAKE_CURL, ["hub/us/tiny/resolve/v2/model.safetensors"] = "second" }
    for _, name in ipairs({ "config.json", "model.safetensors", "tokenizer.json" }) do
      files[SERVED .. name] = utils.readfile("spec/models/fixtures/tiny/" .. name, true)
    end
    folder = process.make_folder(files)
  end)

  after_each(function()
    dir.rmtree(folder)
  end)

  it("downloads a model and its tokenizer, and then needs no network", function()
    if process.run_command({ "curl", "--version" }).code ~= 0 then
      return pending("there is no curl")
    end
    local code = [[
      local ddp = require("ddp")
      local expected = ddp.load("spec/models/fixtures/tiny.safetensors")
      local logits = ddp.models.gpt2({ pretrained = "us/tiny" })(expected.ids + 1):narrow(3, 1, 32)
      print(logits:allclose(expected.logits, { atol = 1e-4 }), ddp.models.gpt2_tokenizer("us/tiny").eos_token_id)
    ]] .. FETCH
    local names = { "us/tiny@v2", "us/other" }
    assert_lines_hold({ "true\t1", "second", "no such model or file" }, run(code, names))
    dir.rmtree(folder .. "/hub")
    assert_lines_hold({ "true\t1", "second", "HF_HUB_OFFLINE forbids" }, run(code, names, { HF_HUB_OFFLINE = "1" }))
  end)

  it("reads a cache that Python has filled", function()
    local model = folder .. "/python/models--us--tiny/"
    dir.makepath(model .. "refs")
    dir.makepath(model .. "snapshots/0f0f")
    utils.writefile(model .. "refs/main", "0f0f")
    utils.writefile(model .. "snapshots/0f0f/model.safetensors", "theirs")
    assert.same({ "theirs" }, run(FETCH, { "us/tiny" }, { HF_HUB_CACHE = folder .. "/python" }))
  end)

  it("downloads once for all ranks, under the commit's name, with the token off the command line", function()
    local lines = run(FETCH, { "us/tiny" }, with_fake_curl({ HF_TOKEN = "a'b $c" }), 3)
    assert.equal(("half and half"):rep(3), table.concat(lines))
    local calls = utils.readlines(folder .. "/bin/curl.log")
    assert.equal(1, #calls)
    assert.equal(" Authorization: Bearer a'b $c ", calls[1]:match("resolve/main/model%.safetensors(.*)"))
    assert.equal("abc123", utils.readfile(folder .. CACHED .. "refs/main"))
    assert.is_true(path.isfile(folder .. CACHED .. "snapshots/abc123/model.safetensors"))
  end)

  it("says why a download failed, and keeps nothing of it", function()
    local lines = run(FETCH, { "us/absent", "us/gated", "us/cut", "us/portal" }, with_fake_curl({}))
    assert_lines_hold({ "(404)", "set HF_TOKEN", "transfer closed; check the network", "a web page" }, lines)
    assert.truthy(lines[1]:find("job.lua:2: hub_file: cannot download file://", 1, true))
    for _, file in ipairs(dir.getallfiles(folder .. "/it's $HOME")) do
      assert.equal(".lock", path.extension(file))
    end
  end)

  it("says so if there is no curl, or no place for the cache", function()
    local without_programs = "local ffi = require('ffi') ffi.cdef('int putenv(const char *);') "
      .. "local empty = 'PATH=/dev/null' ffi.C.putenv(empty) "
    assert_lines_hold({ "the curl program was not found" }, run(without_programs .. FETCH, { "us/tiny" }))
    assert_lines_hold({ "set HF_HOME" }, run(FETCH, { "us/tiny" }, { HF_HOME = folder .. "/bin/curl" }))
  end)

  it("takes for a model's name only what looks like one", function()
    local names = { "./gone", "a/b/c", "us/..", "us/tiny@..", "us/a b", "us/a;b", "us/", "gone.safetensors" }
    local lines = run(FETCH, names)
    for position, name in ipairs(names) do
      assert.truthy(lines[position]:find('there is no file or folder "' .. name, 1, true), lines[position])
    end
  end)
end)
