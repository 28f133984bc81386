local ddp = require("ddp")
local process = require("spec.support.process")
local support = require("spec.models.support")
local tensors = require("spec.support.tensors")

local F, bert = ddp.nn.functional, ddp.models.bert
local assert_close, refuses = tensors.assert_close, support.refuses
local expected, ids = support.expected, support.ids
local mask, types = expected.mask:flip(2), expected.mask + 1

local TUNED, LEGACY = support.FIXTURES .. "bert", support.FIXTURES .. "bert_legacy"

describe("bert", function()
  it("has the logits and gradients of transformers, and the classes' names", function()
    local model = bert({ pretrained = TUNED, num_labels = 3 })
    local logits = model(ids, mask, types)
    support.assert_logits(logits, "bert")
    support.assert_gradients(model, F.cross_entropy(logits, ddp.tensor({ 3, 1 }, "int64")), "bert")
    assert.same({ "low", "fair", "high" }, model.config.id2label)
  end)

  it("gives hidden states without num_labels, from files with any head and with old names", function()
    assert_close(bert({ pretrained = TUNED })(ids), expected["bert.hidden"], 1e-4)
    local model = bert({ pretrained = LEGACY })
    assert_close(model(ids, { token_type_ids = types, attention_mask = mask }), expected["bert_legacy.hidden"], 1e-4)
    assert.is_nil(model.pooler)
  end)

  it("draws the parts that the file lacks from the script's stream", function()
    local function drawn(folder, seed)
      ddp.manual_seed(seed)
      local model = bert({ pretrained = folder, id2label = { "no", "yes" }, initializer_range = 0.5 })
      assert.same({ 2, 2 }, model(ids).shape)
      return model.classifier.weight, model.bert.pooler.dense.weight
    end
    assert_close({ drawn(LEGACY, 1) }, { drawn(LEGACY, 1) }, 0)
    assert_close(select(2, drawn(LEGACY, 1)):std(), 0.5, 0.3)
    assert.is_false(drawn(TUNED, 1):equal((drawn(TUNED, 2))))
    assert_close(select(2, drawn(TUNED, 1)), select(2, drawn(TUNED, 2)), 0)
  end)

  it("saves folders that load back, also of an untrained model", function()
    process.with_folder({}, function(folder)
      local tuned = bert({ pretrained = TUNED, num_labels = 3 })
      for _, model in ipairs({ tuned, bert({ pretrained = LEGACY }), bert(tuned.config):eval() }) do
        model:save_pretrained(folder)
        local again = bert({ pretrained = folder, num_labels = model.config.num_labels })
        assert.same(model.config, again.config)
        assert_close(again(ids, mask, types), model(ids, mask, types), 0)
      end
    end)
  end)

  it("names what is wrong, and what it lacks", function()
    local model = bert({ pretrained = TUNED })
    refuses("a sequence has 12 tokens, but max_position_embeddings is 8", model, ids:tile({ 1, 2 }))
    refuses("the shape of attention_mask must be {2, 6}", model, ids, mask[1])
    refuses("num_labels must be that of id2label", bert, { num_labels = 3, id2label = { "a" } })
    refuses("describes llama, not bert", bert, { pretrained = support.FIXTURES .. "llama" })
    for text, entries in pairs({
      ['position_embedding_type = "relative_key"'] = { position_embedding_type = "relative_key" },
      ["is_decoder = true"] = { is_decoder = true },
      ["that of BertForTokenClassification"] = { architectures = { "BertForTokenClassification" } },
    }) do
      support.with_entries("bert", "config.json", entries, function(folder)
        refuses(text, bert, { pretrained = folder, num_labels = 3 })
      end)
    end
  end)
end)
