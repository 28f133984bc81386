--- Byte-pair encoding of one word: the neighbours whose rule ranks first are merged, the leftmost first, until no rule
--- applies. Candidates wait in a heap, so that n bytes take n log n steps. One that is out of date is passed over.
local table_new = require("table.new")

--- A candidate is one number, its rank times POSITIONS plus its position; so is a pair of ids.
local POSITIONS, IDS = 2 ^ 31, 2 ^ 25

local merging = { MOST_RULES = 2 ^ 22 - 1 }

---@param left integer
---@param right integer
---@return integer
function merging.pair(left, right)
  return left * IDS + right
end

---@param heap number[]
---@param size integer with the new entry
---@param entry number
local function push(heap, size, entry)
  local place = size
  while place > 1 and heap[bit.rshift(place, 1)] > entry do
    heap[place], place = heap[bit.rshift(place, 1)], bit.rshift(place, 1)
  end
  heap[place] = entry
end

---@param heap number[]
---@param size integer without the entry that is taken
---@return number
local function pop(heap, size)
  local least, entry, place = heap[1], heap[size + 1], 1
  while 2 * place <= size do
    local child = 2 * place
    child = child < size and heap[child + 1] < heap[child] and child + 1 or child
    if heap[child] >= entry then
      break
    end
    heap[place], place = heap[child], child
  end
  heap[place] = entry
  return least
end

---@param heap number[]
---@param size integer
---@param rank integer?
---@param position integer
---@return integer size
local function offer(heap, size, rank, position)
  if not rank then
    return size
  end
  push(heap, size + 1, rank * POSITIONS + position)
  return size + 1
end

---@param ranks table<integer, integer> of the rule for each pair
---@param results integer[] the token that the rule of each rank makes
---@param tokens integer[] one for each character; it is used up
---@return integer[]
function merging.merge(ranks, results, tokens)
  local count, size, pair = #tokens, 0, merging.pair
  local heap, before, after = table_new(count, 0), table_new(count + 1, 0), table_new(count, 0)
  -- No rule has the id 0, which stands beyond both ends and for a token that was merged into another.
  tokens[0], tokens[count + 1] = 0, 0
  for position = 1, count do
    before[position], after[position] = position - 1, position + 1
    size = offer(heap, size, ranks[pair(tokens[position], tokens[position + 1])], position)
  end
  while size > 0 do
    size = size - 1
    local entry = pop(heap, size)
    local rank, position = math.floor(entry / POSITIONS), entry % POSITIONS
    local right = after[position]
    if ranks[pair(tokens[position], tokens[right])] == rank then
      local merged, left, following = results[rank], before[position], after[right]
      tokens[position], tokens[right] = merged, 0
      after[position], before[following] = following, position
      size = offer(heap, size, ranks[pair(tokens[left], merged)], left)
      size = offer(heap, size, ranks[pair(merged, tokens[following])], position)
    end
  end
  local ids, position = {}, 1
  while position <= count do
    ids[#ids + 1], position = tokens[position], after[position]
  end
  return ids
end

return merging
