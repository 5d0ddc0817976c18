-- Shared by every script: how rows, indexes, edges, records and sorted lists are stored.
--
-- Names stay the JSON strings that they are in a row. A lane is a task and a queue, written `"task","queue"`.
-- In the names of keys, `labelled` is a lane's jobs that have a partition, `named` is jobs by their key, `shelf` is
-- finished jobs, `marks` is a job's blocker results, and `marked` is the jobs that have any.

local NULL = 'null'

-- Text that sorts as the integer does: a letter for its length, then its digits.
local function sortable(number)
  if string.byte(number) ~= 45 then return string.char(64 + #number) .. number end
  local digits = string.gsub(string.sub(number, 2), '%d', function(digit) return 9 - digit end)
  return '0' .. string.char(84 - #digits) .. digits
end

-- The id that ends an index's member.
local function id_of(member) return match(member, '^.*%u(%d+)$') end

local function ids_of(members)
  local ids = {}
  for i = 1, #members do ids[i] = id_of(members[i]) end
  return ids
end

local function set_of(list)
  local set = {}
  for _, each in ipairs(list) do set[each] = true end
  return set
end

-- The fields that a row is indexed by. `rows.py` lays out its text.
local function parse_row(text)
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

-- The first of `count` new ids. Ids rise with `created_at` unless the clock is set back, so the largest such setback is
-- kept: it tells a listing of the jobs since some time how much further to look.
local function allocate_ids(count)
  local latest, setback = unpack(call('HMGET', PREFIX .. 'clock', 'latest', 'setback'))
  local behind = (latest or 0) - now()
  if behind < 0 then
    call('HSET', PREFIX .. 'clock', 'latest', now())
  elseif behind > tonumber(setback or 0) then
    call('HSET', PREFIX .. 'clock', 'setback', string.format('%d', behind))
  end
  return call('INCRBY', LAST_ID, count) - count + 1
end

-- Indexes are sorted sets. `enter` and `leave` gather changes, and `flush_indexes` sends one command for each index.
-- The set `indexes:KIND` names the indexes of a kind that are not empty, unless the kind is UNLISTED.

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

local function listed(kind) return call('SMEMBERS', PREFIX .. 'indexes:' .. kind) end

local function range(name, from, to, limit) return call('ZRANGEBYLEX', PREFIX .. name, from, to, 'LIMIT', 0, limit) end

local function add_to(lists, name, value)
  local list = lists[name]
  if list then list[#list + 1] = value else lists[name] = {value} end
end

-- Brings these lanes up to date in the index of heads, which `lanes.lua` explains. True if any was out of date.
local function index_heads(lanes)
  local changes = {}
  for first = 1, #lanes, CHUNK do
    local known = call('HMGET', PREFIX .. 'heads:by_lane', unpack(lanes, first, math.min(first + CHUNK - 1, #lanes)))
    for i, old in ipairs(known) do
      local lane = lanes[first + i - 1]
      local new = range('lane:' .. lane, '-', '(\2', 1)[1] or false
      if new ~= old then
        if old then add_to(changes, 'ZREM', old .. '\1' .. lane) end
        add_to(changes, new and 'HSET' or 'HDEL', lane)
        if new then
          add_to(changes, 'HSET', new)
          add_to(changes, 'ZADD', '0')
          add_to(changes, 'ZADD', new .. '\1' .. lane)
        end
      end
    end
  end
  for command, key in pairs({ZREM = 'heads', ZADD = 'heads', HDEL = 'heads:by_lane', HSET = 'heads:by_lane'}) do
    call_in_chunks(command, PREFIX .. key, changes[command] or {})
  end
  return next(changes) ~= nil
end

local FEW_LANES = 32

local function many_lanes() return call('SCARD', PREFIX .. 'indexes:lane') > FEW_LANES end

local function start_heads()
  call('UNLINK', PREFIX .. 'heads', PREFIX .. 'heads:by_lane')
  index_heads(listed('lane'))
  heads_sweep = '0 ' .. now()
  call('SET', HEADS_SWEEP, heads_sweep)
end

local function flush_indexes()
  local emptied, filled, lanes = {}, {}, {}
  for index, members in pairs(leaving) do
    call_in_chunks('ZREM', PREFIX .. index, members)
    local kind, name = match(index, '^(%a+):?(.*)')
    if not (UNLISTED[kind] or entering[index]) then
      if call('EXISTS', PREFIX .. index) == 0 then add_to(emptied, kind, name) end
      if kind == 'lane' then lanes[#lanes + 1] = name end
    end
  end
  for index, members in pairs(entering) do
    call_in_chunks('ZADD', PREFIX .. index, members)
    local kind, name = match(index, '^(%a+):?(.*)')
    if not UNLISTED[kind] then add_to(filled, kind, name) end
    if kind == 'lane' then lanes[#lanes + 1] = name end
  end
  for kind, names in pairs(emptied) do call_in_chunks('SREM', PREFIX .. 'indexes:' .. kind, names) end
  for kind, names in pairs(filled) do call_in_chunks('SADD', PREFIX .. 'indexes:' .. kind, names) end
  if heads_sweep then
    index_heads(lanes)
  elseif filled.lane and #filled.lane > 1 and many_lanes() then -- or else the next claim starts it
    start_heads()
  end
  entering, leaving = {}, {}
end

-- Every job is in exactly one of these indexes, by id. Counts and listings are made from them.
local function group_index(state, lane, error_type, holder)
  return state .. ':' .. lane .. ',' .. error_type .. ',' .. holder
end

-- Finished jobs, by the time from which their retention counts.
local function finished_index(state, lane) return 'shelf:"' .. state .. '",' .. lane end

-- Calls `visit`, which is `enter` or `leave`, for each of a job's index entries. A lane sorts by partition, priority,
-- `run_at` and id. The byte 1 ends the partition, so jobs that have none sort first, below the byte 2.
local function index_entries(visit, id, job)
  local state, lane, tail = job.state, job.lane, sortable(id)
  visit(group_index(state, lane, job.error_type, job.holder), id, id)
  if state == 'pending' then
    job.order = job.order or job.part .. '\1' .. (500 - job.priority) .. sortable(job.run_at)
    visit('lane:' .. lane, job.order .. tail)
    if job.part ~= '' then visit('labelled:' .. lane, sortable(job.run_at) .. tail) end
  elseif state == 'scheduled' or state == 'retrying' then
    visit('timed', sortable(job.run_at) .. tail)
  elseif (state == 'completed' or state == 'cancelled') and job.kept_from ~= NULL then
    visit(finished_index(state, lane), id, job.kept_from)
  end
  if job.place ~= NULL then visit('gate:' .. job.gate, sortable(job.place) .. tail) end
  if job.job_key ~= NULL then visit('named', redis.sha1hex(job.job_key) .. tail) end
end

-- An edge is the text `job,step,seq,blocker,"policy",owned,closed`, kept with its blocker. For each step that waits
-- on these blockers, this leaves a result: `job,step,met,null`, or `job,step,0,blocker` for a blocker that failed.
local function add_blocker_results(blockers, policy, met)
  local results = {}
  for _, blocker in ipairs(blockers) do
    local key = PREFIX .. 'dependants:' .. blocker
    for _, edge in ipairs(call('HVALS', key)) do
      local name, step, its_policy = match(edge, '^((%d+,%d+),%d+),%d+,"(%a+)",%d,0$')
      if name and (not policy or policy == its_policy) then
        results[step] = met and (results[step] or 0) + 1 or blocker
        if met then call('HSET', key, name, string.sub(edge, 1, -2) .. '1') end
      end
    end
  end
  for step, result in pairs(results) do
    local job = match(step, '^%d+')
    call('RPUSH', PREFIX .. 'marks:' .. job, step .. (met and ',' .. result .. ',null' or ',0,' .. result))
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

-- An item is the text `list, sort key, tag, name, stamp, value`, with the byte 1 between them. Its list's index has the
-- middle three, and the index `items` has its name.
local ITEM = '^(.-)\1(.-\1.-\1(.-))\1(.-)\1'

-- With no stamp, whichever has that name.
local function drop_item(name, stamp)
  local list, member, _, its_stamp = match(call('GET', PREFIX .. 'item:' .. name) or '', ITEM)
  if list and (not stamp or stamp == its_stamp) then
    call('ZREM', PREFIX .. 'list:' .. list, member)
    call('ZREM', PREFIX .. 'items', name)
    call('DEL', PREFIX .. 'item:' .. name)
  end
end

local function put_item(text)
  local list, member, name = match(text, ITEM)
  drop_item(name)
  call('SET', PREFIX .. 'item:' .. name, text)
  call('ZADD', PREFIX .. 'list:' .. list, 0, member)
  call('ZADD', PREFIX .. 'items', 0, name)
end

-- A job's journal is one index, of the texts `kind, name, seq, step, value` with the byte 1 between them. The index
-- `journals` has the jobs that have one. This gives the members from `start` up to but not including `stop`.
local function journal_range(id, start, stop) return range('journal:' .. id, '[' .. start, '(' .. stop, -1) end

local EXTRAS = PREFIX .. 'extras'

-- The column `extra` of each of these jobs, or an empty list if none of them has one.
local function extras(ids)
  local found, any = {}, false
  for first = 1, #ids, CHUNK do
    local chunk = call('HMGET', EXTRAS, unpack(ids, first, math.min(first + CHUNK - 1, #ids)))
    for i = 1, #chunk do found[first + i - 1], any = chunk[i], any or chunk[i] end
  end
  return any and found or {}
end

-- A reply for `rows.decode`: the jobs' ids, rows and extras and, if asked for, their arguments and outputs.
local function jobs(ids, payloads)
  local args, outputs = payloads and fetch('args:', ids) or {}, payloads and fetch('output:', ids) or {}
  return {ids, (fetch('job:', ids)), extras(ids), args, outputs}
end

