local ddp = require("ddp")
local disk = require("ddp.models.disk")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local support = require("spec.models.support")
local tensors = require("spec.support.tensors")

local nn, models = ddp.nn, ddp.models
local F, lora = nn.functional, models.lora
local assert_close, refuses, ids, FIXTURES = tensors.assert_close, support.refuses, support.ids, support.FIXTURES

local BASES = {
  llama = { pretrained = FIXTURES .. "llama_untied" },
  gpt2 = { pretrained = FIXTURES .. "untied" },
  bert = { pretrained = FIXTURES .. "bert", num_labels = 3 },
}

local function trained_names(model)
  local names = {}
  for name, parameter in model:named_parameters() do
    names[#names + 1] = parameter.requires_grad and name or nil
  end
  return names
end

local function shake(model)
  for _, name in ipairs(trained_names(model)) do
    nn.init.normal_(model:get_parameter(name), 0, 0.3)
  end
  return model
end

describe("lora", function()
  before_each(function()
    ddp.manual_seed(1)
  end)

  for family, options in pairs(BASES) do
    local name = "lora_" .. family

    it("has the logits and gradients of peft, writes its files, and merges: " .. family, function()
      local model = lora(models[family](options), { pretrained = FIXTURES .. name })
      support.assert_logits(model(ids), name)
      local loss = family == "bert" and F.cross_entropy(model(ids), ddp.tensor({ 3, 1 }, "int64")) or model:loss(ids)
      support.assert_gradients(model, loss, name)
      process.with_folder({}, function(folder)
        model:save_pretrained(folder)
        local pefts = ddp.load(FIXTURES .. name .. "/adapter_model.safetensors")
        for key, tensor in pairs(ddp.load(folder .. "/adapter_model.safetensors")) do
          assert_close(tensor, pefts[key], 0)
        end
        support.assert_logits(lora(models[family](options), { pretrained = folder })(ids), name)
        refuses("holds adapters", model:merge().save_pretrained, model, folder)
        model:save_pretrained(folder .. "/merged")
        local merged = models[family]({ pretrained = folder .. "/merged", num_labels = options.num_labels })
        support.assert_logits(merged(ids), name)
        assert.is_nil(model.merge)
        refuses("holds a whole model", lora(merged).save_pretrained, merged, folder .. "/merged")
      end)
    end)
  end

  it("starts as the model was, and trains only adapters and a classifier", function()
    local model = models.bert(BASES.bert)
    local before = model(ids)
    assert.equal(model, lora(model, { target_modules = { "1.attention.self.key" }, lora_dropout = 0.5 }))
    assert_close(model(ids), before, 0)
    local layer = "bert.encoder.layer.1.attention.self.key"
    local expected = { layer .. ".lora_A.weight", layer .. ".lora_B.weight", "classifier.weight", "classifier.bias" }
    assert.same(expected, trained_names(model))
    assert.equal(2 * 7, #trained_names(lora(models.llama(BASES.llama), { target_modules = "all-linear" })))
  end)

  it("leaves a tied embedding alone when the head is merged or trained", function()
    local model = shake(lora(models.llama({ pretrained = FIXTURES .. "llama" }), { target_modules = { "lm_head" } }))
    local before = model(ids)
    assert_close(model:merge()(ids), before, 1e-4)
    model = lora(models.llama({ pretrained = FIXTURES .. "llama" }), { modules_to_save = { "lm_head" } })
    assert.same({ true, false }, { model.lm_head.weight.requires_grad, model.model.embed_tokens.weight.requires_grad })
  end)

  it("trains float32 adapters on bfloat16 weights", function()
    local base = models.llama({ pretrained = BASES.llama.pretrained, dtype = "bfloat16" })
    local model = lora(base, { pretrained = FIXTURES .. "lora_llama" })
    model:loss(ids):backward()
    for _, name in ipairs(trained_names(model)) do
      local gradient = model:get_parameter(name).grad
      assert.equal("float32", gradient.dtype)
      tensors.assert_close_to_largest(gradient, support.expected["lora_llama.grad." .. name], 0.1)
    end
    tensors.assert_close_to_largest(model:merge()(ids):float(), support.expected["lora_llama.logits"], 0.05)
  end)

  it("serves a user's own model, and its copies and checkpoints", function()
    local function own()
      ddp.manual_seed(2)
      return lora(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), { target_modules = { "2" }, r = 1 })
    end
    local model, again, x = shake(own()), own(), ddp.randn(5, 3)
    assert_close(ddp.deepcopy(model):merge()(x), model(x))
    process.with_folder({}, function(folder)
      ddp.checkpoint.save(folder .. "/run", { model = model })
      ddp.checkpoint.load(folder .. "/run", { model = again })
      assert_close(again(x), model(x), 0)
      again:save_pretrained(folder)
      assert.same({ "2" }, disk.read_json("spec", folder .. "/adapter_config.json").target_modules)
    end)
  end)

  it("names what is wrong, and then leaves the model as it was", function()
    local model = models.llama(BASES.llama)
    refuses('"qproj", which is the name of no module; the linear layers are: q_proj', lora, model, {
      target_modules = { "v_proj", "qproj" },
    })
    refuses("embed_tokens is a Embedding", lora, model, { target_modules = { "embed_tokens" } })
    refuses("target_modules must be a list", lora, nn.Sequential(nn.Linear(1, 1)))
    local shared = nn.Linear(1, 1)
    refuses("0 has other names too", lora, nn.Sequential(shared, shared), { target_modules = "all-linear" })
    refuses("give it to ddp.models.lora", models.llama, { pretrained = FIXTURES .. "lora_llama" })
    refuses("r must be left out with pretrained", lora, model, { r = 2, pretrained = FIXTURES .. "lora_llama" })
    for text, entries in pairs({
      ["use_dora = true"] = { use_dora = true },
      ["has rank_pattern"] = { rank_pattern = { q_proj = 4 } },
      ['peft_type = "IA3"'] = { peft_type = "IA3" },
      ['init_lora_weights = "pissa"'] = { init_lora_weights = "pissa" },
      ["has shape {2, 16}, but the model's has {3, 16}"] = { r = 3 },
    }) do
      support.with_entries("lora_llama", "adapter_config.json", entries, function(folder)
        refuses(text, lora, model, { pretrained = folder })
      end)
    end
    assert.equal(#model:parameters(), #trained_names(model))
    refuses("has an adapter already", lora, lora(model))
  end)
end)

describe("save_pretrained", function()
  local function save_and_load(ddp, on_ranks, folder, options) -- luacheck: ignore 431
    local dist, save, writes = ddp.dist, ddp.save, 0
    local model = ddp.nn.DDP(ddp.models.llama(options):to(dist.device()))
    ddp.save = function(...)
      writes = writes + 1
      return save(...)
    end
    for _ = 1, 2 do
      model.model.norm.weight:detach():add_(1)
      model:save_pretrained(folder)
      on_ranks.assert_close(ddp.models.llama({ pretrained = folder }):state_dict(), model:state_dict(), 0)
      dist.barrier()
    end
    assert(dist.all_reduce(ddp.tensor(writes)):item() == 2)
    if dist.rank() == 1 then
      model:save_pretrained(folder .. "/alone")
      assert(ddp.load(folder .. "/alone/model.safetensors")["lm_head.weight"])
    end
  end

  it("writes once when all ranks call it, is done on each when it returns, and may be called on one", function()
    process.with_folder({}, function(folder)
      ranks.run(3, save_and_load, { values = { folder, BASES.llama } })
    end)
  end)
end)
