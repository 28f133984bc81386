--- Installs the build under test, and runs what was installed as a user's shell would.
local path = require("pl.path")
local process = require("spec.support.process")
local support = require("spec.support")

local install = { build = path.dirname(support.executable) }

--- Runs a shell command in `folder`, where Lua finds nothing of the sources.
function install.shell(folder, command, env)
  local words = { "env", "-u", "LUA_PATH", "-C", folder, "sh", "-ec", command }
  return process.run_command(words, { env = env })
end

--- The standard output of such a command, which must succeed.
function install.output(folder, command, env)
  return process.assert_succeeded(install.shell(folder, command, env))
end

--- Returns a new folder that holds `files`, and in "moved prefix" an installation that was made elsewhere.
function install.make_moved(files)
  local folder = process.make_folder(files)
  local command = [[cmake --install "$BUILD" --prefix "$PWD/first"; mv first "moved prefix"]]
  install.output(folder, command, { BUILD = install.build })
  return folder
end

--- The one file of this name below `folder`: systems differ in where libraries go.
function install.find(folder, name)
  local found = install.output(folder, ([[find "$PWD" -name '%s' ! -type l]]):format(name))
  return (assert(found:match("^([^\n]+)\n$"), ("expected one %s, but found: %s"):format(name, found)))
end

function install.remove(folder)
  process.assert_succeeded(process.run_command({ "rm", "-rf", folder }))
end

return install
