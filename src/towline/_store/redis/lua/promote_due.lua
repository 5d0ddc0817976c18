-- Makes scheduled and retrying jobs pending once they are due. Answers with how many, and then a line for each one that
-- is in a partition.

local earlier = earlier_answer()
if earlier then return earlier end

local members = request.ids and {} or range('timed', '-', '(' .. sortable(now()) .. '~', request.limit)
local ids = request.ids or ids_of(members)
local rows, keys = fetch('job:', ids)
if reserved_by_another(keys) then return WAIT end

local writes, answer = {}, {0}
for i, id in ipairs(ids) do
  local job = rows[i] and parse_row(rows[i])
  if job and (job.state == 'scheduled' or job.state == 'retrying') and tonumber(job.run_at) <= tonumber(now()) then
    index_entries(leave, id, job)
    writes[#writes + 1] = keys[i]
    writes[#writes + 1] = '"pending' .. string.sub(rows[i], #job.state + 2)
    job.state = 'pending'
    index_entries(enter, id, job)
    if job.part ~= '' then answer[#answer + 1] = concat({job.lane, '"' .. job.part .. '"', job.priority, job.run_at, id}, ',') end
  elseif members[i] then -- it was evicted
    leave('timed', members[i])
  end
end
call_in_chunks('MSET', nil, writes)
flush_indexes()
answer[1] = #writes / 2
return #ids > 0 and leave_receipt(concat(answer, '\n')) or '0'
