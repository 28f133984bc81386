-- Downloads four real models, 750 MB, into Hugging Face's cache. PyTorch's results come from the scripts in fixtures.
local ddp = require("ddp")
local disk = require("ddp.models.disk")
local support = require("spec.models.support")
local tensors = require("spec.support.tensors")

local EXPECTED = disk.read_json("spec", "spec/models/fixtures/published.json")

local function skip_unless_fetched(model, ...)
  for _, name in ipairs({ "config.json", "model.safetensors", ... }) do
    local is_fetched, problem = pcall(ddp.models.hub_file, model, name)
    if not is_fetched then
      assert(problem:find("cannot download") or problem:find("HF_HUB_OFFLINE"), problem)
      pending(problem)
    end
  end
end

local function assert_logits(expected, logits, step, tolerance)
  local picked = logits:index_select(1, ddp.arange(1, logits:numel(), step))
  tensors.assert_close(picked, expected, tolerance or 1e-5)
end

describe("the published weights", function()
  it("of ResNet-18 give timm's logits", function()
    skip_unless_fetched("timm/resnet18.a1_in1k")
    local image = (ddp.arange(3 * 96 * 96):double() * 0.37):sin():float():view(1, 3, 96, 96)
    assert_logits(EXPECTED.resnet, ddp.models.resnet18({ pretrained = true }):eval()(image)[1], 50)
  end)

  it("of DistilGPT2 give the ids, logits and continuation of transformers", function()
    skip_unless_fetched("distilbert/distilgpt2", "tokenizer.json")
    local ids = ddp.tensor(ddp.models.gpt2_tokenizer("distilbert/distilgpt2"):encode(EXPECTED.text), "int64")
    assert.same(EXPECTED.ids, (ids - 1):tolist())
    local model = ddp.models.gpt2({ pretrained = "distilbert/distilgpt2" })
    assert_logits(EXPECTED.gpt, model(ids:view(1, -1))[1][-1], 2500)
    assert.same(EXPECTED.greedy, (model:generate(ids, 5) - 1):tolist())
  end)

  it("of SmolLM2 give the logits and continuation of transformers", function()
    local name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    skip_unless_fetched(name)
    -- It is too large for the emulator.
    local model, greedy =
      ddp.models.llama({ pretrained = name, device = "cpu" }), support.expected["smollm2.greedy"] + 1
    local prompt = greedy:narrow(1, 1, #greedy - 3):cpu()
    local logits = model(prompt:view(1, -1))[1][-1]:to(greedy.device)
    assert_logits(support.expected["smollm2.logits"], logits, 2500, 1e-4)
    assert.same(greedy:tolist(), model:generate(prompt, 3):tolist())
  end)

  it("of MiniLM give the hidden states of transformers", function()
    local name = "sentence-transformers/all-MiniLM-L6-v2"
    skip_unless_fetched(name, "tokenizer.json")
    local tokens = ddp.models.tokenizer(name)(
      { "Yes.", "The trains are late." },
      { padding = true, return_tensors = true }
    )
    assert_logits(support.expected["minilm.hidden"], ddp.models.bert({ pretrained = name })(tokens)[1][2], 20, 1e-4)
  end)
end)
