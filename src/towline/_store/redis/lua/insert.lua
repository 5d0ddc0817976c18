-- Stores new jobs. Rows that differ only in their arguments share a form: a row's text, cut where its `run_at` and
-- `created_at` go. Answers with the first id, followed by the positions of the rows whose key was taken.

local earlier = receipt()
if earlier then return earlier end

local function plus(a, b)
  local low = string.sub(a, -9) + string.sub(b, -9)
  local high = (tonumber(string.sub(a, 1, -10)) or 0) + (tonumber(string.sub(b, 1, -10)) or 0) + math.floor(low / 1e9)
  return high > 0 and string.format('%d%09d', high, low % 1e9) or string.format('%d', low)
end

local texts, parsed, taken = {}, {}, {}
for i, form in ipairs(ask.forms) do
  local run_at = form.run_at or form.delay == '0' and now() or plus(now(), form.delay)
  texts[i] = form.text[1] .. run_at .. form.text[2] .. now() .. form.text[3]
  parsed[i] = parse(texts[i])
  local holder = parsed[i].key and call('GET', parsed[i].key)
  taken[i] = holder and call('EXISTS', PREFIX .. 'job:' .. holder) == 1
end

local first = allocate(#ask.args)
local answer, writes, size = {string.format('%d', first)}, {}, 0
for i, form in ipairs(ask.form_of) do
  local id, job = string.format('%d', first + i - 1), parsed[form]
  if taken[form] then
    answer[#answer + 1] = i - 1
  else
    writes[size + 1], writes[size + 2] = PREFIX .. 'job:' .. id, texts[form]
    writes[size + 3], writes[size + 4], size = PREFIX .. 'args:' .. id, ask.args[i], size + 4
    if job.key then writes[size + 1], writes[size + 2], size = job.key, id, size + 2 end
    index(enter, id, job)
  end
  if i % CHUNK == 0 or i == #ask.args then -- so that a huge batch is not held in memory twice
    send('MSET', nil, writes)
    flush()
    writes, size = {}, 0
  end
end
return leave_receipt(concat(answer, ','))
