local process = require("spec.support.process")

describe("a loop over next", function()
  it("runs where Debian 12's LuaJIT by itself compiles it to code that crashes", function()
    process.assert_succeeded(process.run_code([[
      local function record()
        local fields = {}
        for name in ("abcdefgh"):gmatch(".") do
          fields[name] = { x = 1 }
        end
        return fields
      end
      local function count(keys, held)
        local sum = 0
        for _ = 1, 200 do
          local c, f, g, b, a, h = held.c, held.f, held.g, held.b, held.a, held.h
          for key in next, keys do
            local first, _ = key.h, key.f
            sum = sum + first.x
            for _ in next, key do
              sum = sum + 1
            end
          end
          held.r = c or f or g or b or a or h
        end
        return sum
      end
      for _ = 1, 50 do
        jit.flush()
        assert(count({ [record()] = 1, [record()] = 1 }, record()) == 3600)
      end
    ]]))
  end)
end)
