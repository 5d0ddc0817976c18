-- Reads jobs, or a record, for a unit that will check them as it commits. It writes only to take the turn.

local stem, names, keys = ask.record and 'record:' or 'job:', {}, {}
local skipping = ask.skip and ARGV[4] == '0' and others_turn()
for _, name in ipairs(ask.ids or {ask.record}) do
  local key = PREFIX .. stem .. name
  if not (skipping and call('SISMEMBER', RESERVED, key) == 1) then names[#names + 1], keys[#keys + 1] = name, key end
end
if not reserve(keys) then return WAIT end
return {now(), ARGV[4], ask.ids and jobs(names, ask.payloads) or ask.record and call('GET', keys[1])}
