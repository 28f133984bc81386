-- Run before the specs and before each of their jobs, so that tensors go to the device under test unless one is named.
local ddp = require("ddp")

ddp.set_default_device(ddp.dist.device())
