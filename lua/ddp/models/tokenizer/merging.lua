--- Byte-pair encoding of one piece: the neighbours whose rule ranks first are merged, the leftmost first, until no rule
--- applies. Candidates wait in a heap, so that n bytes take n log n steps. One that is out of date is passed over.
local POSITIONS = 2 ^ 31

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

---@param ranks table<integer, table<integer, integer>> of the rule for a left and a right token
---@param results integer[] the token that the rule of each rank makes
---@param tokens any[] one for each byte; it is used up
---@return integer[]
return function(ranks, results, tokens)
  local count, heap, size, before, after = #tokens, {}, 0, {}, {}
  local function rank_at(position)
    local rules = ranks[tokens[position]]
    return rules and rules[tokens[after[position]]]
  end
  local function offer(position)
    local rank = rank_at(position)
    if rank then
      size = size + 1
      push(heap, size, rank * POSITIONS + position)
    end
  end
  for position = 1, count do
    before[position], after[position] = position - 1, position + 1
    offer(position)
  end
  while size > 0 do
    size = size - 1
    local entry = pop(heap, size)
    local rank, position = math.floor(entry / POSITIONS), entry % POSITIONS
    if rank_at(position) == rank then
      local right = after[position]
      tokens[position], tokens[right] = results[rank], false
      after[position], before[after[right]] = after[right], position
      offer(before[position])
      offer(position)
    end
  end
  local merged = {}
  for position = 1, count do
    merged[#merged + 1] = tokens[position] or nil
  end
  return merged
end
