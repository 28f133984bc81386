-- A stand-in for huggingface.co on the loopback address.
-- usage: luajit mock_hub.lua FOLDER
--
-- It prints its port and process id, and logs each GET to FOLDER/log. FOLDER/main names the commit of the branch
-- main. Every file holds its commit and name, and the model's name picks what goes wrong.
local ffi = require("ffi")

ffi.cdef([[
  typedef struct { uint16_t family; uint8_t port[2], host[4], unused[8]; } address;
  int socket(int family, int type, int protocol);
  int bind(int socket, const address *address, uint32_t bytes);
  int getsockname(int socket, address *address, uint32_t *bytes);
  int listen(int socket, int backlog);
  int accept(int socket, void *address, void *bytes);
  long recv(int socket, void *data, size_t bytes, int flags);
  long send(int socket, const void *data, size_t bytes, int flags);
  int close(int descriptor);
  int getpid(void);
  unsigned alarm(unsigned seconds);
  int usleep(unsigned microseconds);
]])

local C, folder = ffi.C, arg[1]
local AF_INET, SOCK_STREAM, MSG_NOSIGNAL, IDLE_SECONDS = 2, 1, 0x4000, 120

local function read(name)
  local file = assert(io.open(folder .. "/" .. name))
  return file:read("*a"), file:close()
end

local function write(name, mode, text)
  local file = assert(io.open(folder .. "/" .. name, mode))
  file:write(text)
  file:close()
end

local function response(status, headers, body)
  return ("HTTP/1.1 %d Mock\r\nConnection: close\r\n%s\r\n%s"):format(status, headers, body or "")
end

local function content(commit, file)
  return ("%s:%s:0123456789abcdefghijklmnopqrstuvwxyz"):format(commit, file)
end

--- As on the hub, a file's address leads to a store, and the redirect names the commit and the size.
local function redirect(model, revision, file)
  local commit = revision == "main" and read("main") or revision
  local status = ({ absent = 404, gated = 401 })[model] or (commit == "dead" and 404)
  if status then
    return response(status, "")
  end
  local headers = "Location: /store/%s/%s/%s\r\nX-Repo-Commit: %s\r\nX-Linked-Size: %d\r\nContent-Type: text/html\r\n"
  local named = ({ lying = "ffff", odd = "../up" })[model] or commit
  return response(302, headers:format(model, commit, file, named, #content(commit, file)))
end

local requests = {}

local function serve(model, commit, file, offset)
  requests[model] = (requests[model] or 0) + 1
  local is_first, whole = requests[model] == 1, content(commit, file)
  if model == "busy" and is_first then
    return response(503, "")
  elseif model == "portal" then
    return response(200, "Content-Type: text/html\r\n", "<html>")
  elseif model == "long" then
    return response(200, "", whole .. "more")
  elseif model == "slow" then
    C.usleep(300000)
  end
  offset = model ~= "rangeless" and offset or 0
  local rest, headers = whole:sub(offset + 1), 'ETag: "tag"\r\n'
  if offset > 0 then
    headers = headers .. ("Content-Range: bytes %d-%d/%d\r\n"):format(offset, #whole - 1, #whole)
  end
  -- Without a length, a client cannot tell a cut body from a whole one.
  headers = headers .. (model == "cut" and "" or ("Content-Length: %d\r\n"):format(#rest))
  if model == "headless" or (model == "rangeless" and is_first) then
    rest = rest:sub(1, 8)
    write("main", "w", "bbbb")
  elseif model == "cut" then
    rest = is_first and rest:sub(1, 8) or ""
  end
  return response(offset > 0 and 206 or 200, headers, rest)
end

--- Like some mirrors, "plain" names its commit only in answer to HEAD; "headless" does not know HEAD.
local function answer_head(model, revision, file)
  if model == "plain" then
    local commit = revision == "main" and read("main") or revision
    return response(200, ("X-Repo-Commit: %s\r\nContent-Length: %d\r\n"):format(commit, #content(commit, file)))
  end
  return (model == "headless" or not model) and response(501, "") or redirect(model, revision, file)
end

local function answer(request)
  local method, path = request:match("^(%u+) (%S+)")
  local offset = tonumber(request:match("\nRange: bytes=(%d+)")) or 0
  local model, revision, file = path:match("^/us/(.-)/resolve/(.-)/(.*)$")
  if method == "HEAD" then
    return answer_head(model, revision, file)
  end
  write("log", "a", ("%s %d %s\n"):format(path, offset, request:match("\nAuthorization: ([^\r]*)") or "-"))
  if not model then
    model, revision, file = path:match("^/store/(.-)/(.-)/(.*)$")
  elseif model ~= "plain" then
    return redirect(model, revision, file)
  end
  return serve(model, revision, file, offset)
end

local listener, address = C.socket(AF_INET, SOCK_STREAM, 0), ffi.new("address", AF_INET, { 0, 0 }, { 127, 0, 0, 1 })
local size = ffi.new("uint32_t[1]", ffi.sizeof(address))
assert(C.bind(listener, address, size[0]) == 0 and C.listen(listener, 16) == 0, "cannot listen")
C.getsockname(listener, address, size)
print(address.port[0] * 256 + address.port[1], C.getpid())
io.stdout:flush()

local buffer = ffi.new("char[4096]")
while true do
  C.alarm(IDLE_SECONDS) -- It ends by itself if its spec was killed.
  local connection, request = C.accept(listener, nil, nil), ""
  repeat
    local count = C.recv(connection, buffer, ffi.sizeof(buffer), 0)
    request = request .. ffi.string(buffer, math.max(tonumber(count), 0))
  until count <= 0 or request:find("\r\n\r\n")
  if request:find("\r\n\r\n") then
    local text = answer(request)
    C.send(connection, text, #text, MSG_NOSIGNAL)
  end
  C.close(connection)
end
