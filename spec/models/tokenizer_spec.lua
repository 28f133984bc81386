-- The expected pieces and ids are those of Hugging Face's tokenizers: see fixtures/make.py and
-- fixtures/tokenizers/make.py.
local ddp = require("ddp")
local disk = require("ddp.models.disk")
local new_reader = require("ddp.models.tokenizer.reader")
local process = require("spec.support.process")
local read_pre_tokenizer = require("ddp.models.tokenizer.pre_tokenizers")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local TINY = "spec/models/fixtures/tiny"
local CASES = disk.read_json("spec", "spec/models/fixtures/tokens.json")
local STORED = assert(utils.readfile(TINY .. "/tokenizer.json"))

local function assert_encodes_cases(tokenizer)
  for _, case in ipairs(CASES) do
    local ids = tokenizer:encode(case.text)
    assert.equal(case.text, tokenizer:decode(ids))
    for position, id in ipairs(ids) do
      ids[position] = id - 1
    end
    assert.same(case.ids, ids)
  end
end

describe("gpt2_tokenizer", function()
  local tokenizer = ddp.models.gpt2_tokenizer(TINY)

  it("gives a batch that a language model takes whole", function()
    local batch, model = tokenizer({ "the cat" }, { return_tensors = true }), ddp.models.gpt2({ pretrained = TINY })
    batch.input_ids, batch.attention_mask = batch.input_ids:to(tensors.device), batch.attention_mask:to(tensors.device)
    model:to(tensors.device):eval()
    tensors.assert_close(model(batch), model(batch.input_ids))
  end)

  it("cuts text where Hugging Face's does", function()
    local split = read_pre_tokenizer({ type = "ByteLevel", add_prefix_space = false }, new_reader("spec", "")).split
    for _, case in ipairs(CASES) do
      assert.same(case.pieces, split(case.text))
    end
  end)

  it("gives its ids plus 1, from tokenizer.json", function()
    assert_encodes_cases(tokenizer)
    assert.equal(1, tokenizer.eos_token_id)
    assert.equal(disk.read_json("spec", TINY .. "/config.json").vocab_size, tokenizer.vocab_size)
  end)

  it("gives the same from vocab.json and merges.txt", function()
    local lines = { "#version: 0.2" }
    for _, merge in ipairs(disk.read_json("spec", TINY .. "/tokenizer.json").model.merges) do
      lines[#lines + 1] = table.concat(merge, " ")
    end
    process.with_folder({
      ["vocab.json"] = STORED:match('"vocab":(.*),"merges"'),
      ["merges.txt"] = table.concat(lines, "\r\n"),
      ["added_tokens.json"] = ('{"<pad>": %d, "<pad>s": %d}'):format(
        tokenizer.vocab_size - 2,
        tokenizer.vocab_size - 1
      ),
    }, function(folder)
      assert_encodes_cases(ddp.models.gpt2_tokenizer(folder))
    end)
  end)

  it("adds no tokens and ends with GPT-2's, where `tokenizer` follows the config", function()
    process.with_folder({
      ["vocab.json"] = '{"<|endoftext|>": 0, "a": 1, "b": 2, "<s>": 3}',
      ["added_tokens.json"] = '{"</s>": 4}',
      ["merges.txt"] = "",
      ["tokenizer_config.json"] = [[{"add_bos_token": true, "add_eos_token": true, "bos_token": {"content": "<s>"},
        "eos_token": "</s>"}]],
    }, function(folder)
      ddp.models.tokenizer(folder):save_pretrained(folder .. "/saved")
      for _, path in ipairs({ folder, folder .. "/saved" }) do
        local plain, full = ddp.models.gpt2_tokenizer(path), ddp.models.tokenizer(path)
        assert.same({ { 2 }, 1 }, { plain:encode("a"), plain.eos_token_id })
        assert.same({ { 4, 2, 5 }, 5 }, { full:encode("a"), full.eos_token_id })
        local pair = plain("a", { text_pair = "b", add_special_tokens = true })
        assert.same({ { 4, 2, 5, 4, 3, 5 }, { 1, 1, 1, 2, 2, 2 } }, { pair.input_ids, pair.token_type_ids })
      end
    end)
  end)

  it("gives back any bytes, and very long words", function()
    math.randomseed(1)
    local bytes = {}
    for position = 1, 5000 do
      bytes[position] = string.char(math.random(0, 255))
    end
    for _, text in ipairs({ table.concat(bytes), "cut \226\130", "\237\160\128", ("ab"):rep(50000) }) do
      assert.is_true(text == tokenizer:decode(tokenizer:encode(text)))
    end
  end)

  it("decodes tensors and single ids, and can leave out special tokens", function()
    local ids = ddp.tensor(tokenizer:encode("a<|endoftext|>b<pad>"), "int64")
    assert.equal("ab<pad>", tokenizer:decode(ids, { skip_special_tokens = true }))
    assert.equal("<|endoftext|>", tokenizer:decode(1))
    tensors.assert_raises(function()
      tokenizer:decode({ 1, 0 })
    end, "ids[2] is 0, but token ids count from 1")
  end)
end)

local STYLES = "spec/models/fixtures/tokenizers/"

local function from_zero(ids)
  return (ddp.tensor(ids, "int64") - 1):tolist()
end

local function assert_like_python(tokenizer, style)
  local cases = ddp.data.JsonLines(STYLES .. style .. ".jsonl")
  for index = 1, cases:size() do
    local case = cases:get(index)
    tokenizer.truncation_side = case.side or "right"
    local encoded = tokenizer(case.text, { text_pair = case.pair, max_length = case.max_length })
    assert.same(case.ids, from_zero(encoded.input_ids), style .. ": " .. case.text)
    assert.same(case.type_ids, case.pair and from_zero(encoded.token_type_ids))
    -- Python puts U+FFFD where a truncation has cut a character.
    if not case.decoded:find("\239\191\189") then
      assert.equal(case.decoded, tokenizer:decode(encoded.input_ids))
      assert.equal(case.plain, tokenizer:decode(encoded.input_ids, { skip_special_tokens = true }))
    end
  end
end

local function load_from(files)
  local tokenizer
  process.with_folder(files, function(folder)
    tokenizer = ddp.models.tokenizer(folder)
  end)
  return tokenizer
end

describe("tokenizer", function()
  local bert, llama = ddp.models.tokenizer(STYLES .. "bert.json"), ddp.models.tokenizer(STYLES .. "llama3.json")

  it("gives Hugging Face's ids and texts in each style, also for pairs that are truncated", function()
    for style in ("bert wordpiece llama3 qwen2 roberta falcon gpt4o behaviors"):gmatch("%S+") do
      assert_like_python(ddp.models.tokenizer(STYLES .. style .. ".json"), style)
    end
  end)

  it("gives the same from BERT's vocab.txt", function()
    local lines = {}
    for token, id in pairs(disk.read_json("spec", STYLES .. "bert.json").model.vocab) do
      lines[id + 1] = token
    end
    assert_like_python(load_from({ ["vocab.txt"] = table.concat(lines, "\r\n") }), "bert")
  end)

  it("pads a batch on either side, and only when asked", function()
    local cls, sep, pad, x = bert.cls_token_id, bert.sep_token_id, bert.pad_token_id, bert:convert_tokens_to_ids("x")
    assert.same({ 3, 4, 1 }, { cls, sep, pad })
    local batch = bert({ "x", "" }, { text_pair = { "x x", "X" }, padding = true, return_tensors = true })
    assert.same({ { cls, x, sep, x, x, sep }, { cls, sep, x, sep, pad, pad } }, batch.input_ids:tolist())
    assert.same({ { 1, 1, 1, 1, 1, 1 }, { 1, 1, 1, 1, 0, 0 } }, batch.attention_mask:tolist())
    assert.same({ { 1, 1, 1, 2, 2, 2 }, { 1, 1, 2, 2, 1, 1 } }, batch.token_type_ids:tolist())
    assert.same({ "x x x", "x" }, bert:batch_decode(batch.input_ids, { skip_special_tokens = true }))
    local options = { padding = true, padding_side = "left", pad_to_multiple_of = 4 }
    assert.same({ pad, cls, x, sep }, bert("x", options).input_ids)
    assert.same({ cls, x, sep, pad, pad }, bert("x", { padding = "max_length", max_length = 5 }).input_ids)
    options = { text_pair = "x x x", truncation = "only_second", max_length = 7 }
    assert.same({ cls, x, x, x, sep, x, sep }, bert:encode("x x x", options))
    assert.same({ x }, bert:encode("x", { add_special_tokens = false }))
    assert.same({ cls, x, sep }, bert:encode(("y"):gsub("y", "x")))

    local stored = disk.read_json("spec", STYLES .. "bert.json")
    stored.truncation, stored.padding = { max_length = 3 }, { strategy = { Fixed = 9 }, direction = "Left" }
    local fixed = load_from({ ["tokenizer.json"] = ddp.json.encode(stored) })
    assert.same({ cls, x, x, sep }, fixed:encode("x x"))
    assert.equal("left", fixed.padding_side)
  end)

  it("takes special tokens from the config files, and saves them", function()
    local tokenizer = load_from({
      ["tokenizer.json"] = utils.readfile(STYLES .. "qwen2.json"),
      ["tokenizer_config.json"] = [[{"bos_token": null, "model_max_length": 1000000000000000019884624838656,
        "chat_template": "kept", "additional_special_tokens": ["<new>"]}]],
      ["special_tokens_map.json"] = '{"eos_token": {"content": "<|im_end|>"}}',
    })
    assert.is_nil(tokenizer.pad_token_id)
    assert.is_nil(tokenizer.model_max_length)
    tokenizer.pad_token = "<new>"
    process.with_folder({}, function(folder)
      tokenizer:save_pretrained(folder .. "/export")
      for _, each in ipairs({ tokenizer, ddp.models.tokenizer(folder .. "/export") }) do
        assert.same({ 2, 421, 421 }, { each.eos_token_id, each.pad_token_id, each.vocab_size })
        assert.same({ 421, 2 }, each:encode("<new><|im_end|>"))
        assert.is_nil(each.bos_token)
      end
      assert.equal("kept", disk.read_json("spec", folder .. "/export/tokenizer_config.json").chat_template)
    end)
  end)

  it("takes long runs, which quadratic code would not finish", function()
    local qwen = ddp.models.tokenizer(STYLES .. "qwen2.json")
    local marks = qwen:decode(qwen:encode("x" .. ("\204\129\204\150"):rep(50000)))
    assert.is_true(marks == "x" .. ("\204\150"):rep(50000) .. ("\204\129"):rep(50000))
    for _, text in ipairs({ (" "):rep(100000) .. "x", ("\255"):rep(100000), ("<|eot_id"):rep(10000) }) do
      assert.is_true(text == llama:decode(llama:encode(text), { skip_special_tokens = true }))
    end
    assert.same({ "[UNK]" }, bert:tokenize(("x"):rep(100000)))
  end)

  it("names each part that it lacks, and what is wrong with a file", function()
    local function split(pattern)
      return { pre_tokenizer = { type = "Split", behavior = "Isolated", pattern = { Regex = pattern } } }
    end
    for text, changes in pairs({
      ["the normalizer Precompiled, the pre_tokenizer Metaspace, the decoder Fuse, the model Unigram"] = {
        normalizer = { type = "Sequence", normalizers = { { type = "NFC" }, { type = "Precompiled" } } },
        pre_tokenizer = { type = "Metaspace" },
        decoder = { type = "Fuse" },
        model = { type = "Unigram" },
      },
      ["BPE with byte_fallback, BPE with dropout"] = {
        model = { type = "BPE", vocab = { a = 0 }, byte_fallback = true, dropout = 0.1 },
      },
      ["the post_processor Other"] = { post_processor = { type = "Other" } },
      ["the pattern a\\h of Split (\\h)"] = split("a\\h"),
      ["(&&)"] = split("[a-z&&[^b]]"),
      ["missing closing parenthesis"] = split("(a"),
      ["merge 1 is not"] = { model = { vocab = { a = 0 }, merges = { "a a" } } },
      ["an id must be a whole number"] = { model = { vocab = { a = -1 }, merges = {} } },
      ["lowercase of BertNormalizer must be a boolean"] = { normalizer = { type = "BertNormalizer" } },
      ["is not JSON"] = STORED:sub(1, 500),
    }) do
      local stored = ddp.json.decode(STORED)
      for name, part in pairs(type(changes) == "table" and changes or {}) do
        stored[name] = part
      end
      local content = type(changes) == "table" and ddp.json.encode(stored) or changes
      process.with_folder({ ["tokenizer.json"] = content }, function(folder)
        tensors.assert_raises(function()
          ddp.models.tokenizer(folder)
        end, text)
      end)
    end
  end)

  it("works, or raises its own message, whichever value of a file is changed", function()
    math.randomseed(1)
    local values =
      { ddp.json.null, true, false, -1, 0.5, 3, 2 ^ 40, "", "x", "[", { 1 }, { {} }, { type = "Split" }, {} }
    local function change(node)
      local keys = require("pl.tablex").keys(node)
      table.sort(keys)
      local key = keys[math.random(#keys)]
      if type(node[key]) == "table" and next(node[key]) and math.random() < 0.85 then
        return change(node[key])
      end
      node[key] = values[math.random(#values)]
    end
    process.with_folder({}, function(folder)
      for round = 1, tonumber(os.getenv("DDP_FUZZ_CALLS")) or 100 do
        local style = ({ "bert", "wordpiece", "llama3", "roberta", "behaviors" })[round % 5 + 1]
        local stored = ddp.json.decode(utils.readfile(STYLES .. style .. ".json"))
        change(stored)
        utils.writefile(folder .. "/tokenizer.json", ddp.json.encode(stored))
        local succeeded, message = pcall(function()
          local tokenizer = ddp.models.tokenizer(folder)
          tokenizer:decode(tokenizer:encode("The caf\195\169 <mask> 12", { text_pair = "x" }))
        end)
        assert(succeeded or message:find("^[^ ]*tokenizer_spec.lua:%d+: %a+: "), message)
      end
    end)
  end)

  it("refuses calls that it cannot answer", function()
    for text, call in pairs({
      ["text[2] is not UTF-8: byte 4 is 0xE9"] = { bert, { "tea", "caf\233" } },
      ["tokenizer.pad_token = tokenizer.eos_token"] = { llama, { "a" }, { padding = true } },
      ["give padding = true"] = { bert, { "x", "x x" }, { return_tensors = true } },
      ["has no model_max_length"] = { bert, "x", { truncation = true } },
      ["at least the number of special tokens"] = { bert, "x", { max_length = 1 } },
      ["give a second text by name"] = { bert.encode, bert, "x", "y" },
      ["in the vocabulary"] = { bert.convert_tokens_to_ids, bert, "<none>" },
    }) do
      tensors.assert_raises(function()
        call[1](unpack(call, 2))
      end, text)
    end
  end)
end)
