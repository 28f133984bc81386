-- scripts/examples/finetune_llm.lua and classify_text.lua, on tiny models.
local ddp = require("ddp")
local disk = require("ddp.models.disk")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local support = require("spec.models.support")

local function llama_files()
  local files = support.files_of("llama")
  files["tokenizer.json"] = disk.read("spec", support.FIXTURES .. "tiny/tokenizer.json")
  files["tokenizer_config.json"] = '{"eos_token": "<|endoftext|>"}'
  return files
end

local function finetune(ddp, on_ranks, folder, pytorchs, variant) -- luacheck: ignore 431
  package.path = "scripts/examples/?.lua;" .. package.path
  local function run(words)
    words = "--pretrained FOLDER --data spec/models/fixtures/chats.jsonl --lr 0.01 --steps 5 " .. words
    _G.arg = require("pl.stringx").split((words:gsub("FOLDER", folder)))
    _G.arg[0] = "scripts/examples/finetune_llm.lua"
    return dofile(_G.arg[0])
  end
  local losses = run("--max-length 48 --eval-chats 0 --sample 0 --micro-batch-size 2 " .. variant).losses
  on_ranks.assert_close(losses, pytorchs, 1e-5)
  assert(ddp.dist.stats().gathers == 0)

  local adapting = "--lora --lora-r 2 --batch-size 3 --max-length 72 --eval-chats 1 --sample 2 "
  local alone, calls = ddp.dist.solo(run, adapting), 0
  adapting = adapting .. variant .. " "
  ddp.checkpoint.requested = function()
    calls = calls + 1
    return calls == 3
  end
  assert(#run(adapting .. "--checkpoint FOLDER/run").losses == 3)
  local resumed = run(adapting .. "--checkpoint FOLDER/run --merge --save FOLDER/out").losses
  on_ranks.assert_close({ resumed[3] or 0, resumed[4], resumed[5] }, { 0, alone.losses[4], alone.losses[5] }, 1e-4)
  local ids = ddp.tensor({ ddp.models.tokenizer(folder .. "/out"):encode("one two") }, "int64", ddp.dist.device())
  local exported = ddp.models.llama({ pretrained = folder .. "/out", device = ddp.dist.device() })
  on_ranks.assert_close(exported(ids), ddp.dist.solo(alone.model, ids), 1e-3)
end

describe("finetune_llm.lua", function()
  local variants =
    { [2] = "--recompute", [3] = require("spec.support").device == "cpu" and "--shard parameters" or nil }
  for count, variant in pairs(variants) do
    local title = "has PyTorch's losses on %d ranks with %s, and resumes and exports what one process learns"
    it(title:format(count, variant), function()
      process.with_folder(llama_files(), function(folder)
        local values = { folder, support.expected["finetuning.losses"]:tolist(), variant }
        local output = ranks.run(count, finetune, { values = values })
        assert.truthy(output:find("stopped on request.*resumed after step 3\nevaluation: loss.*\n> "), output)
      end)
    end)
  end

  it("names the line of a chat that it cannot use", function()
    local files = llama_files()
    files["bad.jsonl"] = '{"prompt": "a", "completion": "b"}\n\n{"messages": [{"role": "user"}]}\n'
    process.with_folder(files, function(folder)
      local arguments = { "--pretrained", folder, "--data", folder .. "/bad.jsonl" }
      local result = process.run_script("scripts/examples/finetune_llm.lua", { arguments = arguments })
      process.assert_failed(result, "bad.jsonl", "line 3", 'message 1 needs a "role" and a "content"')
    end)
  end)

  it("stops before the first step of a run that would be in vain", function()
    local files = llama_files()
    files["late.jsonl"] = ('{"prompt": "a", "completion": "b"}\n'):rep(2000) .. "{}"
    files["adapters/adapter_config.json"] = "{}"
    process.with_folder(files, function(folder)
      ranks.run(1, function(ddp, _, folder) -- luacheck: ignore 431 432
        package.path = "scripts/examples/?.lua;" .. package.path
        local function run(words)
          words = "--pretrained FOLDER --data spec/models/fixtures/chats.jsonl --steps 1 --sample 1 " .. words
          _G.arg = require("pl.stringx").split((words:gsub("FOLDER", folder)))
          _G.arg[0] = "scripts/examples/finetune_llm.lua"
          return dofile(_G.arg[0])
        end
        run("--checkpoint FOLDER/run --save FOLDER/out")
        assert(ddp.models.llama({ pretrained = folder .. "/out" }).config.eos_token_id == 1)
        ddp.optim.AdamW.step = function()
          error("it took a step")
        end
        for words, message in pairs({
          ["--data FOLDER/late.jsonl --batch-size 1 --eval-chats 0"] = "line 2001",
          ["--max-length 4"] = "cuts off 5 of 5 chats looked at; 5 have no token of an answer left",
          ["--dtype bfloat16"] = "add --lora",
          ["--save FOLDER/adapters"] = "a folder each",
          ["--save FOLDER/out --lora"] = "a folder each",
          ["--save FOLDER/late.jsonl"] = "is a file, not a folder",
          ["--checkpoint FOLDER/run --seed 1"] = "a run with --seed 0 --lr 0.0001",
          ["--checkpoint FOLDER/run --lr 0.5"] = "a run with --seed 0 --lr 0.0001",
        }) do
          local _, problem = pcall(run, words)
          assert(tostring(problem):find(message, 1, true), words .. ": " .. tostring(problem))
        end
      end, { values = { folder } })
    end)
  end)
end)

describe("chat_format.lua", function()
  local chat_format = dofile("scripts/examples/chat_format.lua")
  local ANSWER = '{"role": "assistant", "content": "b", "tool_calls": []}'

  local function messages(line)
    return chat_format.messages(ddp.json.decode((line:gsub("ANSWER", ANSWER)), { null_as_nil = true }))
  end

  it("keeps a line's system message, and learns the answers whose weight is not 0", function()
    local tokenizer = ddp.models.tokenizer(support.FIXTURES .. "tiny")
    local encode_chat = chat_format.for_tokenizer(tokenizer)
    for line, text in pairs({
      ['{"messages": null, "system": "s", "prompt": "a", "completion": "b"}'] = "system:\ns$user:\na$assistant:\nb$",
      ['{"messages": [{"role": "assistant", "content": "a", "weight": 0}, ANSWER]}'] = "assistant:\na$assistant:\nb$",
    }) do
      local ids, labels = encode_chat(messages(line))
      assert.equal("$" .. text, (tokenizer:decode(ids):gsub("<|endoftext|>", "$")))
      local learned = require("pl.tablex").filter(labels, function(label)
        return label ~= -100
      end)
      assert.equal("b<|endoftext|>", tokenizer:decode(learned))
    end
  end)

  it("refuses what it would leave out or learn wrongly", function()
    for line, message in pairs({
      ['{"messages": [{"role": "Assistant", "content": "a"}, ANSWER]}'] = 'message 1 has the role "Assistant"',
      ['{"messages": [ANSWER, {"role": "assistant", "content": "", "tool_calls": [{}]}]}'] = "message 2 calls a tool",
      ['{"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]}'] = "neither 0 nor 1",
      ['{"messages": [null, ANSWER]}'] = 'message 1 needs a "role"',
      ['{"prompt": "a", "completion": null, "response": "b"}'] = 'has "prompt" (a string), "response" (a string)',
    }) do
      assert.error_matches(function()
        messages(line)
      end, message, 1, true)
    end
  end)
end)

describe("classify_text.lua", function()
  it("makes no class of a label that is null", function()
    process.with_folder({ texts = '{"text": "a", "label": 1}\n{"text": "b", "label": null}' }, function(folder)
      local arguments = { "--pretrained", folder, "--data", folder .. "/texts" }
      local result = process.run_script("scripts/examples/classify_text.lua", { arguments = arguments })
      process.assert_failed(result, "line 2", "not null")
    end)
  end)

  it("learns the classes of texts, and saves their names", function()
    local lines = {}
    for line = 1, 20 do
      lines[line] = ddp.json.encode({ text = (line % 2 == 0 and "b " or "c "):rep(line % 5 + 1), label = line % 2 })
    end
    process.with_folder({ ["texts.jsonl"] = table.concat(lines, "\n") }, function(folder)
      local tokenizer = ddp.models.tokenizer(support.FIXTURES .. "tokenizers/bert.json")
      tokenizer:save_pretrained(folder)
      ddp.manual_seed(1)
      local sizes = { hidden_size = 8, intermediate_size = 8, num_hidden_layers = 1, num_attention_heads = 1 }
      sizes.vocab_size, sizes.initializer_range, sizes.hidden_dropout_prob = tokenizer.vocab_size, 0.3, 0
      ddp.models.bert(sizes):save_pretrained(folder)
      local words = "--pretrained FOLDER --data FOLDER/texts.jsonl --epochs 15 --lr 0.02 --save FOLDER/out"
      local arguments = require("pl.stringx").split((words:gsub("FOLDER", folder)))
      local result = process.run_script("scripts/examples/classify_text.lua", { arguments = arguments, ranks = 2 })
      assert.truthy(process.assert_succeeded(result):find("test accuracy 1.0000 %(4 texts%)\n$"), result.stdout)
      assert.same({ "0", "1" }, ddp.models.bert({ pretrained = folder .. "/out", num_labels = 2 }).config.id2label)
    end)
  end)
end)
