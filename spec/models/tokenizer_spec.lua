-- The expected pieces and ids are those of Hugging Face's tokenizers: see fixtures/make.py.
local ddp = require("ddp")
local disk = require("ddp.models.disk")
local pieces_of = require("ddp.models.tokenizer.pieces")
local process = require("spec.support.process")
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

  it("cuts text where Hugging Face's does", function()
    for _, case in ipairs(CASES) do
      local pieces = {}
      for piece in pieces_of(case.text) do
        pieces[#pieces + 1] = piece
      end
      assert.same(case.pieces, pieces)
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

  it("refuses files that it would not follow exactly", function()
    for text, content in pairs({
      ["has a normalizer"] = STORED:gsub('"normalizer":null', '"normalizer":{"type":"NFC"}'),
      ["another rule"] = STORED:gsub('"use_regex":true', '"use_regex":false'),
      ["merge 1 is not"] = STORED:gsub('"merges":%[', '%0["no","such"],'),
      ["is not JSON"] = STORED:sub(1, 500),
    }) do
      process.with_folder({ ["tokenizer.json"] = content }, function(folder)
        tensors.assert_raises(function()
          ddp.models.gpt2_tokenizer(folder)
        end, text)
      end)
    end
  end)
end)
