-- Prints what lua-language-server found in the named files, and fails if it found anything.
-- usage: luajit type_report.lua REPORT_JSON FILE...
local report = assert(io.open(arg[1]))
local problems_by_address = assert(require("dkjson").decode(report:read("*a")))
report:close()

local count = 0
for _, file in ipairs({ unpack(arg, 2) }) do
  for address, problems in pairs(problems_by_address) do
    if address:sub(-#file - 1) == "/" .. file then
      for _, problem in ipairs(problems) do
        local summary = problem.message:match("[^\n]*")
        print(("%s:%d: %s [%s]"):format(file, problem.range.start.line + 1, summary, problem.code))
        count = count + 1
      end
    end
  end
end
os.exit(count == 0)
