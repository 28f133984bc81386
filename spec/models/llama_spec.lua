local ddp = require("ddp")
local disk = require("ddp.models.disk")
local process = require("spec.support.process")
local support = require("spec.models.support")
local tensors = require("spec.support.tensors")

local F, llama = ddp.nn.functional, ddp.models.llama
local assert_close, refuses = tensors.assert_close, support.refuses
local expected, ids, mask = support.expected, support.ids, support.expected.mask

local function load(name, options)
  return llama(require("pl.tablex").update({ pretrained = support.FIXTURES .. name }, options or {}))
end

describe("llama", function()
  for _, name in ipairs({ "llama", "llama_untied", "mistral", "qwen2" }) do
    it("has the logits, loss and gradients of transformers: " .. name, function()
      local model = load(name)
      support.assert_logits(model(ids), name)
      support.assert_gradients(model, model:loss(ids), name)
      local masked = model(ids, mask):narrow(3, 1, 32)
      assert_close(masked[mask:bool()], expected[name .. ".masked"][mask:bool()], 1e-4)
      assert.is_true(masked:isfinite():all():item())
    end)

    it("continues padded prompts as transformers does, with a repetition penalty too: " .. name, function()
      local model = load(name)
      for kind, penalty in pairs({ greedy = 1, penalised = 3 }) do
        local options = { attention_mask = mask, max_new_tokens = 10, pad_token_id = 3, repetition_penalty = penalty }
        assert.same((expected[name .. "." .. kind] + 1):tolist(), model:generate(ids, options):tolist())
      end
    end)

    it("saves a folder that loads back: " .. name, function()
      process.with_folder({}, function(folder)
        local model = load(name)
        model:save_pretrained(folder .. "/new")
        local again = llama({ pretrained = folder .. "/new" })
        assert.same(model.config, again.config)
        assert.equal(#model:parameters(), #again:parameters())
        assert_close(again(ids), model(ids), 0)
      end)
    end)
  end

  it("takes settings in the place of the file's", function()
    local model = load("llama_untied", { rope_scaling = { rope_type = "linear", factor = 3 } })
    support.assert_logits(model(ids), "linear")
    local untied = load("llama", { tie_word_embeddings = false })
    assert.equal(#load("llama"):parameters() + 1, #untied:parameters())
    support.assert_logits(untied(ids), "llama")
    assert.same({ 1, 4 }, untied.config.eos_token_id)
  end)

  it("gives the same logits piece by piece, and the same gradients when it recomputes", function()
    local model, cache, pieces = load("llama"), {}, {}
    for position, piece in ipairs(ids:split({ 2, 1, 3 }, 2)) do
      pieces[position] = model(piece, { past_key_values = cache })
    end
    support.assert_logits(ddp.cat(pieces, 2), "llama")
    model:gradient_checkpointing_enable()
    support.assert_gradients(model, model:loss(ids), "llama")
  end)

  it("slides Mistral's window over the cache too, and tells a null window from one that is left out", function()
    local model, cache, pieces = load("mistral"), {}, {}
    for position, piece in ipairs(ids:split({ 2, 3, 1 }, 2)) do
      pieces[position] = model(piece, { past_key_values = cache })
    end
    support.assert_logits(ddp.cat(pieces, 2), "mistral")
    local files = support.files_of("mistral")
    local text = files["config.json"]
    for entry, window in pairs({ ['"sliding_window": null,'] = false, [""] = 4096 }) do
      files["config.json"] = text:gsub('"sliding_window": 3,', entry)
      process.with_folder(files, function(folder)
        assert.equal(window, llama({ pretrained = folder }).config.sliding_window or false)
      end)
    end
    refuses('model_type must be "mistral" for a sliding_window', load, "qwen2", { sliding_window = 3 })
  end)

  it("also ends at the ids of generation_config.json, unless it is given some", function()
    local files, prompt = support.files_of("llama"), ids[2]
    local first = load("llama"):generate(prompt, 1)[-1]:item()
    files["generation_config.json"] = ddp.json.encode({ eos_token_id = { first - 1, 3 }, do_sample = true })
    process.with_folder(files, function(folder)
      local model = llama({ pretrained = folder })
      assert.same({ 1, 4, first }, model.config.eos_token_id)
      assert.equal(#prompt + 1, #model:generate(prompt, 5))
      assert.equal(7, llama({ pretrained = folder, eos_token_id = 7 }).config.eos_token_id)
    end)
  end)

  it("keeps its stops when it is saved over a model with others", function()
    local files, text = support.files_of("llama_untied"), '{ "eos_token_id": %s, "repetition_penalty": 2.0 }'
    files["generation_config.json"] = text:format("[\n 2,\n 3\n]")
    process.with_folder(files, function(folder)
      for _, case in ipairs({ { 7, "6" }, { false, "null" }, { { 5, 6 }, "[4,5]" } }) do
        llama({ pretrained = folder, eos_token_id = case[1] }):save_pretrained(folder)
        assert.same(case[1] or nil, llama({ pretrained = folder }).config.eos_token_id)
        assert.equal(text:format(case[2]), disk.read("spec", folder .. "/generation_config.json"))
      end
    end)
  end)

  it("leaves ignored labels and padding out of the loss", function()
    local model = load("llama")
    local labels = ids:masked_fill(mask:eq(0), -100)
    local logits = model(ids):narrow(2, 1, 5):flatten(1, 2)
    assert_close(model:loss(ids, labels), F.cross_entropy(logits, labels:narrow(2, 2, 5):flatten()))
    support.refuses('the dtype of labels must be "int64"', model.loss, model, ids, labels:float())
    tensors.assert_raises(function()
      model:loss(ids, labels + 1):item() -- A GPU reports it at the next read.
    end, "ignore_index is -100")
    local alone = model:loss(ids[{ { 1, 1 }, { 3, 6 } }], { reduction = "sum" })
    assert_close(model:loss(ids, { attention_mask = mask, reduction = "none" })[1]:sum(), alone, 1e-4)
  end)

  it("runs in 16 bits, with a float32 loss", function()
    for _, dtype in ipairs({ "bfloat16", "float16" }) do
      local model = load("llama", { dtype = dtype })
      local loss = model:loss(ids)
      assert.same({ dtype, "float32" }, { model(ids).dtype, loss.dtype })
      assert_close(loss, expected["llama.loss"], 0.01)
    end
  end)

  it("loads bare names and stored frequencies, and keeps a head that differs from a tied embedding", function()
    support.with_entries("llama_untied", "config.json", { tie_word_embeddings = true }, function(folder)
      local state = { ["layers.0.self_attn.rotary_emb.inv_freq"] = ddp.ones(3) }
      for name, tensor in pairs(ddp.load(folder .. "/model.safetensors")) do
        state[name:gsub("^model%.", "")] = tensor
      end
      ddp.save(folder .. "/model.safetensors", state)
      support.assert_logits(llama({ pretrained = folder })(ids), "llama_untied")
    end)
  end)

  it("starts with the deviation that it is given, and zeros for padding", function()
    ddp.manual_seed(1)
    local settings = load("llama").config
    settings.initializer_range, settings.attention_dropout = 0.5, 0.5
    local model = llama(settings)
    assert_close(model.model.embed_tokens.weight:std(), 0.5, 0.05)
    assert.same({ 0, 16 }, { model.lm_head.weight[3]:abs():sum():item(), model.model.norm.weight:sum():item() })
    assert.is_false(model(ids):equal(model(ids)))
  end)

  it("refuses by name what it lacks", function()
    for text, entries in pairs({
      ["describes gemma, not llama or mistral or qwen2"] = { model_type = "gemma" },
      ["attention_bias must be false for mistral"] = { model_type = "mistral" },
      ["has use_sliding_window = true"] = { model_type = "qwen2", use_sliding_window = true },
      ['has layer_types = "sliding_attention"'] = { model_type = "qwen2", layer_types = { "sliding_attention" } },
      ["has quantization_config, which is not supported"] = { quantization_config = { bits = 4 } },
      ["has sliding_window = 4"] = { sliding_window = 4 },
      ["has partial_rotary_factor = 0.5"] = { partial_rotary_factor = 0.5 },
      ['"yarn", not "longrope"'] = { rope_scaling = { type = "longrope" } },
      ["mrope_section is not supported"] = { rope_scaling = { type = "default", mrope_section = { 1, 2 } } },
      ['not "relu2"'] = { hidden_act = "relu2" },
      ["has the weights of 1 layers, not of 1000000000"] = { num_hidden_layers = 1e9 },
      ["k_proj.bias has shape {12}, but the model's has {24}"] = { num_key_value_heads = 4 },
      ["no place for: model.layers.0.mlp.down_proj.bias"] = { mlp_bias = false },
    }) do
      support.with_entries("llama_untied", "config.json", entries, function(folder)
        refuses(text, llama, { pretrained = folder })
      end)
    end
    support.with_entries("llama", "config.json", { tie_word_embeddings = false }, function(folder)
      refuses("lacks lm_head.weight", llama, { pretrained = folder })
    end)
  end)

  it("names a shard that is missing, or is not beside its index", function()
    local index = "model.safetensors.index.json"
    local first = disk.read_json("spec", support.FIXTURES .. "llama/" .. index).weight_map["model.embed_tokens.weight"]
    for text, file in pairs({ ["no file beside it"] = "../x", ["has no gone"] = "gone", ["not hold it"] = first }) do
      support.with_entries("llama", index, { weight_map = { other = file } }, function(folder)
        refuses(text, llama, { pretrained = folder })
      end)
    end
  end)
end)

describe("generate", function()
  --- The token after t is t + 1 at best, and t itself otherwise.
  local function counting(tokens)
    return F.one_hot(tokens % 5 + 1, 5):float() * 2 + F.one_hot(tokens, 5)
  end

  it("gives a model without a cache all tokens, and stops at any of several", function()
    local lengths = {}
    local function model(tokens)
      lengths[#lengths + 1] = tokens:size(2)
      return counting(tokens)
    end
    assert.same({ 1, 2, 3, 4 }, ddp.models.generate(model, { 1 }, { eos_token_id = { 5, 4 } }):tolist())
    assert.same({ 1, 2, 3 }, lengths)
  end)

  it("gives a module that fills the cache only the new token, in eval mode", function()
    local Own, lengths = ddp.nn.Module:extend("Own"), {}
    function Own:forward(tokens, options)
      assert(not self.training and not ddp.is_grad_enabled())
      options.past_key_values.seen, lengths[#lengths + 1] = true, tokens:size(2)
      return counting(tokens)
    end
    local model = Own()
    assert.same({ 3, 4, 5, 1, 2 }, ddp.models.generate(model, { 3, 4 }, 3):tolist())
    assert.same({ { 2, 1, 1 }, true }, { lengths, model.training })
  end)

  it("names what is wrong", function()
    refuses("model must be a function", ddp.models.generate, 3, { 1 })
    refuses("input_ids has 2.5, but token ids are whole", ddp.models.generate, counting, { { 1, 2 }, { 3, 2.5 } })
    refuses("input_ids has inf", ddp.models.generate, counting, { math.huge })
    refuses("repetition_penalty must be above 0", ddp.models.generate, counting, { 1 }, { repetition_penalty = 0 })
    refuses("the shape of the model's logits must be {1, tokens, vocabulary}", ddp.models.generate, function(tokens)
      return tokens
    end, { 1 })
  end)
end)
