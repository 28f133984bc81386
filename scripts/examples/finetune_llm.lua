-- Fine-tunes a Llama, such as SmolLM2, on a file with one chat a line:
--
--   {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}
--
--   ddp-lua -n 2 scripts/examples/finetune_llm.lua --data chats.jsonl --lora --checkpoint run.ckpt --save tuned
local chat_format = require("chat_format")
local ddp = require("ddp")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data

local HERE = arg[0]:match("^(.*/)") or ""
local options = ddp.options("Fine-tunes a language model on the answers in a JSONL file of chats.", {
  {
    "--data",
    "path",
    default = HERE .. "data/chats.jsonl",
    help = 'lines of "messages", or "prompt" and "completion"',
  },
  { "--pretrained", "text", default = "HuggingFaceTB/SmolLM2-135M-Instruct", help = "a Llama's name or folder" },
  { "--epochs", "count", default = 1, help = "passes over the chats" },
  { "--steps", "count", help = "updates of the weights, in the place of --epochs" },
  { "--batch-size", "count", default = 8, help = "chats in each update" },
  { "--micro-batch-size", "count", default = 4, help = "the most chats that are taken at once, by all processes" },
  { "--max-length", "count", default = 1024, help = "tokens after which a chat is cut off" },
  { "--lr", "positive", help = "AdamW's highest learning rate (default: 0.0001, or 0.001 with --lora)" },
  { "--lora", "flag", help = "trains only small adapters of the linear layers" },
  { "--lora-r", "count", default = 16, help = "their inner width" },
  { "--shard", { "optimizer", "gradients", "parameters" }, help = "spreads these over the processes, to save memory" },
  { "--dtype", { "float32", "bfloat16", "float64" }, default = "float32", help = "of the pretrained weights" },
  { "--autocast", "flag", help = "computes in bfloat16" },
  { "--recompute", "flag", help = "saves memory by computing each layer again in backward" },
  { "--eval-chats", "integer", help = "chats that are kept for evaluation (default: a tenth, and at most 200)" },
  { "--checkpoint", "path", help = "resumes from this file, and saves it now and then, and on SIGTERM or SIGUSR1" },
  { "--every", "count", default = 200, help = "steps between evaluations and checkpoints" },
  { "--prompt", "text", help = "the question for the sample (default: that of one of the chats)" },
  { "--sample", "integer", default = 60, help = "the most tokens of the sample" },
  { "--save", "path", help = "writes the model, or its adapters, to this folder, for transformers and peft" },
  { "--merge", "flag", help = "adds the adapters to the weights first, and so writes a whole model" },
  { "--seed", "integer", default = 0, help = "decides the adapters, the chats for evaluation, and the order" },
})
local IGNORED, BATCHES_IN_POOL, MOST_EVAL_CHATS, MOST_MEASURED_CHATS = -100, 50, 200, 500
local lr = options.lr or (options.lora and 1e-3 or 1e-4)
if options.dtype == "bfloat16" and not options.lora then
  error("most updates are too small to change a bfloat16 weight; add --lora, or use --autocast instead", 0)
end

-- The data. A chat is read from the file when it is needed, so none is kept in memory.

local chats = data.JsonLines(options.data, { transform = chat_format.messages, null_as_nil = true })
for index = 1, chats:size() do
  chats:get(index) -- A bad line shows now, not after hours.
end
local eval_count = options.eval_chats or math.min(math.floor(chats:size() / 10), MOST_EVAL_CHATS)
if chats:size() <= eval_count then
  error(("%s has %d chats, which leaves none to learn from"):format(options.data, chats:size()), 0)
end
local train_chats, eval_chats = data.random_split(chats, { chats:size() - eval_count, eval_count }, options.seed)

local tokenizer = ddp.models.tokenizer(options.pretrained)
local encode_chat, end_of_turn = chat_format.for_tokenizer(tokenizer)

