-- The layers of lua/ddp, which layering.lua checks.
return {
  -- From lowest to highest. A name is a folder or a file of lua/ddp, without ".lua", and uses only those before it.
  -- Names in one list are peers, which do not use each other.
  order = {
    "internal",
    "tensor",
    "autograd",
    -- `ddp` itself. Higher layers take tensor functions from it, and require any other module by its own name.
    "init",
    { "cuda", "dist", "distributions", "json", "linalg" },
    { "data", "nn", "optim", "options" },
    "parallel",
    "checkpoint",
    { "models", "swa_utils", "testing" },
    "tools",
  },
  -- What a module may use against that order: ["ddp.from"] = { "ddp.to" }, each with its reason in a comment.
  -- They only load the higher module when a script first needs it.
  exceptions = {
    -- ddp.load_image, ddp.help, ddp.profile and the like. Its table MODULES does the same for ddp.nn and the others.
    ["ddp"] = {
      "ddp.data.load_image",
      "ddp.nn.deepcopy",
      "ddp.parallel.before_step", -- For internal/upcalls.lua: a script may make an optimiser and never use nn.DDP.
      "ddp.tools.logging.grid",
      "ddp.tools.logging.summary_writer",
      "ddp.tools.profile",
      "ddp.tools.reload",
      "ddp.tools.repl.help",
      "ddp.tools.summary",
    },
    -- nn.DDP.
    ["ddp.nn"] = { "ddp.parallel" },
    -- optim.swa_utils.
    ["ddp.optim"] = { "ddp.swa_utils" },
  },
}
