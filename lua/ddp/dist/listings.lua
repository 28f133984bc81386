--- Lets ranks find out that they share a data set's batches but have listed different files for it.
---
--- A data set notes its listing whenever a loader fetches from it, and the notes ride in the next step's message, so a
--- loader sends nothing. They count only if all ranks fetched from as many data sets in the same epochs: a rank that
--- evaluated alone meanwhile puts the check off by one step.
local errors = require("ddp.errors")
local plain = require("ddp.dist.plain")

local C = require("ddp.native").C

local MODULUS = 4294967291

---@class ddp.dist.Listing
---@field digest integer
---@field summary string for the message

local listings = {}

--- By data set, since the last step.
---@type table<table, { listing: ddp.dist.Listing, epoch: integer }>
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

---@param dataset table
---@param listing ddp.dist.Listing
---@param epoch integer
function listings.note(dataset, listing, epoch)
  noted[dataset] = { listing = listing, epoch = epoch }
end

--- What ranks compare.
---@return integer occasion
---@return integer digest
function listings.ballot()
  local occasion, digest = 0, 0
  for _, note in pairs(noted) do
    occasion, digest = occasion + note.epoch + 2 ^ 32, digest + note.listing.digest
  end
  return occasion, digest
end

function listings.forget()
  for dataset in pairs(noted) do
    noted[dataset] = nil
  end
end

--- All active ranks of the group call it when their digests differed.
---@param group integer
function listings.raise(group)
  local summaries = {}
  for _, note in pairs(noted) do
    summaries[#summaries + 1] = note.listing.summary
  end
  table.sort(summaries)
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
    "step: the ranks share a loader's batches, but have listed different files, so nothing was changed:\n%s\n"
      .. "Give every host the same files, under the same names.",
    table.concat(lines, "\n")
  )
end

return listings
