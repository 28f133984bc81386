--- Lets ranks find out that they share a loader's batches, but have other files for it or another order.
---
--- Loaders and data sets note their listings at each fetch, and the notes ride in the next step's message, so a loader
--- sends nothing. They count only if all ranks fetched from as many loaders, up to the same places: a rank that
--- evaluated alone meanwhile puts the check off by one step.
local errors = require("ddp.internal.errors")
local plain = require("ddp.dist.host_collectives")

local C = require("ddp.internal.native").C

local MODULUS = 4294967291

---@class ddp.dist.Listing
---@field digest integer
---@field summary string for the message
---@field advice string? what to do if ranks differ in it

local listings = {}

--- By loader or data set, since the last step.
---@type table<table, { listing: ddp.dist.Listing, place: integer }>
local noted = setmetatable({}, { __mode = "k" })

--- Extends a digest, which starts as 0.
---@param digest integer
---@param text string
---@param first integer the position in `text` to start at
---@return integer
function listings.digest(digest, text, first)
  for position = first, #text do
    digest = (digest * 1000003 + text:byte(position)) % MODULUS
  end
  return digest
end

---@param owner table a loader or a data set
---@param listing ddp.dist.Listing
---@param place integer how far a loader has come in its epoch
function listings.note(owner, listing, place)
  noted[owner] = { listing = listing, place = place }
end

--- What ranks compare.
---@return integer occasion
---@return integer digest
function listings.ballot()
  local occasion, digest = 0, 0
  for _, note in pairs(noted) do
    occasion, digest = occasion + note.place + 2 ^ 32, digest + note.listing.digest
  end
  return occasion, digest
end

function listings.forget()
  for owner in pairs(noted) do
    noted[owner] = nil
  end
end

--- All active ranks of the group call it when their digests differed.
---@param group integer
function listings.raise(group)
  local summaries, advice = {}, {}
  for _, note in pairs(noted) do
    summaries[#summaries + 1] = note.listing.summary
    if note.listing.advice and not advice[note.listing.advice] then
      advice[#advice + 1], advice[note.listing.advice] = note.listing.advice, true
    end
  end
  table.sort(summaries)
  table.sort(advice)
  listings.forget()
  local own = ("  rank %d  %s"):format(C.ddp_job_rank(), table.concat(summaries, "; "))
  local lines, is_shown = {}, {}
  for _, line in ipairs(plain.gather_texts("step", own, group)) do
    local summary = line:match("^  rank %d+  (.*)$")
    if summary and not is_shown[summary] then
      lines[#lines + 1], is_shown[summary] = line, true
    end
  end
  errors.raise(
    "step: the ranks share a loader's batches, but list its samples differently, so nothing was changed:\n%s\n%s",
    table.concat(lines, "\n"),
    table.concat(advice, "\n")
  )
end

return listings
