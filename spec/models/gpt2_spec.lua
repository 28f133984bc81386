-- The expected values are those of transformers: see fixtures/make.py.
local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises
local gpt2 = ddp.models.gpt2

local FIXTURES = "spec/models/fixtures/"
local TINY = FIXTURES .. "tiny"

local function load_case(name)
  local expected = ddp.load(FIXTURES .. name .. ".safetensors")
  return gpt2({ pretrained = FIXTURES .. name }), expected.ids + 1, expected
end

local function first_logits(logits)
  return logits:narrow(3, 1, 32)
end

local function small(options)
  local settings = { vocab_size = 6, n_positions = 4, n_embd = 4, n_head = 2, n_layer = 1, initializer_range = 0.7 }
  for key, value in pairs(options or {}) do
    settings[key] = value
  end
  return gpt2(settings)
end

describe("gpt2", function()
  before_each(function()
    ddp.manual_seed(1)
  end)

  for _, name in ipairs({ "tiny", "untied" }) do
    it("has the logits and gradients of transformers: " .. name, function()
      local model, ids, expected = load_case(name)
      local logits = model(ids)
      assert_close(first_logits(logits), expected.logits, 1e-4)
      F.cross_entropy(logits:narrow(2, 1, 4):flatten(1, 2), ids:narrow(2, 2, 4):flatten()):backward()
      for key, parameter in model:named_parameters() do
        assert_close(parameter.grad, expected["grad." .. key], 1e-4)
      end
      local masked, counts = first_logits(model(ids, expected.mask)), expected.mask:bool()
      assert_close(masked[counts], expected.masked[counts], 1e-4)
      assert.is_true(masked:isfinite():all():item())
    end)

    it("continues padded prompts as transformers does, with and without the cache: " .. name, function()
      local model, ids, expected = load_case(name)
      for _, use_cache in ipairs({ true, false }) do
        local options = { attention_mask = expected.mask, max_new_tokens = 10, use_cache = use_cache }
        assert.same((expected.greedy + 1):tolist(), model:generate(ids, options):tolist())
      end
    end)
  end

  it("gives the same logits piece by piece, through past_key_values", function()
    local model, ids, expected = load_case("tiny")
    local cache, pieces = {}, {}
    for position, piece in ipairs(ids:split({ 2, 1, 2 }, 2)) do
      pieces[position] = model(piece, { past_key_values = cache })
    end
    assert_close(first_logits(ddp.cat(pieces, 2)), expected.logits, 1e-4)
  end)

  it("loads files without the prefix, with stored masks, and with either name of the tied weight", function()
    local original, ids, expected = load_case("tiny")
    local stored = ddp.load(TINY .. "/model.safetensors")
    local bare = { ["h.0.attn.bias"] = ddp.ones(1, 1, 16, 16), ["h.1.attn.masked_bias"] = ddp.tensor(-1e4) }
    for key, tensor in pairs(stored) do
      bare[key:gsub("^transformer%.", "")] = tensor
    end
    local head_only = original:state_dict()
    head_only["transformer.wte.weight"] = nil
    for _, state in ipairs({ stored, bare, head_only, (original:state_dict()) }) do
      local model = ddp.nn.DDP(gpt2(original.config)):eval()
      model:load_state_dict(state)
      assert_close(first_logits(model(ids)), expected.logits, 1e-4)
    end
    assert.same({}, (original:load_state_dict(ddp.load(TINY .. "/model.safetensors"))))
  end)

  it("saves folders and files that load back, and reads sizes off the weights", function()
    process.with_folder({}, function(folder)
      for _, name in ipairs({ "tiny", "untied" }) do
        local model, ids = load_case(name)
        model:save_pretrained(folder .. "/new/" .. name)
        local again = gpt2({ pretrained = folder .. "/new/" .. name .. "/model.safetensors" })
        assert.same(model.config, again.config)
        assert.equal(1, again.config.eos_token_id)
        assert_close(again(ids), model(ids), 0)
      end
      local model, ids = load_case("tiny")
      ddp.save(folder .. "/alone", model:state_dict())
      assert_raises(function()
        gpt2({ pretrained = folder .. "/alone" })
      end, "pass n_head")
      assert_close(gpt2({ pretrained = folder .. "/alone", n_head = 2 })(ids), model(ids), 0)
    end)
  end)

  it("comes in one mode on the rank that reads the weights and on those that do not", function()
    local sizes = { vocab_size = 8, n_positions = 4, n_embd = 4, n_layer = 1, n_head = 1 }
    assert.is_true(gpt2(sizes).training)
    sizes.pretrained = false
    assert.same({ false, false }, { gpt2({ pretrained = TINY }).training, gpt2(sizes).training })
  end)

  it("resumes from a checkpoint", function()
    process.with_folder({}, function(folder)
      local saved, loaded, ids = small():eval(), small():eval(), ddp.tensor({ { 1, 2 } }, "int64")
      ddp.checkpoint.save(folder .. "/run", { model = saved })
      ddp.checkpoint.load(folder .. "/run", { model = loaded })
      assert_close(loaded(ids), saved(ids), 0)
    end)
  end)

  it("starts with GPT-2's deviations, and drops out in training alone", function()
    local model = small({ vocab_size = 64, n_embd = 32, n_layer = 2, initializer_range = 0.1 })
    local state, ids = model:state_dict(), ddp.tensor({ { 1, 2, 3 } }, "int64")
    for name, deviation in pairs({ wte = 0.1, ["h.1.mlp.c_fc"] = 0.1, ["h.0.attn.c_proj"] = 0.05 }) do
      assert_close(state["transformer." .. name .. ".weight"]:std(), deviation, 0.07)
    end
    assert.is_false(model(ids):equal(model(ids)))
    local written = model:generate(ids, 1):tolist()
    assert.is_true(model.transformer.drop.training)
    assert.same(written, model:eval():generate(ids, 1):tolist())
    assert.same({ 0, 3, 64 }, model(ids:narrow(1, 1, 0)).shape)
  end)

  it("samples in proportion, by temperature, top_k and top_p", function()
    -- So many rows would be slow on the emulator.
    local model, prompts = small():eval():cpu(), ddp.ones({ 1000, 1 }, { dtype = "int64", device = "cpu" })
    local logits = model(prompts:narrow(1, 1, 1)):flatten():detach()
    local function shares(options)
      options.max_new_tokens = 1
      return F.one_hot(model:generate(prompts, options):select(2, 2), 6):float():mean(1)
    end
    local best = logits:topk(2)
    local of_two = logits:masked_fill(logits:lt(best[2]), -math.huge):softmax(1)
    -- Three standard errors of a sixth in 1000 draws are a fifth of it.
    assert_close(shares({ temperature = 3 }), (logits / 3):softmax(1), 0.2)
    assert_close(shares({ top_k = 2 }), of_two, 0.1)
    assert_close(shares({ top_p = logits:softmax(1):max():item() + 1e-3 }), of_two, 0.1)
    assert_close(shares({ temperature = 1e-60 }), logits:eq(best[1]):float(), 1e-4)
  end)

  it("samples the likeliest token where only that is left", function()
    local model = small()
    for _, options in ipairs({ { top_k = 1 }, { top_p = 0 }, { temperature = 0 } }) do
      assert.same(model:generate({ 3 }, 2):tolist(), model:generate({ 3 }, 2, options):tolist())
    end
  end)

  it("pads sequences that have ended, and stops when all have", function()
    local model, ids = load_case("untied")
    local free = model:generate(ids, { max_new_tokens = 3, eos_token_id = false }):tolist()
    local stop = free[1][6]
    assert.are_not.equal(stop, free[2][6])
    local ended = model:generate(ids, { max_new_tokens = 2, eos_token_id = stop, pad_token_id = 7 }):tolist()
    assert.same({ { stop, 7 }, { free[2][6], free[2][7] } }, { { unpack(ended[1], 6) }, { unpack(ended[2], 6) } })
    assert.same({ unpack(free[1], 1, 6) }, model:generate(ids[1]:tolist(), { eos_token_id = stop }):tolist())
  end)

  it("goes on past n_positions from the latest tokens", function()
    local model = small():eval()
    local written = model:generate({ 2, 5 }, 6)
    for position = 5, 8 do
      local logits = model(written:narrow(1, position - 4, 4):view(1, 4))
      assert.equal(logits[1][4]:argmax():item(), written[position]:item())
    end
  end)

  it("names what is wrong", function()
    local model, ids = small(), ddp.tensor({ { 1, 2 } }, "int64")
    local function refuses(text, fn, ...)
      local given = { ... }
      assert_raises(function()
        fn(unpack(given))
      end, text)
    end
    refuses("n_head must be a divisor of n_embd, 4, not 3", small, { n_head = 3 })
    refuses("a sequence has 6 tokens, but n_positions is 4", model, ids:tile({ 1, 3 }))
    refuses("the shape of input_ids", model, ids[1])
    refuses("attention_mask must be {1, 2}, not {1, 3}", model, ids, ddp.ones(1, 3))
    refuses("pad prompts on the left", model.generate, model, ids, { attention_mask = ddp.tensor({ { 1, 0 } }) })
    refuses("at least one token", model.generate, model, {})
    refuses("eos_token_id must be a token id from 1 to 6", model.generate, model, ids, { eos_token_id = 0 })
    local untied = small({ tie_word_embeddings = false }):state_dict()
    refuses("tie_word_embeddings = false", model.load_state_dict, model, untied)
    refuses("but the model's has {20, 8}", gpt2, { pretrained = TINY, n_positions = 20 })
    refuses("describes gpt2, not timm's resnet18", ddp.models.resnet18, { pretrained = TINY })
  end)
end)
