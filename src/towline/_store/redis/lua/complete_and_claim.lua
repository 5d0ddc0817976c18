-- Completes some jobs and claims others. This is the hot path, so it sends no command for any one job, and it
-- rewrites only those lines of a row that change. Its indexing must agree with `index_entries` in storage.lua.

local function answer(completed, ids, rows, args)
  return {completed, concat(ids, ','), concat(rows, '],['), args, extras(ids)}
end

-- The first of these jobs and their arguments, up to the job that brings the arguments' size to `max_bytes`. They are
-- read in growing chunks, so that small ones cost few commands and few large ones are read in vain.
local function within_size(ids, max_bytes)
  local taken, args, size = {}, {}, 0
  while #taken < #ids do
    local first = #taken + 1
    local last = math.min(#ids, first + math.min(2 * first, 63))
    for i, text in ipairs((fetch('args:', {unpack(ids, first, last)}))) do
      taken[first + i - 1], args[first + i - 1], size = ids[first + i - 1], text, size + #(text or '')
      if size >= max_bytes then return taken, args end
    end
  end
  return taken, args
end

-- Those before the first that has a key, or that is not of these tasks.
local function may_wait(ids, tasks)
  local short, taken = set_of(tasks), {}
  for i, row in ipairs((fetch('job:', ids))) do
    local job = row and parse_row(row) -- or else it was evicted
    if job and (job.key or not short[cjson.decode('[' .. job.lane .. ']')[1]]) then break end
    taken[i] = ids[i]
  end
  return taken
end

local earlier = earlier_answer()
if earlier then
  local completed, claimed = match(earlier, '^(.*);(.*)$')
  local ids, rows = {}, {}
  for id in string.gmatch(claimed, '%d+') do
    local row = call('GET', PREFIX .. 'job:' .. id)
    if row and match(row, '^"running",%d+,(%d+)\n') == request.token then ids[#ids + 1], rows[#rows + 1] = id, row end
  end
  return answer(completed, ids, rows, (fetch('args:', ids)))
end

local done, tokens, outputs = request.done, request.tokens, request.outputs
local members, lane_of, next_ids, next_args = {}, nil, {}, {}
if request.claim then
  members, lane_of = first_claimable(request.claim, true)
  next_ids = ids_of(members)
  if request.claim.ahead then next_ids = may_wait(next_ids, request.claim.ahead) end
  next_ids, next_args = within_size(next_ids, request.claim.max_bytes)
end
local done_rows, done_keys = fetch('job:', done)
local next_rows, next_keys = fetch('job:', next_ids)
if reserved_by_another(done_keys) or reserved_by_another(next_keys) then return WAIT end

local at, sub = now(), string.sub
local writes, size = {}, 0

-- Complete each job whose token still matches. One with dependants is left alone, unless the caller expects those.
local completed, watched, seen = {}, {}, {}
local ending, output_stem = '\n' .. at .. ',' .. at .. ',null,null\nnull\nnull\n', PREFIX .. 'output:'
for i = 1, #done do
  local id, row = done[i], done_rows[i] or ''
  local holder, token, attempt, place, gate, error_type, rest, lane, watchers = match(
    row, '^"running",([^,]*),([^\n]*)\n([^\n]*)\n[^,]*,[^,]*,([^,]*),([^\n]*)\n([^\n]*)\n[^\n]*\n()([^\n]*)\n(%d+)'
  )
  if token == tokens[i] and not seen[id] and (watchers == '0' or request.watched) then
    seen[id], completed[#completed + 1] = true, id
    writes[size + 1] = done_keys[i]
    writes[size + 2] = '"completed",null,' .. token .. '\n' .. attempt .. ending .. sub(row, rest)
    writes[size + 3], writes[size + 4], size = output_stem .. id, outputs[i], size + 4
    leave(group_index('running', lane, error_type, holder), id)
    enter(group_index('completed', lane, NULL, NULL), id, id)
    enter(finished_index('completed', lane), id, at)
    if place ~= NULL then leave('gate:' .. gate, sortable(place) .. sortable(id)) end
    if watchers ~= '0' then watched[#watched + 1] = id end
  end
end

-- Start the next ones.
local ids, rows, args = {}, {}, {}
local running = '"running",' .. request.holder .. ',' .. request.token .. '\n'
local started = ',' .. at .. ',' .. request.worker
for i = 1, #next_ids do
  local id, row, lane = next_ids[i], next_rows[i] or '', lane_of[members[i]]
  local holder, rest, error_type, failures, crashes = match(
    row, '^"pending",([^,]*),[^\n]*\n[^\n]*()\n[^\n]*\n([^\n]*)\n[^\n]*\n[^\n]*\n%d+,(%d+),(%d+)'
  )
  leave('lane:' .. lane, members[i])
  leave(group_index('pending', lane, error_type or NULL, holder or NULL), id)
  if rest then -- or else it was evicted
    local attempt = failures == '0' and crashes == '0' and '1' or string.format('%d', failures + crashes + 1)
    row = running .. attempt .. started .. sub(row, rest)
    local count = #ids + 1
    ids[count], rows[count], args[count] = id, row, next_args[i]
    writes[size + 1], writes[size + 2], size = next_keys[i], row, size + 2
    enter(group_index('running', lane, error_type, request.holder), id, id)
  end
end

call_in_chunks('MSET', nil, writes)
flush_indexes()
add_blocker_results(watched, nil, true)
completed = concat(completed, ',')
if size > 0 then leave_receipt(completed .. ';' .. concat(ids, ',')) end
return answer(completed, ids, rows, args)
