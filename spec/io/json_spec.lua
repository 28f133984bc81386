local ddp = require("ddp")
local ffi = require("ffi")
local tensors = require("spec.support.tensors")

local json = ddp.json

describe("json", function()
  it("decodes each kind of value", function()
    local value = json.decode('\239\187\191{"a": [1, -2.5e3, true, false, null], "b": {"\\u00e9\\n": "x\\u0000y"}}')
    assert.same({ a = { 1, -2500, true, false, json.null }, b = { ["é\n"] = "x\0y" } }, value)
    assert.same({ 3, "😀", false }, { json.decode(" 3 "), json.decode('"\\ud83d\\ude00"'), json.decode("false") })
    assert.same({ b = 1 }, json.decode('{"a": null, "b": 1}', { null_as_nil = true }))
  end)

  it("encodes with sorted keys, on one line or indented", function()
    local value = { b = { 1, 0.1, json.null, false }, a = 'say "é"\n' }
    assert.equal('{"a":"say \\"é\\"\\n","b":[1,0.1,null,false]}', json.encode(value))
    assert.equal('{\n  "a": [\n    1\n  ]\n}', json.encode({ a = { 1 } }, { indent = 2 }))
    assert.same(
      { "null", "1.0", '"a\\u0000"' },
      { json.encode(nil), json.encode(ffi.new("double", 1)), json.encode("a\0") }
    )
    local shared = { 1 }
    assert.equal("[[1],[1]]", json.encode({ shared, shared }))
  end)

  it("tells an empty array from an empty object", function()
    assert.equal('{"a":[],"b":{}}', json.encode(json.decode('{"a": [], "b": {}}')))
    assert.equal("[[],{}]", json.encode({ json.array(), {} }))
  end)

  it("keeps every digit of numbers", function()
    local text = "[9007199254740992,9007199254740993,-9223372036854775808]"
    local integers = json.decode(text)
    assert.equal("number", type(integers[1]))
    assert.equal("9007199254740993LL", tostring(integers[2]))
    assert.equal(text, json.encode(integers))
    local floats = { 0.1 + 0.2, 1 / 3, 5e-324, 1.7976931348623157e308, 2 ^ 63, -1e22 }
    assert.same(floats, json.decode(json.encode(floats)))
    assert.equal(1e30, json.decode("1" .. ("0"):rep(30), { integers_as_floats = true }))
  end)

  it("says where a text is wrong", function()
    for text, message in pairs({
      ['{\n  "a": 1,\n}'] = "line 3, column 1",
      [""] = "end of file",
      ["[1] 2"] = "end of file expected",
      ["[NaN]"] = "'NaN'",
      ['"\255"'] = "0xff",
      ["1" .. ("0"):rep(30)] = "integers_as_floats = true",
      [("["):rep(100000)] = "depth",
    }) do
      tensors.assert_raises(function()
        json.decode(text)
      end, "json.decode: ", message)
    end
    local deepest = ("["):rep(2048) .. ("]"):rep(2048)
    assert.equal(deepest, json.encode(json.decode(deepest)))
  end)

  it("names the value that JSON cannot hold", function()
    local loop, deep = {}, {}
    loop.next = loop
    for _ = 1, 3000 do
      deep = { deep }
    end
    for message, value in pairs({
      ["value.layers[2].rate is nan"] = { layers = { 1, { rate = 0 / 0 } } },
      ['value["a b"] is inf'] = { ["a b"] = math.huge },
      ["value[1] is a tensor, which JSON cannot hold; call :tolist()"] = { ddp.ones(1) },
      ["value is a function"] = print,
      ["both positions and names"] = { 1, a = 2 },
      ["has 2 values but goes up to position 3"] = { 1, nil, 3 },
      ["has a key 0"] = { [0] = 1 },
      ["zero byte"] = { ["a\0"] = 1 },
      ["value.next is a table that contains itself"] = loop,
      ["nested more than 2048 deep"] = deep,
      ["the string"] = { "\255" },
      ["the key"] = { ["\255"] = 1 },
      ["9223372036854775808ULL"] = { ffi.new("uint64_t", 2 ^ 63) },
    }) do
      tensors.assert_raises(function()
        json.encode(value)
      end, "json.encode: ", message)
    end
  end)
end)
