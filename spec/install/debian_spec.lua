local install = require("spec.support.install")
local process = require("spec.support.process")

describe("the .deb", function()
  it("names what it needs, and runs when unpacked", function()
    if process.run_command({ "sh", "-c", "command -v dpkg-shlibdeps && dpkg -S libluajit-5.1.so" }).code ~= 0 then
      return pending("the libraries here are not Debian's packages")
    end
    local folder = process.make_folder({ ["job.lua"] = 'print(require("ddp").ones(2, 3):sum():item())' })
    finally(function()
      install.remove(folder)
    end)
    local function output(command)
      return install.output(folder, command, { BUILD = install.build })
    end
    output([[cpack --config "$BUILD/CPackConfig.cmake" -B "$PWD"; dpkg-deb -x ddp-lua_*.deb root]])

    local depends = output("dpkg-deb --field ddp-lua_*.deb Depends")
    for _, name in ipairs({ "openmpi-bin", "libopenmpi", "libluajit", "libgomp", "libzip", "libc6 (>=" }) do
      assert.matches(name, depends, 1, true)
    end
    for _, name in ipairs({ "cuda", "cublas", "cudnn", "nccl", "nvidia", "ddp" }) do
      assert.is_nil(depends:find(name, 1, true), depends)
    end

    assert.equal("6\n", output("root/usr/bin/ddp-lua job.lua"))
    assert.matches("^%.TH DDP", output("zcat root/usr/share/man/man1/ddp-lua.1.gz"))
    -- luajit's own search path and the loader's, as if the package lay in /.
    local as_installed = [[
      export LUA_CPATH=$(env -u LUA_CPATH luajit -e 'print((package.cpath:gsub(";/", ";root/")))')
      LD_LIBRARY_PATH=$PWD/root/usr/lib luajit job.lua]]
    assert.equal("6\n", output(as_installed))
  end)
end)
