-- Makes scheduled and retrying jobs pending once they are due.

local earlier = receipt()
if earlier then return earlier end

local members, ids = range('timed', '-', '(' .. sortable(now()) .. '~', ask.limit), {}
for i, member in ipairs(members) do ids[i] = id_of(member) end
local rows, keys = fetch('job:', ids)
if reserved(keys) then return WAIT end

local writes = {}
for i, id in ipairs(ids) do
  if rows[i] then
    local job = parse(rows[i])
    index(leave, id, job)
    writes[#writes + 1] = keys[i]
    writes[#writes + 1] = '"pending' .. string.sub(rows[i], #job.state + 2)
    job.state = 'pending'
    index(enter, id, job)
  else -- it was evicted
    leave('timed', members[i])
  end
end
send('MSET', nil, writes)
flush()
return #ids > 0 and leave_receipt(tostring(#writes / 2)) or '0'
