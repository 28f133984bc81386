std = "luajit"
max_line_length = 120
self = false -- A method need not use its object.
files["spec"] = { std = "luajit+busted" }
files["spec/distributions/fixture.lua"] = { max_line_length = false } -- Generated.
