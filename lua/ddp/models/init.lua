--- Well-known networks, with the weight names of their usual PyTorch versions, and the files that they come in.
return {
  resnet18 = require("ddp.models.resnet"),
  gpt2 = require("ddp.models.gpt2"),
  tokenizer = require("ddp.models.tokenizer").load,
  gpt2_tokenizer = require("ddp.models.tokenizer").load_gpt2,
  llama = require("ddp.models.llama"),
  bert = require("ddp.models.bert"),
  lora = require("ddp.models.lora"),
  generate = require("ddp.models.generate"),
  hub_file = require("ddp.models.hub").file,
}
