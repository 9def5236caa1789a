-- Send some requests in rotation, each time with new data and a new id, and check every reply.
-- Arguments: the number of connections, and then for each request its file, its right reply's file, and the offsets of
-- its id and of two places in its data. Each place takes three digits, which do not change the answer.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds, nanoseconds; } instant;
  int clock_gettime(int clock, instant *now);
]])
local MONOTONIC, instant = 1, ffi.new("instant")
local requests, expected, serial, thread = {}, {}, 0, nil

local function now()
  ffi.C.clock_gettime(MONOTONIC, instant)
  return tonumber(instant.seconds) + tonumber(instant.nanoseconds) / 1e9
end

local function read(path)
  return assert(io.open(path, "rb")):read("*a")
end

function setup(only_thread)
  thread = only_thread
end

function init(arguments)
  right, wrong, first, last, timed = 0, 0, 0, 0, 0
  connections = tonumber(arguments[1])
  for at = 2, #arguments, 5 do
    local id, high, low = tonumber(arguments[at + 2]), tonumber(arguments[at + 3]), tonumber(arguments[at + 4])
    table.insert(requests, { text = read(arguments[at]), id = id, high = high, low = low })
    expected[read(arguments[at + 1])] = true
  end
  if #requests[1].text > 2 ^ 24 then -- wrk copies each new request, which would make it the slower side
    request, wrk.format = nil, function() return requests[1].text end
  end
end

-- The text is changed in place, as building 64 MiB anew would make the client the slower side.
function request()
  serial = serial + 1
  local next, digits = requests[serial % #requests + 1], string.format("%09d", serial)
  local bytes = ffi.cast("char *", next.text)
  ffi.copy(bytes + next.id, digits, 9)
  ffi.copy(bytes + next.high, digits:sub(4), 3)
  ffi.copy(bytes + next.low, digits:sub(7), 3)
  return next.text
end

-- The rate is taken between replies that are a whole number of rounds of the connections apart. wrk's own counts
-- the start and the requests that are cut off at the end, which wrongs a server that answers only a few.
function response(status, _, body)
  if status ~= 200 or not expected[body] then
    wrong = wrong + 1
    return
  end
  right = right + 1
  if right == connections then
    first = now()
  elseif right % connections == 0 then
    last, timed = now(), right - connections
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"timed": %d, "seconds": %f, "failed": %d, "p50": %f, "p99": %f}',
    thread:get("timed"),
    thread:get("last") - thread:get("first"),
    thread:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1e6,
    latency:percentile(99) / 1e6
  ))
end
