--- The post-processors of tokenizer.json. Each is a template, which puts special tokens around one text or a pair.

--- Fixed `ids`, or those of the `text` with this number.
---@alias ddp.models.TemplateItem { ids: integer[]?, text: integer?, type_id: integer }

--- The items for one text, and for two.
---@alias ddp.models.Templates ddp.models.TemplateItem[][]

local FIRST, SECOND = { text = 1, type_id = 1 }, { text = 2, type_id = 2 }

---@param part table
---@param name string
---@param type_id integer
---@param reader ddp.models.TokenizerReader
---@return ddp.models.TemplateItem
local function special(part, name, type_id, reader)
  return { ids = { reader:id(reader:field(part, name, "table")[2]) }, type_id = type_id }
end

---@param part table
---@param name string
---@param texts table<string, integer>
---@param reader ddp.models.TokenizerReader
---@return ddp.models.TemplateItem[]
local function read_template(part, name, texts, reader)
  local items = {}
  for position, entry in ipairs(reader:field(part, name, "table")) do
    reader:demand(type(entry) == "table", "item %d of its %s template is no object", position, name)
    local stored = reader:field(entry, entry.Sequence and "Sequence" or "SpecialToken", "table")
    local id, item = reader:field(stored, "id", "string"), { type_id = reader:id(stored.type_id) }
    if entry.Sequence then
      item.text = texts[id]
      reader:demand(item.text, "its %s template names the sequence %s", name, id)
    else
      item.ids = {}
      local token = reader:field(reader:field(part, "special_tokens", "table"), id, "table")
      for index, stored_id in ipairs(reader:field(token, "ids", "table")) do
        item.ids[index] = reader:id(stored_id)
      end
    end
    items[position] = item
  end
  return items
end

local BUILDERS = {}

--- It changes only offsets.
function BUILDERS.ByteLevel() end

function BUILDERS.TemplateProcessing(part, reader)
  return { read_template(part, "single", { A = 1 }, reader), read_template(part, "pair", { A = 1, B = 2 }, reader) }
end

function BUILDERS.BertProcessing(part, reader)
  local cls, sep = special(part, "cls", 1, reader), special(part, "sep", 1, reader)
  return { { cls, FIRST, sep }, { cls, FIRST, sep, SECOND, special(part, "sep", 2, reader) } }
end

function BUILDERS.RobertaProcessing(part, reader)
  local cls, sep = special(part, "cls", 1, reader), special(part, "sep", 1, reader)
  return { { cls, FIRST, sep }, { cls, FIRST, sep, sep, { text = 2, type_id = 1 }, sep } }
end

---@param part any
---@param reader ddp.models.TokenizerReader
---@return ddp.models.Templates
return function(part, reader)
  local found = reader:steps("post_processor", "processors", BUILDERS, part)
  if #found > 1 then
    reader:lack("a post_processor Sequence with %d templates", #found)
  end
  return found[1] or { { FIRST }, { FIRST, SECOND } }
end
