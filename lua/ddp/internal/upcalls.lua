--- What a lower folder needs of a higher one that may not be loaded yet. ddp/init.lua fills it in.
---@class ddp.internal.upcalls
---@field check_steps fun() makes ranks compare their gradients before each step of an optimiser
local upcalls = {}

return upcalls
