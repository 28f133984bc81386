-- The hub is a folder behind a file:// address. What only a server can say comes from mock_hub.lua.
local dir = require("pl.dir")
local path = require("pl.path")
local process = require("spec.support.process")
local utils = require("pl.utils")

local SERVED = "hub/us/tiny/resolve/main/"
local CACHE = "/it's $HOME/hub/"
local DIGITS = ":0123456789abcdefghijklmnopqrstuvwxyz"

--- Prints the content of each named model's weights, or the error.
local FETCH = [[
for _, name in ipairs(arg) do
  local is_found, result = pcall(function() return io.open(require("ddp").models.hub_file(name)):read("*a") end)
  print(result)
end]]

describe("the hub", function()
  local folder, server

  local function run(code, names, changes, ranks)
    local env = { HF_ENDPOINT = "file://" .. folder .. "/hub/", HF_HOME = folder .. "/it's $HOME" }
    env.HF_HUB_CACHE, env.HF_HUB_OFFLINE, env.HF_TOKEN, env.HF_TOKEN_PATH = false, false, false, false
    env.HF_HUB_DISABLE_IMPLICIT_TOKEN, env.no_proxy = false, "127.0.0.1"
    for name, value in pairs(changes or {}) do
      env[name] = value
    end
    local options = { env = env, arguments = names, ranks = ranks, device = "cpu" }
    return utils.split(process.assert_succeeded(process.run_code(code, options)), "\n")
  end

  --- Starts the mock unless it runs, and adds its address to the variables.
  local function served(changes)
    if not server then
      local pipe = assert(io.popen("exec luajit spec/models/mock_hub.lua " .. utils.quote_arg(folder)))
      local port, id = pipe:read("*n", "*n")
      server = { pipe = pipe, port = port, id = id }
    end
    changes.HF_ENDPOINT = "http://127.0.0.1:" .. server.port
    return changes
  end

  --- The requests so far whose path starts so, each as its path, offset and authorization.
  local function requests(start)
    local found = {}
    for line in io.lines(folder .. "/log") do
      found[#found + 1] = line:sub(1, #start) == start and line:sub(#start + 1) or nil
    end
    return found
  end

  local function assert_lines_hold(texts, lines)
    assert.equal(#texts, #lines)
    for position, text in ipairs(texts) do
      assert.truthy(lines[position]:find(text, 1, true), lines[position])
    end
  end

  before_each(function()
    local files = { main = "aaaa", ["hub/us/tiny/resolve/v2/model.safetensors"] = "second" }
    for _, name in ipairs({ "config.json", "model.safetensors", "tokenizer.json" }) do
      files[SERVED .. name] = utils.readfile("spec/models/fixtures/tiny/" .. name, true)
    end
    folder = process.make_folder(files)
  end)

  after_each(function()
    if server then
      os.execute("kill " .. server.id)
      server.pipe:close()
      server = nil
    end
    dir.rmtree(folder)
  end)

  it("downloads a model and its tokenizer, and then needs no network", function()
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

  it("downloads weights that come in shards, and finds them again", function()
    dir.makepath(folder .. "/hub/us/sharded/resolve/main")
    for _, file in ipairs(dir.getfiles("spec/models/fixtures/llama")) do
      dir.copyfile(file, folder .. "/hub/us/sharded/resolve/main/" .. path.basename(file))
    end
    local code = 'print(#require("ddp").models.llama({ pretrained = "us/sharded" }):parameters())'
    assert.same({ { "20" }, { "20" } }, { run(code), run(code, nil, { HF_HUB_OFFLINE = "1" }) })
  end)

  it("reads a cache that Python has filled", function()
    local model = folder .. "/python/models--us--tiny/"
    dir.makepath(model .. "refs")
    dir.makepath(model .. "snapshots/0f0f")
    utils.writefile(model .. "refs/main", "0f0f")
    utils.writefile(model .. "snapshots/0f0f/model.safetensors", "theirs")
    assert.same({ "theirs" }, run(FETCH, { "us/tiny" }, { HF_HUB_CACHE = folder .. "/python" }))
  end)

  it("downloads once for all ranks, under the commit's name", function()
    local lines = run(FETCH, { "us/slow" }, served({ HF_TOKEN = "a'b $c" }), 3)
    assert.equal(("aaaa:model.safetensors" .. DIGITS):rep(3), table.concat(lines))
    assert.same({ "aaaa/model.safetensors 0 Bearer a'b $c" }, requests("/us/slow/resolve/"))
    assert.equal("aaaa", utils.readfile(folder .. CACHE .. "models--us--slow/refs/main"))
    assert.is_true(path.isfile(folder .. CACHE .. "models--us--slow/snapshots/aaaa/model.safetensors"))
  end)

  it("sends the stored token, unless that is turned off", function()
    utils.writefile(folder .. "/token", "stored\n")
    run(FETCH, { "us/one" }, served({ HF_TOKEN_PATH = folder .. "/token" }))
    run(FETCH, { "us/two" }, served({ HF_TOKEN_PATH = folder .. "/token", HF_HUB_DISABLE_IMPLICIT_TOKEN = "1" }))
    local sent = { "one/resolve/aaaa/model.safetensors 0 Bearer stored", "two/resolve/aaaa/model.safetensors 0 -" }
    assert.same(sent, requests("/us/"))
  end)

  it("stays on the cached commit when the branch has moved", function()
    run('require("ddp").models.hub_file("us/plain", "config.json")', {}, served({}))
    utils.writefile(folder .. "/main", "bbbb")
    local ref = folder .. CACHE .. "models--us--plain/refs/main"
    assert.same({ "aaaa:model.safetensors" .. DIGITS }, run(FETCH, { "us/plain" }, served({})))
    assert.equal("aaaa", utils.readfile(ref))
    dir.makepath(folder .. CACHE .. "models--us--tiny/refs")
    utils.writefile(folder .. CACHE .. "models--us--tiny/refs/main", "dead")
    assert_lines_hold({ "at the cached commit; for the latest one, delete" }, run(FETCH, { "us/tiny" }, served({})))
  end)

  it("resumes a dropped download at its commit, or starts it again", function()
    local lines = run(FETCH, { "us/busy", "us/headless", "us/rangeless" }, served({}))
    local file = ":model.safetensors" .. DIGITS
    assert.same({ "aaaa" .. file, "aaaa" .. file, "bbbb" .. file }, lines)
    local expected = { "main/model.safetensors 0 -" }
    for offset = 8, #lines[2], 8 do
      expected[#expected + 1] = ("aaaa/model.safetensors %d -"):format(offset)
    end
    assert.same(expected, requests("/us/headless/resolve/"))
  end)

  it("says why a download failed, and keeps nothing of it", function()
    local names = { "us/absent", "us/gated", "us/cut", "us/long", "us/portal", "us/lying@" .. ("a"):rep(40), "us/odd" }
    local lines = run(FETCH, names, served({}))
    local causes = { "(404)", "set HF_TOKEN", "8 bytes came, but the file has 59", "63 bytes came", "a web page" }
    causes[6], causes[7] = "aaaa, but sent ffff", 'calls its commit "../up"'
    assert_lines_hold(causes, lines)
    assert.truthy(lines[1]:find("job.lua:2: hub_file: cannot download http://", 1, true))
    assert.equal(6, #requests("/us/cut/"))
    for _, file in ipairs(dir.getallfiles(folder .. "/it's $HOME")) do
      assert.equal(".lock", path.extension(file))
    end
  end)

  it("says so if there is no place for the cache", function()
    assert_lines_hold({ "set HF_HOME" }, run(FETCH, { "us/tiny" }, { HF_HOME = folder .. "/main" }))
  end)

  it("leaves libcurl out of start-up", function()
    assert.same(
      { "nil" },
      run('print(require("ddp").models and io.open("/proc/self/maps"):read("*a"):find("libcurl"))')
    )
  end)

  it("takes for a model's name only what looks like one", function()
    local names = { "./gone", "a/b/c", "us/..", "us/tiny@..", "us/a b", "us/a;b", "us/", "gone.safetensors" }
    local lines = run(FETCH, names)
    for position, name in ipairs(names) do
      assert.truthy(lines[position]:find('there is no file or folder "' .. name, 1, true), lines[position])
    end
  end)
end)
