-- make_cnn_fixture.py does the same in PyTorch, and wrote the fixture.
local ddp = require("ddp")
local fixture = require("spec.training.cnn_fixture")
local tensors = require("spec.support.tensors")
local workloads = require("workloads")
local F = ddp.nn.functional

local STEPS, BATCH_SIZE, SAMPLES, RATE = 10, 8, 3, 1e-3

local function uniform(seed, count, transform)
  local state, numbers = seed * 1000003 + 12345, {}
  for position = 1, count do
    state = state * 48271 % 2147483647
    local number = state % 65536 / 32768 - 1
    numbers[position] = transform and transform(number) or number
  end
  return numbers
end

local function summary(tensor)
  local values = tensor:detach():reshape(-1):tolist()
  local count, squares, projection = #values, 0, 0
  for position, direction in ipairs(uniform(1, count)) do
    squares = squares + values[position] ^ 2
    projection = projection + values[position] * direction
  end
  local result = { math.sqrt(squares / count), projection / math.sqrt(count) }
  for sample = 0, SAMPLES - 1 do
    table.insert(result, values[math.floor((count - 1) * sample / (SAMPLES - 1)) + 1])
  end
  return result
end

local function batch(number, dtype)
  local labels = uniform(200 + number, BATCH_SIZE, function(value)
    return math.floor(value * 5 + 5) + 1
  end)
  local images = ddp.tensor(uniform(100 + number, BATCH_SIZE * 28 * 28), { dtype = dtype, device = tensors.device })
  return images:view(BATCH_SIZE, 1, 28, 28), ddp.tensor(labels, { dtype = "int64", device = tensors.device })
end

local function initial_model(dtype)
  local model = workloads.by_name.cnn.model():to(dtype):to(tensors.device)
  local seed = 1
  for name, parameter in model:named_parameters() do
    seed = seed + 1
    local is_vector, fan_in = parameter:dim() == 1, parameter:numel() / parameter:size(1)
    local scale = is_vector and 0.125 or 2 ^ -math.ceil(math.log(fan_in, 2) / 2)
    local offset = is_vector and name:match("weight$") and 1 or 0
    local values = uniform(seed, parameter:numel(), function(value)
      return value * scale + offset
    end)
    ddp.no_grad(function()
      parameter:copy_(ddp.tensor(values, { dtype = dtype }):view(parameter.shape))
    end)
  end
  return model
end

local function train(dtype)
  local model = initial_model(dtype)
  local optimizer = ddp.optim.AdamW(model:parameters(), { lr = RATE })
  local result = { losses = {}, first_gradients = {}, final_state = {} }
  for step = 1, STEPS do
    local images, labels = batch(step, dtype)
    optimizer:zero_grad()
    local loss = F.cross_entropy(model(images), labels)
    loss:backward()
    -- AdamW hides a gradient's scale, so the gradients themselves are compared too.
    if step == 1 then
      for name, parameter in model:named_parameters() do
        result.first_gradients[name] = summary(parameter.grad)
      end
    end
    optimizer:step()
    result.losses[step] = loss:item()
  end
  for name, value in pairs(model:state_dict()) do
    result.final_state[name] = summary(value)
  end
  model:eval()
  result.evaluation_logits = summary(model((batch(STEPS + 1, dtype))))
  return result
end

describe("ten AdamW steps of the training job's network", function()
  it("match PyTorch's in float64", function()
    tensors.assert_close(train("float64"), fixture, 1e-8, { zero = 1e-14 })
  end)

  it("match PyTorch's in float32", function()
    local result = train("float32")
    tensors.assert_close(result.first_gradients, fixture.first_gradients, 2e-5, { zero = 1e-6 })
    tensors.assert_close(result.losses, fixture.losses, 2e-5)
    -- A bias before BatchNorm has no gradient but rounding error, which AdamW scales up to whole steps, in PyTorch's
    -- float32 too. The running mean follows that bias, and evaluation sees the difference between the two.
    local drifting = { ["0.bias"] = true, ["1.running_mean"] = true, ["4.bias"] = true, ["5.running_mean"] = true }
    for name, expected in pairs(fixture.final_state) do
      -- A step's size does not depend on the parameter's, and so neither does its error.
      for position, value in ipairs(expected) do
        assert.near(value, result.final_state[name][position], (drifting[name] and 20 or 0.02) * RATE, name)
      end
    end
    tensors.assert_close(result.evaluation_logits, fixture.evaluation_logits, 1e-2)
  end)
end)
