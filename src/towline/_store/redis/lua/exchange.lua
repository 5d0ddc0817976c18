-- Completes some jobs and claims others. This is the hot path, so it sends no command for any one job, and it
-- rewrites only those lines of a row that change. Its indexing must agree with `index` in the prelude.

local function answer(completed, ids, rows)
  return {completed, concat(ids, ','), concat(rows, '],['), (fetch('args:', ids))}
end

local earlier = receipt()
if earlier then
  local completed, claimed = match(earlier, '^(.*);(.*)$')
  local ids, rows = {}, {}
  for id in string.gmatch(claimed, '%d+') do
    local row = call('GET', PREFIX .. 'job:' .. id)
    if row and match(row, '^"running",%d+,(%d+)\n') == ask.token then ids[#ids + 1], rows[#rows + 1] = id, row end
  end
  return answer(completed, ids, rows)
end

local done, tokens, outputs = ask.done, ask.tokens, ask.outputs
local members, lane_of, next_ids = {}, nil, {}
if ask.want then members, lane_of = front(wanted(ask.want), ask.want.limit) end
for i = 1, #members do next_ids[i] = id_of(members[i]) end
local done_rows, done_keys = fetch('job:', done)
local next_rows, next_keys = fetch('job:', next_ids)
if reserved(done_keys) or reserved(next_keys) then return WAIT end

local at, sub = now(), string.sub
local writes, size = {}, 0

local completed, watched, seen = {}, {}, {}
local ending, output_stem = '\n' .. at .. ',' .. at .. ',null,null\nnull\nnull\n', PREFIX .. 'output:'
for i = 1, #done do
  local id, row = done[i], done_rows[i] or ''
  local holder, token, attempt, place, gate, error_type, rest, lane, watchers = match(
    row, '^"running",([^,]*),([^\n]*)\n([^\n]*)\n[^,]*,[^,]*,([^,]*),([^\n]*)\n([^\n]*)\n[^\n]*\n()([^\n]*)\n(%d+)'
  )
  if token == tokens[i] and not seen[id] and (watchers == '0' or ask.watched) then
    seen[id], completed[#completed + 1] = true, id
    writes[size + 1] = done_keys[i]
    writes[size + 2] = '"completed",null,' .. token .. '\n' .. attempt .. ending .. sub(row, rest)
    writes[size + 3], writes[size + 4], size = output_stem .. id, outputs[i], size + 4
    leave(group('running', lane, error_type, holder), id)
    enter(group('completed', lane, NULL, NULL), id, id)
    enter(shelf('completed', lane), id, at)
    if place ~= NULL then leave('gate:' .. gate, sortable(place) .. sortable(id)) end
    if watchers ~= '0' then watched[#watched + 1] = id end
  end
end

local ids, rows = {}, {}
local running, started = '"running",' .. ask.holder .. ',' .. ask.token .. '\n', ',' .. at .. ',' .. ask.worker
for i = 1, #members do
  local id, row, lane = next_ids[i], next_rows[i] or '', lane_of[members[i]]
  local holder, rest, error_type, failures, crashes = match(
    row, '^"pending",([^,]*),[^\n]*\n[^\n]*()\n[^\n]*\n([^\n]*)\n[^\n]*\n[^\n]*\n%d+,(%d+),(%d+)'
  )
  leave('lane:' .. lane, members[i])
  leave(group('pending', lane, error_type or NULL, holder or NULL), id)
  if rest then -- or else it was evicted
    local attempt = failures == '0' and crashes == '0' and '1' or string.format('%d', failures + crashes + 1)
    row = running .. attempt .. started .. sub(row, rest)
    ids[#ids + 1], rows[#rows + 1] = id, row
    writes[size + 1], writes[size + 2], size = next_keys[i], row, size + 2
    enter(group('running', lane, error_type, ask.holder), id, id)
  end
end

send('MSET', nil, writes)
flush()
mark(watched, nil, true)
completed = concat(completed, ',')
if size > 0 then leave_receipt(completed .. ';' .. concat(ids, ',')) end
return answer(completed, ids, rows)
