--- The tiny models, and what transformers and peft give for them: see fixtures/make_language_models.py.
local ddp = require("ddp")
local disk = require("ddp.models.disk")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local support = { FIXTURES = "spec/models/fixtures/" }

support.expected = ddp.load(support.FIXTURES .. "language_models.safetensors")
support.ids = support.expected.ids + 1

--- The fixtures hold only the first 32.
function support.assert_logits(logits, name, tolerance)
  local kept = logits:narrow(-1, 1, math.min(logits:size(-1), 32))
  tensors.assert_close(kept, support.expected[name .. ".logits"], tolerance or 1e-4)
end

--- Also asserts that exactly the same parameters get a gradient.
function support.assert_gradients(model, loss, name)
  tensors.assert_close(loss, support.expected[name .. ".loss"], 1e-4)
  loss:backward()
  for key, parameter in model:named_parameters() do
    local wanted = support.expected[name .. ".grad." .. key]
    assert((wanted == nil) == (parameter.grad == nil), key)
    if wanted then
      -- A key's bias has a gradient of 0, up to rounding.
      tensors.assert_close(parameter.grad, wanted, 1e-3, { zero = 1e-6 })
    end
  end
end

--- The contents of a fixture's files, by name.
function support.files_of(name)
  local files = {}
  for _, path in ipairs(require("pl.dir").getfiles(support.FIXTURES .. name)) do
    files[path:match("[^/]*$")] = disk.read("spec", path)
  end
  return files
end

--- Calls `fn` with a copy of a fixture's folder, in which one JSON file has other entries.
function support.with_entries(name, file, entries, fn)
  local files = support.files_of(name)
  files[file] = ddp.json.encode(require("pl.tablex").update(ddp.json.decode(files[file]), entries))
  process.with_folder(files, fn)
end

function support.refuses(text, fn, ...)
  local given, count = { ... }, select("#", ...)
  tensors.assert_raises(function()
    fn(unpack(given, 1, count))
  end, text)
end

return support
