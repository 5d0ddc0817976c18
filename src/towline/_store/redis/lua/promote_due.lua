-- Makes scheduled and retrying jobs pending once they are due.

local earlier = earlier_answer()
if earlier then return earlier end

local members = range('timed', '-', '(' .. sortable(now()) .. '~', request.limit)
local ids = ids_of(members)
local rows, keys = fetch('job:', ids)
if reserved_by_another(keys) then return WAIT end

local writes = {}
for i, id in ipairs(ids) do
  if rows[i] then
    local job = parse_row(rows[i])
    index_entries(leave, id, job)
    writes[#writes + 1] = keys[i]
    writes[#writes + 1] = '"pending' .. string.sub(rows[i], #job.state + 2)
    job.state = 'pending'
    index_entries(enter, id, job)
  else -- it was evicted
    leave('timed', members[i])
  end
end
call_in_chunks('MSET', nil, writes)
flush_indexes()
return #ids > 0 and leave_receipt(tostring(#writes / 2)) or '0'
