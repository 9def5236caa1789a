-- POST one body over and over, and compare every reply with one that is known to be right.
-- Arguments: the body's file, the reply's file, and the number of connections.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds, nanoseconds; } instant;
  int clock_gettime(int clock, instant *now);
]])
local MONOTONIC, instant = 1, ffi.new("instant")
local thread, expected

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
  wrk.method, wrk.body, expected = "POST", read(arguments[1]), read(arguments[2])
  right, wrong, first, last, timed = 0, 0, 0, 0, 0
  connections = tonumber(arguments[3])
end

-- The rate is taken between replies that are a whole number of rounds of the connections apart. wrk's own counts
-- the start and the requests that are cut off at the end, which wrongs a server that answers only a few.
function response(status, _, body)
  if status ~= 200 or body ~= expected then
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
