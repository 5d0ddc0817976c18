-- Commits a unit: checks that all it locked is as it saw it, then stores its rows and makes its other changes.
--
-- In a handler's MULTI a refusal would come too late. So there it is run twice under a WATCH: once to 'check', which
-- answers 'ready', and once as 'checked'.

local phase = ARGV[6]
if receipt() then return 'done' end

local values, keys = fetch('', ask.checked)
local seen = {}
for i, value in ipairs(values) do
  if (value and redis.sha1hex(value) or '') ~= ask.digests[i] then
    return {err = 'OVERTAKEN ' .. match(ask.checked[i], '^%a+') .. ' changed meanwhile'}
  end
  seen[keys[i]] = value
end
if phase ~= 'checked' and reserved(keys) then return WAIT end
if phase == 'check' then return 'ready' end

local writes, gone, newest = {}, {}, 0
local function set(key, value)
  if value == cjson.null then gone[#gone + 1] = key else writes[#writes + 1], writes[#writes + 2] = key, value end
end

for _, row in ipairs(ask.rows) do
  local id, key = row.id, PREFIX .. 'job:' .. row.id
  if seen[key] then
    local old = parse(seen[key])
    index(leave, id, old)
    if old.key then gone[#gone + 1] = old.key end
  else
    newest = math.max(newest, tonumber(id))
  end
  set(key, row.text)
  if row.text ~= cjson.null then
    local new = parse(row.text)
    index(enter, id, new)
    if new.key then set(new.key, id) end
  end
  if row.args then set(PREFIX .. 'args:' .. id, row.args) end
  if row.output then set(PREFIX .. 'output:' .. id, row.output) end
end
send('UNLINK', nil, gone)
send('MSET', nil, writes)
flush()
if newest > 0 and newest > tonumber(call('GET', LAST_ID) or 0) then -- a failover has rewound the counter
  call('SET', LAST_ID, string.format('%d', newest))
end

local function edge_entry(edge)
  local job, step, seq, blocker = match(edge, '^(%d+),(%d+),(%d+),(%d+)')
  return PREFIX .. 'edges:' .. job, sortable(step) .. sortable(seq) .. sortable(blocker), blocker
end

local act = {drop = drop_record}

function act.append(id, slot, entry) call('HSET', PREFIX .. 'history:' .. id, slot, entry) end

function act.link(edge)
  local key, member, blocker = edge_entry(edge)
  call('ZADD', key, 0, member)
  call('HSET', PREFIX .. 'dependants:' .. blocker, match(edge, '^%d+,%d+,%d+'), edge)
end

function act.forget(id)
  for _, edge in ipairs(call('HVALS', PREFIX .. 'dependants:' .. id)) do
    local key, member = edge_entry(edge)
    call('ZREM', key, member)
  end
  call('UNLINK', PREFIX .. 'dependants:' .. id, PREFIX .. 'history:' .. id)
end

function act.mark(blockers, policy, met) mark(blockers, policy ~= cjson.null and policy, met) end

-- Marks that came after those taken stay, so a stream of them overtakes nobody.
function act.take_marks(id, count)
  call('LTRIM', PREFIX .. 'marks:' .. id, count, -1)
  if call('EXISTS', PREFIX .. 'marks:' .. id) == 0 then call('ZREM', PREFIX .. 'marked', id) end
end

function act.touch(kind, name)
  local at, value = match(seen[PREFIX .. 'record:' .. kind .. ':' .. name] or '', '^(.-),.-\n(.*)')
  store_record(kind, name, at or now(), value or '')
end

function act.put(kind, name, value, lifetime)
  store_record(kind, name, now(), value)
  if lifetime > 0 then
    call('ZADD', PREFIX .. 'expiry', string.format('%d', now() + lifetime), kind .. ':' .. name)
  else
    call('ZREM', PREFIX .. 'expiry', kind .. ':' .. name)
  end
end

for _, action in ipairs(ask.actions) do act[action[1]](unpack(action, 2)) end
if call('GET', TURN) == SENDER then call('UNLINK', TURN, RESERVED) end
return leave_receipt('done')
