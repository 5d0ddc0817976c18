-- What every script starts with. A script checks first and writes last, since an error undoes nothing.
--
-- Lua's numbers are doubles, so ids, tokens and times stay text. Names stay the JSON that they are in a row.

local call, concat, match = redis.call, table.concat, string.match

local PREFIX = match(KEYS[1], '^{.-}:')
local LAST_ID = KEYS[1]
local SENDER, SERIAL = ARGV[2], ARGV[3] -- a resent request has the same
local ask = cjson.decode(ARGV[5])

local NULL = 'null'
local CHUNK = 2000 -- `unpack` fails at 8,000 values
local RECEIPT_SECONDS = 120

local instant = ARGV[1]
local function now()
  if instant == '' then
    local time = call('TIME')
    instant = time[1] .. string.format('%06d', time[2])
  end
  return instant
end

-- Text that sorts as the integer does: a letter for its length, then its digits.
local function sortable(number)
  if string.byte(number) ~= 45 then return string.char(64 + #number) .. number end
  local digits = string.gsub(string.sub(number, 2), '%d', function(digit) return 9 - digit end)
  return '0' .. string.char(84 - #digits) .. digits
end

-- The id that ends an index's member.
local function id_of(member) return match(member, '^.*%u(%d+)$') end

local function set_of(list)
  local set = {}
  for _, each in ipairs(list) do set[each] = true end
  return set
end

-- One command for a list of any length, with or without a key in front.
local function send(command, key, list)
  for first = 1, #list, CHUNK do
    local last = math.min(first + CHUNK - 1, #list)
    if key then call(command, key, unpack(list, first, last)) else call(command, unpack(list, first, last)) end
  end
end

-- The values at `stem .. name`, with false for none, and the keys themselves.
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

-- Receipts: each sender's latest write leaves one, so that sending it again only repeats its answer.

local function receipt()
  local serial, answer = match(call('GET', PREFIX .. 'receipt:' .. SENDER) or '', '^(%d+) (.*)')
  if serial and tonumber(serial) > tonumber(SERIAL) then error({err = 'ERR this request was given up long ago'}) end
  return serial == SERIAL and answer
end

local function leave_receipt(answer)
  call('SET', PREFIX .. 'receipt:' .. SENDER, SERIAL .. ' ' .. answer, 'EX', RECEIPT_SECONDS)
  return answer
end

-- The turn: a unit that was overtaken takes it for its next try, and others wait before they change what it has
-- locked. That only makes sure of progress. It lapses by itself, and no check depends on it.

local TURN, RESERVED = PREFIX .. 'turn', PREFIX .. 'reserved'
local WAIT = {err = 'WAIT another operation has reserved this'}

local function others_turn()
  local owner = call('GET', TURN)
  return owner and owner ~= SENDER
end

local function reserved(keys)
  if #keys == 0 or not others_turn() then return false end
  for _, key in ipairs(keys) do
    if call('SISMEMBER', RESERVED, key) == 1 then return true end
  end
  return false
end

-- False if the turn is wanted and someone else has it.
local function reserve(keys)
  local milliseconds = ARGV[4]
  if milliseconds == '0' then return true end
  if others_turn() then return false end
  call('SET', TURN, SENDER, 'PX', milliseconds)
  send('SADD', RESERVED, keys)
  call('PEXPIRE', RESERVED, milliseconds)
  return true
end

-- Rows. `rows.py` lays out the lines of their text.

local function parse(text)
  local state, holder, kept_from, place, gate, error_type, lane, priority, run_at, part, key_hash, job_key = match(
    text,
    '^"(%a+)",([^,]*),[^\n]*\n[^\n]*\n([^,]*),[^,]*,([^,]*),([^\n]*)\n([^\n]*)\n[^\n]*\n([^\n]*)\n'
      .. '[^,]*,[^,]*,[^,]*,([^,]*),([^,]*),"([^\n]*)"\n([^\n]*)\n([^\n]*)\n'
  )
  return {
    state = state, holder = holder, kept_from = kept_from, place = place, gate = gate, error_type = error_type,
    lane = lane, priority = priority, run_at = run_at, part = part, job_key = job_key,
    key = key_hash ~= NULL and PREFIX .. 'key:' .. string.sub(key_hash, 2, -2),
  }
end

-- Ids go up with `created_at`, unless the clock is set back. How far it ever was tells a listing where to stop.
local function allocate(count)
  local clock = call('HMGET', PREFIX .. 'clock', 'latest', 'setback')
  local behind = (clock[1] or 0) - now()
  if behind < 0 then
    call('HSET', PREFIX .. 'clock', 'latest', now())
  elseif behind > tonumber(clock[2] or 0) then
    call('HSET', PREFIX .. 'clock', 'setback', string.format('%d', behind))
  end
  return call('INCRBY', LAST_ID, count) - count + 1
end

-- Indexes are sorted sets. Changes to them are gathered, and `flush` sends one command for each.

local UNLISTED = {timed = true, named = true, gate = true, labelled = true}
local entering, leaving = {}, {}

local function enter(index, member, score)
  local list = entering[index]
  if not list then list = {}; entering[index] = list end
  local size = #list
  list[size + 1], list[size + 2] = score or '0', member
end

local function leave(index, member)
  local list = leaving[index]
  if list then list[#list + 1] = member else leaving[index] = {member} end
end

-- The names of the indexes of one kind that hold anything.
local function listed(kind) return call('SMEMBERS', PREFIX .. 'indexes:' .. kind) end

local function flush()
  for index, members in pairs(leaving) do
    send('ZREM', PREFIX .. index, members)
    local kind, name = match(index, '^(%a+):?(.*)')
    if not (UNLISTED[kind] or entering[index]) and call('EXISTS', PREFIX .. index) == 0 then
      call('SREM', PREFIX .. 'indexes:' .. kind, name)
    end
  end
  for index, members in pairs(entering) do
    send('ZADD', PREFIX .. index, members)
    local kind, name = match(index, '^(%a+):?(.*)')
    if not UNLISTED[kind] then call('SADD', PREFIX .. 'indexes:' .. kind, name) end
  end
  entering, leaving = {}, {}
end

-- Every job is in one group, by id. Counts and listings are made from these.
local function group(state, lane, error_type, holder)
  return state .. ':' .. lane .. ',' .. error_type .. ',' .. holder
end

local function shelf(state, lane) return 'shelf:"' .. state .. '",' .. lane end

-- Gives `enter` or `leave` each place that a job has in the indexes.
local function index(visit, id, job)
  local state, lane, tail = job.state, job.lane, sortable(id)
  visit(group(state, lane, job.error_type, job.holder), id, id)
  if state == 'pending' then
    job.order = job.order or job.part .. '\1' .. (500 - job.priority) .. sortable(job.run_at)
    visit('lane:' .. lane, job.order .. tail)
    if job.part ~= '' then visit('labelled:' .. lane, sortable(job.run_at) .. tail) end
  elseif state == 'scheduled' or state == 'retrying' then
    visit('timed', sortable(job.run_at) .. tail)
  elseif (state == 'completed' or state == 'cancelled') and job.kept_from ~= NULL then
    visit(shelf(state, lane), id, job.kept_from)
  end
  if job.place ~= NULL then visit('gate:' .. job.gate, sortable(job.place) .. tail) end
  if job.job_key ~= NULL then visit('named', redis.sha1hex(job.job_key) .. tail) end
end

local function range(name, from, to, limit) return call('ZRANGEBYLEX', PREFIX .. name, from, to, 'LIMIT', 0, limit) end

-- The lanes that a claim may take from.
local function wanted(want)
  local lanes, paused = {}, set_of(call('SMEMBERS', PREFIX .. 'records:paused'))
  local tasks, queues = set_of(want.tasks or {}), want.queues and set_of(want.queues)
  for _, lane in ipairs(want.lanes or listed('lane')) do
    local task, queue = unpack(cjson.decode('[' .. lane .. ']'))
    if not paused[queue] and (want.lanes or tasks[task] and (not queues or queues[queue])) then
      lanes[#lanes + 1] = lane
    end
  end
  return lanes
end

-- The first unlabelled members of these lanes, in order, and the lane of each.
local function front(lanes, limit)
  local best, lane_of = {}, {}
  if limit < 1 then return best, lane_of end
  for _, lane in ipairs(lanes) do
    local old, new = best, range('lane:' .. lane, '-', '(' .. (best[limit] or '\2'), limit)
    for i = 1, #new do lane_of[new[i]] = lane end
    if #old == 0 then
      best = new
    elseif #new > 0 then
      local i, j = 1, 1
      best = {}
      for k = 1, math.min(limit, #old + #new) do
        if new[j] and not (old[i] and old[i] < new[j]) then
          best[k], j = new[j], j + 1
        else
          best[k], i = old[i], i + 1
        end
      end
    end
  end
  return best, lane_of
end

-- An edge is the text `job,step,seq,blocker,"policy",owned,closed`, kept with its blocker.
local function mark(blockers, policy, met)
  local marks = {}
  for _, blocker in ipairs(blockers) do
    local key = PREFIX .. 'dependants:' .. blocker
    for _, edge in ipairs(call('HVALS', key)) do
      local name, step, its_policy = match(edge, '^((%d+,%d+),%d+),%d+,"(%a+)",%d,0$')
      if name and (not policy or policy == its_policy) then
        marks[step] = met and (marks[step] or 0) + 1 or blocker
        if met then call('HSET', key, name, string.sub(edge, 1, -2) .. '1') end
      end
    end
  end
  for step, news in pairs(marks) do
    local job = match(step, '^%d+')
    call('RPUSH', PREFIX .. 'marks:' .. job, step .. (met and ',' .. news .. ',null' or ',0,' .. news))
    call('ZADD', PREFIX .. 'marked', job, job)
  end
end

-- A record's text is `at,stamp`, a line break and its value. The stamp makes each version differ.
local function store_record(kind, name, at, value)
  call('SET', PREFIX .. 'record:' .. kind .. ':' .. name, at .. ',' .. SENDER .. SERIAL .. '\n' .. value)
  call('SADD', PREFIX .. 'records:' .. kind, name)
end

local function drop_record(kind, name)
  call('DEL', PREFIX .. 'record:' .. kind .. ':' .. name)
  call('SREM', PREFIX .. 'records:' .. kind, name)
  call('ZREM', PREFIX .. 'expiry', kind .. ':' .. name)
end

-- How jobs are handed back: their ids and rows, and if asked, their arguments and outputs.
local function jobs(ids, payloads)
  return {ids, (fetch('job:', ids)), payloads and fetch('args:', ids) or {}, payloads and fetch('output:', ids) or {}}
end

