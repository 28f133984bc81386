-- The layers of lua/ddp, which layering.lua checks.
return {
  -- From lowest to highest. A name is a folder or a file of lua/ddp, without ".lua", and uses only those before it.
  -- Names in one list are peers, which do not use each other.
  order = {
    "internal",
    "tensor",
    "autograd",
    "init",
    "dist",
    { "nn", "optim" },
    "data",
    "parallel",
    "checkpoint",
    "models",
    "testing",
    "tools",
  },
  -- What a module may use against that order: ["ddp.from"] = { "ddp.to" }, each with its reason in a comment.
  exceptions = {},
}
