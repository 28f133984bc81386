local Linear = require("ddp.nn.layers.linear")
local Module = require("ddp.nn.module")
local ModuleList = require("ddp.nn.layers.module_list")
local Sequential = require("ddp.nn.layers.sequential")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local keywords = require("ddp.internal.keywords")

--- AdaptiveLogSoftmaxWithLoss(in_features, n_classes, cutoffs, div_value = 4, head_bias = false, device, dtype): a
--- cheap softmax over many classes, the most frequent first. The first `cutoffs[1]` classes are in the head. Each later
--- cutoff ends a cluster, which is computed only for its own targets, and from `div_value` times fewer features than
--- the last.
---@class ddp.nn.AdaptiveLogSoftmaxWithLoss: ddp.nn.Module
local Adaptive = Module:extend("AdaptiveLogSoftmaxWithLoss")

local NAMES = { "in_features", "n_classes", "cutoffs", "div_value", "head_bias", "device", "dtype" }

---@param ... any
function Adaptive:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.in_features = check:integer("in_features", given.in_features, 1)
  self.n_classes = check:integer("n_classes", given.n_classes, 2)
  self.div_value = check:number("div_value", given.div_value, 0, math.huge, 4)
  check:that("div_value", self.div_value, self.div_value > 0, "above 0")
  self.head_bias = check:boolean("head_bias", given.head_bias, false)
  local expected = ("a list of whole numbers that grow, from 1 to %d"):format(self.n_classes - 1)
  check:that("cutoffs", given.cutoffs, type(given.cutoffs) == "table" and #given.cutoffs > 0, expected)
  local cutoffs = check:integers("cutoffs", given.cutoffs, #given.cutoffs, 1)
  cutoffs[#cutoffs + 1] = self.n_classes
  self.cutoffs, self.shortlist_size, self.n_clusters = cutoffs, cutoffs[1], #cutoffs - 1
  self.head_size = self.shortlist_size + self.n_clusters

  local options = { device = given.device, dtype = given.dtype }
  self.head = Linear(self.in_features, self.head_size, self.head_bias, options)
  self.tail = ModuleList()
  for cluster = 1, self.n_clusters do
    local width, classes =
      math.floor(self.in_features / self.div_value ^ cluster), cutoffs[cluster + 1] - cutoffs[cluster]
    check:that("cutoffs", given.cutoffs, classes > 0, expected)
    self.tail:append(
      Sequential(Linear(self.in_features, width, false, options), Linear(width, classes, false, options))
    )
  end
end

---@param self ddp.nn.AdaptiveLogSoftmaxWithLoss
---@param input any
---@param target any
local function check_batch(self, input, target)
  local check = checks(self.class_name)
  local shape, labels = check:tensor("input", input).shape, check:tensor("target", target).shape
  check:that("the target's dtype", target.dtype, target.dtype == "int64", '"int64"')
  if #labels > 1 or #shape ~= #labels + 1 or (#labels == 1 and shape[1] ~= labels[1]) then
    local message = "%s: input and target must have shapes (N, %d) and (N), or both lack N, but have {%s} and {%s}"
    errors.raise(message, self.class_name, self.in_features, table.concat(shape, ", "), table.concat(labels, ", "))
  elseif target:lt(1):logical_or(target:gt(self.n_classes)):any():item() then
    local message = "%s: the targets are from %d to %d, but classes count from 1 to %d"
    errors.raise(message, self.class_name, target:amin():item(), target:amax():item(), self.n_classes)
  end
end

---@param scores ddp.Tensor (N, C)
---@param labels ddp.Tensor (N)
---@return ddp.Tensor # (N)
local function log_probability_of(scores, labels)
  return scores:log_softmax(2):gather(2, labels:unsqueeze(2)):squeeze(2)
end

---@param input ddp.Tensor shape (N, in_features) or (in_features)
---@param target ddp.Tensor labels from 1, of shape (N) or none
---@return ddp.Tensor output the log-probability of each target
---@return ddp.Tensor loss minus their mean
function Adaptive:forward(input, target)
  check_batch(self, input, target)
  local x, labels = input:reshape(target:numel(), input:size(-1)), target:flatten()
  local cutoffs, in_head = self.cutoffs, labels
  for cluster = 1, self.n_clusters do
    in_head = in_head:masked_fill(labels:gt(cutoffs[cluster]), self.shortlist_size + cluster)
  end
  local output = log_probability_of(self.head(x), in_head):clone()
  for cluster, tail in ipairs(self.tail) do
    local is_inside = in_head:eq(self.shortlist_size + cluster)
    local own_labels = labels[is_inside] - cutoffs[cluster]
    if #own_labels > 0 then
      output[is_inside] = output[is_inside] + log_probability_of(tail(x[is_inside]), own_labels)
    end
  end
  return output:reshape(target.shape), output:mean():neg()
end

--- The log-probabilities of all classes.
---@param input ddp.Tensor shape (N, in_features)
---@return ddp.Tensor # shape (N, n_classes)
function Adaptive:log_prob(input)
  local head = self.head(input):log_softmax(-1)
  local parts = { head:narrow(-1, 1, self.shortlist_size) }
  for cluster, tail in ipairs(self.tail) do
    parts[cluster + 1] = tail(input):log_softmax(-1) + head:narrow(-1, self.shortlist_size + cluster, 1)
  end
  return ddp.cat(parts, -1)
end

--- The likeliest class of each row. The clusters are computed only for rows whose best in the head is one of them.
---@param input ddp.Tensor shape (N, in_features)
---@return ddp.Tensor # shape (N)
function Adaptive:predict(input)
  local shape = checks(self.class_name):tensor("input", input).shape
  checks(self.class_name):that("the input's shape", shape, #shape == 2, ("(N, %d)"):format(self.in_features))
  local best = self.head(input):argmax(2)
  local is_open = best:gt(self.shortlist_size)
  best[is_open] = self:log_prob(input[is_open]):argmax(2)
  return best
end

return Adaptive
