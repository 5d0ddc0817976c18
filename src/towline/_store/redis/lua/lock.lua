-- Reads jobs, records or items that a transaction will check again at its commit. It writes only to reserve them.

local stem, names, keys = request.records and 'record:' or request.items and 'item:' or 'job:', {}, {}
local skipping = request.skip and RESERVE_MS == '0' and another_has_reservation()
for _, name in ipairs(request.ids or request.records or request.items) do
  local key = PREFIX .. stem .. name
  local skipped = skipping and call('SISMEMBER', RESERVED_KEYS, key) == 1
  if not skipped then names[#names + 1], keys[#keys + 1] = name, key end
end
if not reserve(keys) then return WAIT end
return {now(), RESERVE_MS ~= '0', request.ids and jobs(names, request.payloads) or (fetch(stem, names))}
