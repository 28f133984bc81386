--- One download by the curl program, which knows the system's proxies and certificates.
local curl = {}

local DEFAULT_STALL_SECONDS, CONNECT_SECONDS = 60, 20
local NO_SUCH_FILE, NO_PROGRAM = 37, 127

-- The token goes through a pipe, since a command line is there for all users to see.
local COMMAND = [[
{ token=${HF_TOKEN:-$(cat %s)}; [ -z "$token" ] || printf 'Authorization: Bearer %%s\n' "$token"; } 2>/dev/null |
curl --disable --silent --show-error --fail --location --globoff --retry 2 --header @- --dump-header - \
  --connect-timeout %d --speed-limit 1 --speed-time %d --output %s --url %s 2>&1
printf '\nexit %%d' $?]]

---@param word string
---@return string
local function quoted(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@param code integer? curl's exit code
---@param output string its headers and messages
---@return string? problem
local function problem_of(code, output)
  local last_response = output:match("^.*\n(HTTP/.*)$") or output
  local status = tonumber(last_response:match("^HTTP/%S+ (%d+)"))
  if code == 0 then
    return last_response:lower():find("\ncontent%-type: *text/html") and "a web page came in its place" or nil
  elseif code == NO_PROGRAM then
    return "the curl program was not found; install it"
  elseif code == NO_SUCH_FILE or status == 404 then
    return "there is no such model or file (404); check the name"
  elseif status == 401 or status == 403 then
    return ("access was refused (%d); check the name, and set HF_TOKEN for a private or gated model"):format(status)
  end
  local message = output:match(".*curl: ([^\n]*)") or ("it ended with code %s"):format(code)
  return ("curl failed: %s; check the network and HF_ENDPOINT"):format(message)
end

--- Fetches `url` into `path`. After a failure there is no such file.
---@param url string
---@param path string
---@param token_file string what holds the token if HF_TOKEN does not
---@return string? problem
---@return string? commit of the repository, if the server names it
function curl.fetch(url, path, token_file)
  local stall = tonumber(os.getenv("HF_HUB_DOWNLOAD_TIMEOUT") or "") or 0
  stall = stall > 0 and math.min(math.ceil(stall), 1e6) or DEFAULT_STALL_SECONDS
  local pipe, problem = io.popen(COMMAND:format(quoted(token_file), CONNECT_SECONDS, stall, quoted(path), quoted(url)))
  if not pipe then
    return "cannot start curl: " .. tostring(problem):match("[^:]*$")
  end
  local output = pipe:read("*a") or ""
  pipe:close()
  problem = problem_of(tonumber(output:match("exit (%d+)$")), output)
  if problem then
    os.remove(path)
    return problem
  end
  return nil, output:lower():match("\nx%-repo%-commit: *(%x+)")
end

return curl
