-- Runs busted inside ddp-lua, with busted's own arguments.

-- busted forgets the modules that each spec file loads, but the FFI's types are permanent: load the library first.
require("ddp")
for name in pairs(package.preload) do
  if name:match("^ddp%.") then
    require(name)
  end
end

package.path = package.path .. ";scripts/benchmarks/?.lua"

-- busted wraps ffi.cdef and ffi.metatype to survive those reloads, which would only hide mistakes here.
package.loaded["busted.luajit"] = function() end

-- Its own way to exit after a failure is to raise nil, which would print a traceback below the totals.
require("busted.compatibility").exit = function(code)
  os.exit(code == 0, true)
end

dofile("spec/support/default_device.lua")

require("busted.runner")({ standalone = false })
require("spec.support.operator_log").append()
