--- Well-known networks, with the weight names of their usual PyTorch versions.
return { resnet18 = require("ddp.models.resnet") }
