-- The start of every script: its arguments, and what makes a request safe to resend or to race.
--
-- A script checks first and writes last, since an error undoes nothing. Lua's numbers are doubles, so ids, tokens and
-- times stay text.

local call, concat, match = redis.call, table.concat, string.match

local LAST_ID = KEYS[1]
local PREFIX = match(LAST_ID, '^{.-}:')
local clock, SENDER, SERIAL, RESERVE_MS, BODY, PHASE, RESENT = unpack(ARGV)
local request = cjson.decode(BODY)

local CHUNK = 2000 -- `unpack` fails at 8,000 values

local function now()
  if clock == '' then
    local time = call('TIME')
    clock = time[1] .. string.format('%06d', time[2])
  end
  return clock
end

-- Runs a command on a list of any length, with or without a key in front.
local function call_in_chunks(command, key, list)
  for first = 1, #list, CHUNK do
    local last = math.min(first + CHUNK - 1, #list)
    if key then call(command, key, unpack(list, first, last)) else call(command, unpack(list, first, last)) end
  end
end

-- The values of the keys `stem .. name`, with false for a missing one, and the keys themselves.
local function fetch(stem, names)
  local keys, values = {}, {}
  stem = PREFIX .. stem
  for i = 1, #names do keys[i] = stem .. names[i] end
  for first = 1, #keys, CHUNK do
    local chunk = call('MGET', unpack(keys, first, math.min(first + CHUNK - 1, #keys)))
    if first == 1 then values = chunk else for i = 1, #chunk do values[first + i - 1] = chunk[i] end end
  end
  return values, keys
end

-- False also for a command that the server has renamed.
local function may_run(command, arguments)
  local known, allowed = pcall(redis.acl_check_cmd, command, unpack({LAST_ID, LAST_ID, LAST_ID}, 1, arguments))
  return known and allowed
end

local function info(...) return may_run('INFO', 0) and call('INFO', ...) or '' end

-- Which of the commands that a script may run after its first write this user may not run.
local function refused_commands()
  local refused = {}
  for command, arguments in pairs({
    DEL = 1, EXISTS = 1, GET = 1, HDEL = 2, HMGET = 2, HSET = 3, HVALS = 1, INCRBY = 2, LTRIM = 3, MGET = 1, MSET = 2,
    RPUSH = 2, SADD = 2, SCARD = 1, SET = 2, SMEMBERS = 1, SREM = 2, TIME = 0, UNLINK = 1, ZADD = 3,
    ZRANGEBYLEX = 3, ZREM = 2,
  }) do
    if not may_run(command, arguments) then refused[#refused + 1] = command end
  end
  table.sort(refused)
  return concat(refused, ', ')
end

-- Refuses a write that could stop halfway, be overwritten by replication, or take effect twice.
local function check_server()
  local refused = refused_commands()
  if refused ~= '' then error({err = 'NOPERM this user may not run, or the server has renamed, ' .. refused}) end
  if match(info('replication'), 'role:slave') then error({err = 'READONLY this is a replica'}) end
  if RESENT ~= '' and PHASE ~= 'checked' and match(info('stats'), '\nevicted_keys:[1-9]') then
    error({err = 'ERR its first reply was lost, and the server evicts keys, so whether it took effect is unknown'})
  end
end

-- The value of this key, which exists while lanes' heads are indexed: see `lanes.lua`. Every write needs to know, so it
-- is read along with the receipt.
local HEADS_SWEEP, heads_sweep = PREFIX .. 'heads:sweep', false

-- A receipt holds the serial and the answer of a sender's latest write. If that write was this one, its answer.
local function earlier_answer()
  local values = call('MGET', PREFIX .. 'receipt:' .. SENDER, HEADS_SWEEP)
  local serial, answer = match(values[1] or '', '^(%d+) (.*)')
  heads_sweep = values[2]
  if not serial then return check_server() end -- so a sender that writes often is rarely checked
  if tonumber(serial) > tonumber(SERIAL) then error({err = 'ERR this request was given up long ago'}) end
  return serial == SERIAL and answer
end

local function leave_receipt(answer)
  call('SET', PREFIX .. 'receipt:' .. SENDER, SERIAL .. ' ' .. answer, 'EX', 120)
  return answer
end

-- After a conflict, a transaction reserves the keys that it locks on its next try, and others wait before they change
-- them. There is one reservation at a time. It only ensures progress: it expires, and no safety check relies on it.

local RESERVER, RESERVED_KEYS = PREFIX .. 'turn', PREFIX .. 'reserved'
local WAIT = {err = 'WAIT another operation has reserved this'}

local function another_has_reservation()
  local reserver = call('GET', RESERVER)
  return reserver and reserver ~= SENDER
end

local function reserved_by_another(keys)
  if #keys == 0 or not another_has_reservation() then return false end
  for _, key in ipairs(keys) do
    if call('SISMEMBER', RESERVED_KEYS, key) == 1 then return true end
  end
  return false
end

-- False if this request asks for the reservation and another sender has it.
local function reserve(keys)
  if RESERVE_MS == '0' then return true end
  if another_has_reservation() then return false end
  call('SET', RESERVER, SENDER, 'PX', RESERVE_MS)
  call_in_chunks('SADD', RESERVED_KEYS, keys)
  call('PEXPIRE', RESERVED_KEYS, RESERVE_MS)
  return true
end

local function release_reservation()
  if call('GET', RESERVER) == SENDER then call('UNLINK', RESERVER, RESERVED_KEYS) end
end