--- Says what --max-length cuts off, in chats from all over the file.
local function report_lengths()
  local count, cut, lost = math.min(chats:size(), MOST_MEASURED_CHATS), 0, 0
  for place = 1, count do
    local _, labels = encode_chat(chats:get(math.ceil(place * chats:size() / count)))
    local first = 1
    while labels[first] == IGNORED do
      first = first + 1
    end
    cut = cut + (#labels > options.max_length and 1 or 0)
    lost = lost + (first > math.min(#labels, options.max_length) and 1 or 0)
  end
  local report = "--max-length %d cuts off %d of %d chats looked at; %d have no token of an answer left to learn"
  report = report:format(options.max_length, cut, count, lost)
  if lost == count then
    error(report, 0)
  elseif cut > 0 then
    dist.print(report)
  end
end
report_lengths()

--- Pads on the right. No token sees a later one, so that takes no attention mask.
---@param batch ChatMessage[][]
---@return ddp.Tensor ids
---@return ddp.Tensor labels
local function collate(batch)
  local ids, labels = {}, {}
  for row, messages in ipairs(batch) do
    local chat = ddp.tensor({ encode_chat(messages) }, "int64", "cpu")
    ids[row], labels[row] = unpack(chat:narrow(2, 1, math.min(chat:size(2), options.max_length)):unbind(1))
  end
  local pad = nn.utils.rnn.pad_sequence
  return pad(ids, true, end_of_turn), pad(labels, true, IGNORED)
end

--- Batches of chats of like length, which need little padding. The chats are shuffled, those of a pool are sorted by
--- their bytes and cut into batches, and these are shuffled again.
---@param dataset any
---@param batch_size integer
---@return table
local function by_length(dataset, batch_size)
  local function batches_of(pool)
    local lengths = {}
    for position, index in ipairs(pool:tolist()) do
      lengths[position] = 0
      for _, message in ipairs(dataset:get(index)) do
        lengths[position] = lengths[position] + #message.content
      end
    end
    return pool[ddp.tensor(lengths, "int64", "cpu"):argsort()]:split(batch_size)
  end
  local function epoch()
    for _, pool in ipairs(ddp.randperm(dataset:size(), { device = "cpu" }):split(BATCHES_IN_POOL * batch_size)) do
      local batches = batches_of(pool)
      while #batches > 0 do
        coroutine.yield(table.remove(batches, math.random(#batches)):tolist())
      end
    end
  end
  return {
    size = function()
      return math.ceil(dataset:size() / batch_size)
    end,
    iterate = function()
      return coroutine.wrap(epoch)
    end,
  }
end

---@param dataset any
---@param batch_size integer
---@return ddp.data.Loader
local function loader_of(dataset, batch_size)
  local sampler = by_length(dataset, batch_size)
  return data.Loader(
    dataset,
    { batch_sampler = sampler, collate_fn = collate, seed = options.seed, device = dist.device() }
  )
end

local loader = loader_of(train_chats, options.batch_size)
local steps = options.steps or options.epochs * loader:size()

-- The model.

ddp.manual_seed(options.seed)
local network = ddp.models.llama({
  pretrained = options.pretrained,
  dtype = options.dtype,
  device = dist.device(),
  eos_token_id = end_of_turn, -- A base model's own is one that it now learns not to write.
})
if options.lora then
  ddp.models.lora(network, { r = options.lora_r, lora_alpha = 2 * options.lora_r, target_modules = "all-linear" })
end
if options.recompute then
  network:gradient_checkpointing_enable()
end
local model = nn.DDP(network:train(), { shard = options.shard, autocast = options.autocast and "bfloat16" })
local optimizer = optim.AdamW(model:parameters(), { lr = lr })
local warm_up = math.ceil(steps / 10)
local scheduler = optim.lr_scheduler.LambdaLR(optimizer, function(step)
  return math.max(0, math.min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1)))
end)

-- Training. Every token of an answer weighs the same, whichever micro-batch it is in.

---@param labels ddp.Tensor
---@return integer # at least 1, since all answers may have been cut off
local function count_tokens(labels)
  return math.max(labels:ne(IGNORED):sum():item(), 1)
end

---@param ids ddp.Tensor
---@param labels ddp.Tensor
---@return number # the mean loss of a token
local function accumulate(ids, labels)
  local tokens, total = count_tokens(labels), 0
  local id_parts, label_parts = ids:split(options.micro_batch_size), labels:split(options.micro_batch_size)
  local function backward(part)
    local loss = model:loss(id_parts[part], label_parts[part], { reduction = "sum" }) / tokens
    loss:backward()
    total = total + loss:item()
  end
  for part = 1, #id_parts do
    -- Gradients that wait to be sent are whole, which sharding is there to avoid.
    if part < #id_parts and not options.shard then
      model:no_sync(backward, part)
    else
      backward(part)
    end
  end
  return total
end

local function evaluate()
  if eval_count == 0 then
    return
  end
  local total, tokens = 0, 0
  model:eval()
  for ids, labels in loader_of(eval_chats, options.micro_batch_size):batches() do
    total = total + ddp.no_grad(model.loss, model, ids, labels, { reduction = "sum" }):item()
    tokens = tokens + labels:ne(IGNORED):sum():item()
  end
  model:train()
  dist.print(("evaluation: loss %.4f on %d tokens of %d chats"):format(total / math.max(tokens, 1), tokens, eval_count))
end

-- With another seed a resumed run would learn the chats for evaluation, and its optimiser would ignore another --lr.
local settings = ("--seed %d --lr %g --batch-size %d"):format(options.seed, lr, options.batch_size)
local state = { model = model, optimizer = optimizer, scheduler = scheduler, loader = loader, settings = settings }

local function save_checkpoint()
  if options.checkpoint then
    ddp.checkpoint.save(options.checkpoint, state, { frozen = false })
  end
end

local losses = {}

---@return boolean is_finished false if a signal has asked the job to stop
local function train()
  while scheduler.last_epoch < steps do
    for ids, labels in loader:batches() do
      optimizer:zero_grad()
      local loss = accumulate(ids, labels)
      nn.utils.clip_grad_norm_(model:parameters(), 1)
      optimizer:step()
      scheduler:step()
      local step, must_stop = scheduler.last_epoch, options.checkpoint and ddp.checkpoint.requested()
      losses[step] = loss
      dist.print(("step %d/%d: loss %.4f"):format(step, steps, loss))
      if must_stop then
        save_checkpoint()
        return false
      elseif step % options.every == 0 or step == steps then
        save_checkpoint()
        evaluate()
      end
      if step == steps then
        break
      end
    end
  end
  return true
end

local function sample()
  local messages = options.prompt and { { role = "user", content = options.prompt } }
    or (eval_count > 0 and eval_chats or train_chats):get(1)
  while not options.prompt and table.remove(messages).role ~= "assistant" do -- luacheck: ignore 563
  end
  local prompt = encode_chat(messages, true)
  prompt = table.move(prompt, math.max(#prompt - options.max_length, 0) + 1, #prompt, 1, {})
  local ids = model:generate(prompt, { max_new_tokens = options.sample, repetition_penalty = 1.1 })
  local answer = ids:narrow(1, #prompt + 1, ids:size(1) - #prompt)
  dist.print(("> %s"):format(#messages > 0 and messages[#messages].content or ""))
  dist.print(tokenizer:decode(answer, { skip_special_tokens = true }))
end

--- A folder that cannot take the result shows now, not after hours.
local function prepare_export()
  local whole_model = { "model.safetensors", "model.safetensors.index.json" }
  for _, other in ipairs(options.lora and not options.merge and whole_model or { "adapter_config.json" }) do
    if io.open(options.save .. "/" .. other) then
      error(("%s holds %s, but adapters and a whole model need a folder each"):format(options.save, other), 0)
    end
  end
  tokenizer:save_pretrained(options.save)
end

if options.save then
  prepare_export()
end
if options.checkpoint and ddp.checkpoint.exists(options.checkpoint) then
  local saved = ddp.checkpoint.load(options.checkpoint, state).settings
  if saved ~= settings then
    error(("%s is of a run with %s; give those, or another --checkpoint"):format(options.checkpoint, saved), 0)
  end
  dist.print(("resumed after step %d"):format(scheduler.last_epoch))
else
  save_checkpoint() -- A path that cannot be written shows now.
end
evaluate()
if not train() then
  dist.print(("stopped on request; saved %s"):format(options.checkpoint))
  return { model = model, losses = losses }
end
if options.lora and options.merge then
  model:merge()
end
if options.save then
  model:save_pretrained(options.save)
end
if options.sample > 0 then
  sample()
end

return { model = model, losses = losses }
