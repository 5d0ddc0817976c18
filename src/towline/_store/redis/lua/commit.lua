-- Commits a transaction: checks that nothing it locked has changed, then stores its rows and makes its other changes.
--
-- In a handler's MULTI a refusal would come too late. So there it is run twice under a WATCH: once to 'check', which
-- answers 'ready', and once as 'checked'.

if earlier_answer() then return 'done' end

local values, keys = fetch('', request.locked)
local seen = {}
for i, value in ipairs(values) do
  if (value and redis.sha1hex(value) or '') ~= request.digests[i] then
    return {err = 'CONFLICT a ' .. match(request.locked[i], '^%a+') .. ' changed meanwhile'}
  end
  seen[keys[i]] = value
end
if PHASE ~= 'checked' and reserved_by_another(keys) then return WAIT end
if PHASE == 'check' then return 'ready' end

local writes, deletes, new_extras, no_extras, newest = {}, {}, {}, {}, 0
local function set(key, value)
  if value == cjson.null then table.insert(deletes, key) else writes[#writes + 1], writes[#writes + 2] = key, value end
end

for _, row in ipairs(request.rows) do
  local id, key = row.id, PREFIX .. 'job:' .. row.id
  if seen[key] then
    local old = parse_row(seen[key])
    index_entries(leave, id, old)
    if old.key then deletes[#deletes + 1] = old.key end
  else
    newest = math.max(newest, tonumber(id))
  end
  set(key, row.text)
  if row.text ~= cjson.null then
    local new = parse_row(row.text)
    index_entries(enter, id, new)
    if new.key then set(new.key, id) end
  end
  if row.args then set(PREFIX .. 'args:' .. id, row.args) end
  if row.output then set(PREFIX .. 'output:' .. id, row.output) end
  if row.extra == cjson.null then
    no_extras[#no_extras + 1] = id
  elseif row.extra then
    new_extras[#new_extras + 1], new_extras[#new_extras + 2] = id, row.extra
  end
end
call_in_chunks('HDEL', EXTRAS, no_extras)
call_in_chunks('HSET', EXTRAS, new_extras)
call_in_chunks('UNLINK', nil, deletes)
call_in_chunks('MSET', nil, writes)
flush_indexes()
if newest > 0 and newest > tonumber(call('GET', LAST_ID) or 0) then -- a failover has rewound the counter
  call('SET', LAST_ID, string.format('%d', newest))
end

local function edge_entry(edge)
  local job, step, seq, blocker = match(edge, '^(%d+),(%d+),(%d+),(%d+)')
  return PREFIX .. 'edges:' .. job, sortable(step) .. sortable(seq) .. sortable(blocker), blocker
end

local act = {drop = drop_record, put_item = put_item, drop_item = drop_item}

function act.append_history(id, slot, entry) call('HSET', PREFIX .. 'history:' .. id, slot, entry) end

function act.link(edge)
  local key, member, blocker = edge_entry(edge)
  call('ZADD', key, 0, member)
  call('HSET', PREFIX .. 'dependants:' .. blocker, match(edge, '^%d+,%d+,%d+'), edge)
end

function act.delete_history_and_edges(id)
  for _, edge in ipairs(call('HVALS', PREFIX .. 'dependants:' .. id)) do
    local key, member = edge_entry(edge)
    call('ZREM', key, member)
  end
  call('UNLINK', PREFIX .. 'dependants:' .. id, PREFIX .. 'history:' .. id)
end

function act.put_journal(id, series, seq, rest)
  local identity = series .. sortable(seq)
  call_in_chunks('ZREM', PREFIX .. 'journal:' .. id, journal_range(id, identity .. '\1', identity .. '\2'))
  call('ZADD', PREFIX .. 'journal:' .. id, 0, identity .. '\1' .. rest)
  call('ZADD', PREFIX .. 'journals', id, id)
end

local function drop_entries(id, entries)
  call_in_chunks('ZREM', PREFIX .. 'journal:' .. id, entries)
  if call('EXISTS', PREFIX .. 'journal:' .. id) == 0 then call('ZREM', PREFIX .. 'journals', id) end
end

function act.trim_journal(id, series, start, before)
  drop_entries(id, journal_range(id, series .. sortable(start), series .. sortable(before)))
end

function act.drop_from_journals(ids, kind)
  for _, id in ipairs(ids) do drop_entries(id, journal_range(id, kind .. '\1', kind .. '\2')) end
end

function act.drop_journals(ids)
  if call('EXISTS', PREFIX .. 'journals') == 0 then return end
  for _, id in ipairs(ids) do
    if call('ZREM', PREFIX .. 'journals', id) == 1 then call('UNLINK', PREFIX .. 'journal:' .. id) end
  end
end

function act.add_blocker_results(blockers, policy, met)
  add_blocker_results(blockers, policy ~= cjson.null and policy, met)
end

-- Results that came since these were read stay in the list, so their arrival is no conflict.
function act.take_blocker_results(id, count)
  call('LTRIM', PREFIX .. 'marks:' .. id, count, -1)
  if call('EXISTS', PREFIX .. 'marks:' .. id) == 0 then call('ZREM', PREFIX .. 'marked', id) end
end

-- Rewrites a locked record with a new stamp, so that another transaction that locked it will conflict.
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

for _, action in ipairs(request.actions) do act[action[1]](unpack(action, 2)) end
release_reservation()
return leave_receipt('done')
