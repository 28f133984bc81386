--- What a lower folder needs of a higher one that may not be loaded yet. ddp/init.lua fills it in.
---@class ddp.internal.upcalls
---@field check_steps fun() makes ranks compare their gradients before each step of an optimiser
--- Once ddp.func is loaded: `fn` as a function that runs under the functional_calls that are running now.
---@field with_present_stand_ins (fun(fn: function): function)?
local upcalls = {}

return upcalls
