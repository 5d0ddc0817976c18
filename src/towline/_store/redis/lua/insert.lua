-- Stores new jobs. Rows that differ only in their arguments share a template: a row's text, cut where its `run_at` and
-- `created_at` go. Answers with the first id, followed by the positions of the rows whose key was taken.

local earlier = earlier_answer()
if earlier then return earlier end

-- Adds two integers that may be too long for a double.
local function plus(a, b)
  local low = string.sub(a, -9) + string.sub(b, -9)
  local high = (tonumber(string.sub(a, 1, -10)) or 0) + (tonumber(string.sub(b, 1, -10)) or 0) + math.floor(low / 1e9)
  return high > 0 and string.format('%d%09d', high, low % 1e9) or string.format('%d', low)
end

local texts, parsed, taken = {}, {}, {}
for i, template in ipairs(request.templates) do
  local run_at = template.run_at or template.delay == '0' and now() or plus(now(), template.delay)
  texts[i] = template.text[1] .. run_at .. template.text[2] .. now() .. template.text[3]
  parsed[i] = parse_row(texts[i])
  local owner = parsed[i].key and call('GET', parsed[i].key)
  taken[i] = owner and call('EXISTS', PREFIX .. 'job:' .. owner) == 1
end

local first = allocate_ids(#request.args)
local answer, writes, size = {string.format('%d', first)}, {}, 0
for i, template in ipairs(request.template_of) do
  local id, job = string.format('%d', first + i - 1), parsed[template]
  if taken[template] then
    answer[#answer + 1] = i - 1
  else
    writes[size + 1], writes[size + 2] = PREFIX .. 'job:' .. id, texts[template]
    writes[size + 3], writes[size + 4], size = PREFIX .. 'args:' .. id, request.args[i], size + 4
    if job.key then writes[size + 1], writes[size + 2], size = job.key, id, size + 2 end
    if request.templates[template].extra then call('HSET', EXTRAS, id, request.templates[template].extra) end
    index_entries(enter, id, job)
  end
  if i % CHUNK == 0 or i == #request.args then -- so that a huge batch is not held in memory twice
    call_in_chunks('MSET', nil, writes)
    flush_indexes()
    writes, size = {}, 0
  end
end
for _, item in ipairs(request.items or {}) do put_item(item) end
return leave_receipt(concat(answer, ','))
