local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local path

local function read(text, options)
  assert(utils.writefile(path, text, true))
  local settings = { dtype = "float64" }
  for name, value in pairs(options or {}) do
    settings[name] = value
  end
  local values, names, texts = ddp.data.read_csv(path, settings)
  return (values.dtype == "int64" and values:double() or values):tolist(), names, values, texts
end

local function assert_refused(text, options, ...)
  assert(utils.writefile(path, text, true))
  tensors.assert_raises(function()
    ddp.data.read_csv(path, options)
  end, ...)
end

local function fixture(name)
  return assert(utils.readfile("spec/io/fixtures/" .. name, true))
end

local function gzip(text)
  return process.assert_succeeded(process.run_command({ "gzip", "-c" }, { stdin = text }))
end

describe("read_csv", function()
  setup(function()
    path = os.tmpname()
  end)
  teardown(function()
    os.remove(path)
  end)

  local CLEAN, VALUES = "a,b\n1.5,-2\n1234,0.25\n", { { 1.5, -2 }, { 1234, 0.25 } }

  it("gives float32 on the CPU, and the names", function()
    read(CLEAN)
    local values, names = ddp.data.read_csv(path)
    assert.same({ "float32", "cpu", VALUES, { "a", "b" } }, { values.dtype, values.device, values:tolist(), names })
  end)

  for name, text in pairs({
    ["semicolons and decimal commas"] = "a;b\n1,5;-2\n1234;0,25\n",
    ["tabs"] = "a\tb\n1.5\t-2\n1234\t0.25\n",
    ["pipes"] = "a | b\n1.5 | -2\n1234 | 0.25\n",
    ["runs of spaces"] = '  "a"     b \n  1.5\t-2\n1234  0.25  \n',
    ["spaces and decimal commas"] = "a b\n1,5 -2\n1234 0,25\n",
    ["a sep= line"] = "sep=:\na:b\n1.5:-2\n1234:0.25\n",
    ["quoted decimal commas"] = 'a,b\n"1,5",-2\n1234,"0,25"\n',
    ["commas between thousands"] = 'a,b\n1.5,-2\n"1,234",0.25\n',
    ["points between thousands"] = "a;b\n1,5;-2\n1.234;0,25\n",
    ["narrow spaces between thousands"] = "a;b\n1,5;-2\n1\226\128\175234;0,25\n",
    ["no-break spaces between thousands"] = "a;b\n1,5;-2\n1\194\160234,0;0,25\n",
    ["apostrophes between thousands"] = "a;b\n1.5;-2\n1'234;0.25\n",
    ["a byte-order mark"] = "\239\187\191" .. CLEAN,
    ["UTF-16"] = "\255\254" .. CLEAN:gsub(",", "\t"):gsub(".", "%0\0"),
    ["big-endian UTF-16"] = "\254\255" .. CLEAN:gsub(".", "\0%0"),
    ["CRLF"] = CLEAN:gsub("\n", "\r\n"),
    ["CR"] = CLEAN:gsub("\n", "\r"),
    ["CR CR LF"] = CLEAN:gsub("\n", "\r\r\n"),
    ["no final line ending"] = CLEAN:sub(1, -2),
    ["quotes everywhere"] = CLEAN:gsub("[^,\n]+", '"%0"'),
    ["empty rows"] = '\n,\na,b\n\n1.5,-2\n  \n1234,0.25\n"",""\n\n',
    ["trailing separators"] = "a,b,,\n1.5,-2,\n1234,0.25,,,\n",
    ["spaces around values"] = ' a , "b" \n1.5,\t-2\194\160\n " 1234 " , 0.25\n',
    ["a title"] = "Results of 2024\n" .. CLEAN,
    ["a title of two words above tabs"] = "My results\n" .. CLEAN:gsub(",", "\t"),
    ["a padded title"] = "Results,\n,\n" .. CLEAN,
    ["a title with commas"] = "Results, final, checked\n" .. CLEAN,
    ["a title with a number"] = "Sales, 2024\n" .. CLEAN,
    ["a title with a number, and a gap"] = "Sales,2024\n\n" .. CLEAN,
    ["a title and a gap"] = '"Best" results, final\n\n' .. CLEAN,
    ["a title with a date"] = "Saved on May 3, 2024, at noon\n\n" .. CLEAN,
    ["comments"] = '# 1,2 "\n#\na,b\n1.5,-2\n# more\n1234,0.25\n',
    ["numpy's header"] = "# a b\n1.5e+00 -2.0e+00\n1.234e+03 2.5e-01\n",
    ["pandas' index"] = ",a,b\n0,1.5,-2\n1,1234,0.25\n",
    ["R's row names"] = '"","a","b"\n"1",1.5,-2\n"2",1234,0.25\n',
    ["a minus at the end"] = "a;b\n1,5;2,00-\n1234;0,25\n",
    ["other spellings of numbers"] = "a,b\n+15E-1,\226\136\1462.\n001234,.25\n",
  }) do
    it("reads " .. name .. " as it does a clean file", function()
      local values, names = read(text)
      assert.same({ VALUES, { "a", "b" } }, { values, names })
    end)
  end

  it("reads gzip, across its buffers, and refuses it cut short", function()
    local packed = gzip("a,b\n" .. ("1.5,2\n"):rep(60000) .. "3,4\n")
    local values = read(packed)
    assert.same({ 60001, { 1.5, 2 }, { 3, 4 } }, { #values, values[60000], values[60001] })
    assert_refused(packed:sub(1, -20), nil, path, "cut short")
  end)

  it("gives names as UTF-8, without their quoting", function()
    assert.same({ 'x "y"', "two\nlines", "a,b" }, (select(2, read('"x ""y""","two\r\nlines","a,b"\r\n1,2,3\r\n'))))
    assert.same({ "Größe", "€" }, (select(2, read("Gr\246\223e;\128\n1;2\n", { encoding = "windows-1252" }))))
    assert.same({ "Größe", "Na" }, (select(2, read("Größe;Na\n1;2\n"))))
    assert.same({ "да" }, (select(2, read("\228\224\n1\n", { encoding = "CP1251" }))))
    assert_refused("Größe,b\r\n1,2\r\n3,\2554\r\n", nil, "line 3 is not UTF-8", "0xFF", "encoding")
  end)

  it("reads tables with no header, no rows or one column", function()
    local values, names = read("Results\n\n1,2\n3,4\n")
    assert.same({ { { 1, 2 }, { 3, 4 } } }, { values, names })
    assert.same({ 0, 2 }, select(3, read("a;b\n")).shape)
    assert.same({ { 1.5 }, { 2 } }, (read("Sales 2024\n\nnet price\n1.5\n2\n")))
    assert.same({ "x" }, (select(2, read('Sales\n""\nx\n1\n'))))
    assert.same({ { 1.5 }, { 2 } }, (read("x\n1,5\n2\n", { decimal = "," })))
    assert.same({ { 1 }, { 9 }, { 2 } }, (read('x\n1\n""\n2\n', { missing = 9 })))
    assert.same({ "0", "1" }, (select(2, read(",0,1\n0,5,6\n"))))
  end)

  it("reads nan, inf, true and false, and India's groups", function()
    local values = read("a;b;c;d;e;f\nNaN;-inf;Infinity;TRUE;false;12,34,567.5\n")[1]
    assert.equal("nan", tostring(table.remove(values, 1)))
    assert.same({ -math.huge, math.huge, 1, 0, 1234567.5 }, values)
  end)

  it("rounds as Lua's own parser does", function()
    math.randomseed(1)
    local lines = { "9007199254740993", "9007199254740993." .. ("0"):rep(900) .. "1", "4.9e-324", "1e23", "1e-999" }
    for index = #lines + 1, 4000 do
      lines[index] = ("%." .. math.random(0, 24) .. "e"):format((math.random() - 0.5) * 10 ^ math.random(-35, 35))
    end
    for index, row in ipairs((read(table.concat(lines, "\n")))) do
      assert.equal(tonumber(lines[index]), row[1], lines[index])
    end
  end)

  it("keeps int64 exact, and refuses what a dtype cannot hold", function()
    local values = select(3, read("9007199254740993,-9223372036854775808,12.50e2\n", { dtype = "int64" }))
    local half = ddp.tensor(-2 ^ 52, { dtype = "int64", device = "cpu" })
    assert.equal(1, (values[1][1] + half * 2):item())
    assert.equal(0, (values[1][2] - half * 2048):item())
    assert.equal(1250, values[1][3]:item())
    assert.same({ { true, false } }, (read("true,0\n", { dtype = "bool" })))
    assert.equal("bfloat16", select(3, read(CLEAN, { dtype = "bfloat16" })).dtype)
    for _, case in ipairs({
      { "int64", "9223372036854775808" },
      { "int64", "1.5" },
      { "int64", "nan" },
      { "int32", "2147483648" },
      { "uint8", "-1" },
      { "bool", "2" },
      { "float16", "65520" },
      { "float32", "1e39" },
      { "float64", "1e309" },
    }) do
      assert_refused("x\n" .. case[2], { dtype = case[1] }, "line 2, column 1", case[2], case[1], "dtype")
    end
  end)

  it("picks columns by name and position, whatever the others hold", function()
    local text = ',who,2024,b\n0,"Ann, ""A""\nSmith",1,2\n1,#7,3,4\n'
    local values, names = read(text, { columns = { -1, "2024", 1 } })
    assert.same({ { { 2, 1, 0 }, { 4, 3, 1 } }, { "b", "2024", "" } }, { values, names })
    assert_refused(text, { columns = { "c" } }, 'no column "c"', '"who", "2024", "b"')
    assert_refused(text, { columns = { 5 }, header = true }, "4 columns", "no column 5")
    assert.same({ { 2, 1, 3 } }, (read("x,X,Age\n1,2,3\n", { columns = { "X", "x", "age" } })))
    assert_refused("a,a\n1,2\n", { columns = { "a" } }, "several columns")
    assert_refused("1,2\n", { columns = { "a" }, header = false }, "no header")
  end)

  it("takes the decimal mark from any later value", function()
    assert.same({ { 1234, 7 }, { 0.5, 8 } }, (read("a;b\n1.234;7\n0,500;8\n")))
    assert.same({ { 1.234, 7 }, { 1234.567, 8 } }, (read("a;b\n1,234;7\n1234,567;8\n")))
    assert.same({ { 1.234, 7 } }, (read("a,b\n1.234,7\n")))
  end)

  -- Each: the file, what the error says, the options that settle it, the values then, and any options of the
  -- call that fails.
  for name, case in pairs({
    ["1.234"] = {
      "a;b\n1;1.234\n",
      { 'line 2, column 2 ("b")', '"1.234"', "decimal" },
      { decimal = "," },
      { { 1, 1234 } },
    },
    ["1,234"] = { 'a,b\n"1,234",1\n', { "column 1", '"1,234"', "decimal" }, { decimal = "." }, { { 1234, 1 } } },
    ["two decimal marks"] = {
      "a;b\n1.5;2,5\n",
      { "column 2", '"2,5"', '"1.5" on line 2' },
      { columns = { 2 } },
      { { 2.5 } },
    },
    ["1,5 below a name"] = { "x\n1,5\n", { "line 1", "skip_rows = 1", "separator" }, { separator = ";" }, { { 1.5 } } },
    ["a mixed first row"] = { "a,7\n1,2\n", { "line 1, column 1", "header = true" }, { header = true }, { { 1, 2 } } },
    ["a row of years"] = { "# a,b\n2020,2021\n1,2\n", { '"2020"', "header = true" }, { header = true }, { { 1, 2 } } },
    ["a row from 0"] = { "0,1\n5,2\n", { "header = false" }, { header = false }, { { 0, 1 }, { 5, 2 } } },
    ["a short header"] = { "a,b\n1,2,3\n", { "line 1 has 2", "line 2 has 3" }, { skip_rows = 1 }, { { 1, 2, 3 } } },
    ["two rows of text"] = { "A,B\na,b\n1,2\n", { "line 2", '"a"', "skip_rows" }, { skip_rows = 1 }, { { 1, 2 } } },
    ["a short last row"] = { "a,b\n1,2\n3\n", { "line 3", '"3"', "cut short" }, { skip_footer = 1 }, { { 1, 2 } } },
    ["a short first row"] = {
      "7\n1,2\n3,4\n",
      { "line 2 has 2", "line 1 has 1" },
      { skip_rows = 1 },
      { { 1, 2 }, { 3, 4 } },
    },
    ["a long row"] = {
      "a,b\n1,2\n3,4\n5,6,7\n",
      { "line 4 has 3", '"7"' },
      { skip_footer = 1 },
      { { 1, 2 }, { 3, 4 } },
    },
    ["an empty value"] = { "a,b\n1,\n", { "line 2, column 2", "missing" }, { missing = -1 }, { { 1, -1 } } },
    ["#N/A"] = { "a,b\n#N/A,1\n2,3\n", { "line 2", "#N/A", "missing" }, { missing = "drop" }, { { 2, 3 } } },
    ["text"] = {
      'a,b\n"x\ny",1\n3%,z\n',
      { "line 2", '"x..."', "columns" },
      { columns = { 2 }, skip_footer = 1 },
      { { 1 } },
    },
    ["a row of totals"] = {
      "who,a\nx,1\ny,8\nTotal,9\n,\n",
      { "line 4", '"Total"', "skip_footer = 1" },
      { skip_footer = 1, columns = { 2 } },
      { { 1 }, { 8 } },
      { columns = { 2 } },
    },
    ["a row of only separators"] = {
      fixture("all_missing_row.csv"),
      { "line 3", "missing" },
      { missing = 0 },
      { { 1.5, 2.5 }, { 0, 0 }, { 3.5, 4.5 } },
    },
    ["a first row of only separators"] = {
      ",\n3,2\n",
      { "line 1", "missing" },
      { missing = 0 },
      { { 0, 0 }, { 3, 2 } },
    },
    ["a row that may be a comment"] = { "a,b\n# 1,2\n3,4\n", { "line 2", "comment" }, { comment = "#" }, { { 3, 4 } } },
    ["a 0 above fractions"] = {
      fixture("pandas_one_column.csv"),
      { "line 1", "header = true" },
      { header = true },
      { { 0.5 }, { 1.5 } },
    },
    ["text above text"] = {
      "Ann,NA\nBob,3\n",
      { "line 1", "header = false" },
      { header = false, columns = { 2 }, missing = 0 },
      { { 0 }, { 3 } },
    },
    ["a short row above an empty line"] = {
      "Ann,\n\nBob,3\nCid,4\n",
      { "line 1", "skip_rows = 0" },
      { skip_rows = 0, header = false, columns = { 2 }, missing = 0 },
      { { 0 }, { 3 }, { 4 } },
    },
    ["row names"] = { ",a\nx,1\n", { '"x"', "labels or strings" }, { strings = { 1 } }, { { 1 } } },
    ["two tables"] = {
      "7,2\n\na,b,c\n1,2,3\n4,5,6\n",
      { "line 3", "skip_rows" },
      { skip_rows = 2 },
      { { 1, 2, 3 }, { 4, 5, 6 } },
    },
    ["times"] = {
      "time\n1700000001\n1700000002\n",
      { "line 2", "1700000001", "dtype" },
      { dtype = "int64" },
      { { 1700000001 }, { 1700000002 } },
    },
  }) do
    it("asks what is meant by " .. name, function()
      assert_refused(case[1], case[5], path, unpack(case[2]))
      assert.same(case[4], (read(case[1], case[3])))
    end)
  end

  it("keeps every row and column that holds data", function()
    local late = ("5,2,\n"):rep(300) .. "5,2,3\n"
    for _, case in ipairs({
      { fixture("hash_text.csv"), { columns = { 2, 3 } }, { { 10, 1 }, { 20, 2 }, { 30, 1 } } },
      { "# one,4\n# two,5\nthree,6\n", { columns = { 2 }, header = false }, { { 4 }, { 5 }, { 6 } } },
      { "tag,n\n# one,4\n# a note\n", { columns = { 2 } }, { { 4 } } },
      { "word n\nand 1\n# 2\n", { columns = { 2 } }, { { 1 }, { 2 } } },
      { "# n\n1\n# a note\n2\n", {}, { { 1 }, { 2 } } },
      { "a,b\n1,2\n,\n", { missing = 0 }, { { 1, 2 }, { 0, 0 } } },
      { "a,b\n1,2\n,\na note,\n", { missing = 0, skip_footer = 1 }, { { 1, 2 } } },
      { ",a\n3.5,1\n7.25,2\n", {}, { { 3.5, 1 }, { 7.25, 2 } } },
      { ",a\n0,5\n1,6\n3,7\n", {}, { { 0, 5 }, { 1, 6 }, { 3, 7 } } },
      { "Unnamed: 0,a\n2,5\n3,6\n", {}, { { 2, 5 }, { 3, 6 } } },
      { "1,2\n1,2\n1,2\n3,6\n", {}, { { 1, 2 }, { 1, 2 }, { 1, 2 }, { 3, 6 } } },
      { "word,n\nof,5\nthe,9\ntotal,2\n", { columns = { 2 } }, { { 5 }, { 9 }, { 2 } } },
      { "Ann,\nBob,3\nCid,4\n", { columns = { 2 }, header = false, missing = 0 }, { { 0 }, { 3 }, { 4 } } },
      { "who,n\nAnn,\nBob,NA\n\nCid,NA\nDi,4\n", { columns = { 2 }, missing = 0 }, { { 0 }, { 0 }, { 0 }, { 4 } } },
      { "1,2\n3.5,4.5\n5.5,6.5\n", {}, { { 1, 2 }, { 3.5, 4.5 }, { 5.5, 6.5 } } },
      { "0\n1\n0\n", {}, { { 0 }, { 1 }, { 0 } } },
    }) do
      assert.same(case[3], (read(case[1], case[2])), case[1])
    end
    assert.same({ 5, 2, 3 }, read(late, { missing = 0 })[301])
  end)

  it("knows a header of numbers where the rows below show it", function()
    for text, names in pairs({
      [fixture("numeric_header.csv")] = { "400", "410" },
      ["0,1,2\n0.5,0.25,7.5\n1.5,2.5,0.1\n"] = { "0", "1", "2" },
      ["0\n0.5\n2.0\n"] = { "0" },
      [",0\n0,0.5\n1,1.5\n"] = { "0" },
    }) do
      for _, options in ipairs({ {}, { header = true } }) do
        local values, found = read(text, options)
        assert.same({ 2, names }, { #values, found })
      end
    end
  end)

  it("rounds a large number to float32 only if it is round, or if it is asked to", function()
    for _, text in ipairs({ "16777217", "-123456789", "1700000001.5", "1.700000001e+09", "1700000001000000001" }) do
      assert_refused("x\n" .. text, nil, text, "dtype")
      assert.equal(1, #read("x\n" .. text, { dtype = "float32" }))
    end
    read("x\n1e10\n300000000000\n6.02e23\n16777216\n16777218\n1.23456789012e9\n0.123456789012\n")
    assert.same({ 7, 1 }, ddp.data.read_csv(path).shape)
  end)

  it("reads text as labels, in byte order or as the classes are listed", function()
    local file = fixture("text_labels.csv")
    assert_refused(file, nil, '"oak"', "labels")
    local values, names, _, text = read(file, { labels = { "species" } })
    assert.same({ { 5.1, 3.5, 2 }, { 6.2, 2.9, 1 }, { 4.7, 3.2, 2 } }, values)
    assert.same({ { "length", "width", "species" }, { species = { "elm", "oak" } } }, { names, text.classes })
    local classes = { [-1] = { "oak", "ash", "elm" } }
    values, _, _, text = read(file, { labels = classes, columns = { 3 }, dtype = "int64" })
    assert.same({ { { 1 }, { 3 }, { 1 } }, classes }, { values, text.classes })
    values, names = read((file:gsub("^.-\n", "")), { labels = { 3 } })
    assert.same({ 3 }, { #values, names })
    assert.same({ { 1 }, { 0 }, { 2 } }, (read('land\nNA\n""\nNone\n', { labels = { "land" }, missing = 0 })))

    assert_refused(file, { labels = { species = { "oak" } } }, "line 3", '"elm" is none of the classes')
    assert_refused(file, { labels = { species = { "oak", "oak" } } }, "twice")
    assert_refused(file, { labels = { "species" }, columns = { 1 } }, "leaves it out")
    assert_refused("a,b\nx,1\n,2\n", { labels = { "a" } }, "line 3", "missing")
    local many = { "word" }
    for index = 1, 300 do
      many[index + 1] = ("w%03d"):format(index)
    end
    assert_refused(table.concat(many, "\n"), { labels = { "word" }, dtype = "bfloat16" }, "label 257", "dtype")
  end)

  it("reads text as strings, row for row with the tensor", function()
    local file = 'text,n\n" Say ""hi"",\r\ntwice ",1\nleft out,\n,3\n007,4\n'
    local values, names, _, text = read(file, { strings = { "text" }, missing = "drop" })
    assert.same({ { { 1 }, { 3 }, { 4 } }, { "n" } }, { values, names })
    assert.same({ text = { ' Say "hi",\ntwice ', "", "007" } }, text.strings)

    file = "Reviews\nreview,mood\nI have 3 cats; 2 purr,good\n# 1 | 2,bad\n\nmean,good\n"
    values, _, _, text = read(file, { strings = { "review" }, labels = { "mood" } })
    assert.same({ { 2 }, { 1 }, { 2 } }, values)
    assert.same({ "I have 3 cats; 2 purr", "# 1 | 2", "mean" }, text.strings.review)
    values, _, _, text = read("id,tags\n1,2|3|4\n2,5|6|7\n", { strings = { 1, 2 } })
    assert.same({ { {}, {} }, { { "1", "2" }, { "2|3|4", "5|6|7" } } }, { values, text.strings })
  end)

  it("refuses broken files, and counts lines inside quotes", function()
    assert_refused('"a\r\nb",c\r\n1,2\r\n3,x\r\n', nil, 'line 4, column 2 ("c")', '"x"')
    assert_refused('a,b\n1,"2\n3,4\n', nil, "line 2, column 2", "quote")
    assert_refused('a,b\n1,"x\n3,"y"\n', { columns = { 1 } }, "line 2, column 2", "quote")
    assert_refused("a;b\n1;1,23,4\n", nil, '"1,23,4" is not a number')
    assert_refused("a,b\n1,\n", { missing = 0.5, dtype = "int32" }, "int32 cannot hold")
    assert_refused("\n,\n", nil, path, "no rows")
    assert_refused("PK\3\4\0", nil, path, "spreadsheet")
    assert_refused("1\0,\0002\0", nil, path, "zero bytes")
    assert_refused("\255\2541\0002", nil, path, "not UTF-16")
  end)

  it("refuses wrong options", function()
    for _, case in ipairs({
      { { sep = ";" }, "unknown option" },
      { { separator = "ab" }, "one character" },
      { { decimal = ";" }, "decimal" },
      { { header = 1 }, "header" },
      { { skip_rows = -1 }, "skip_rows" },
      { { skip_footer = 3 }, "fewer rows" },
      { { columns = { 0 } }, "columns" },
      { { columns = "a" }, "a list" },
      { { labels = "a" }, "labels" },
      { { labels = { a = { 1 } } }, "each class" },
      { { strings = { true } }, "strings" },
      { { comment = "//" }, "comment" },
      { { missing = "mean" }, "missing" },
      { { dtype = "text" }, "dtype" },
      { { encoding = "none" }, "no encoding" },
    }) do
      assert_refused(CLEAN, case[1], "read_csv", case[2])
    end
  end)
end)
