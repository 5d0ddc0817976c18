-- Gives out ids for rows that a commit will insert, and says which jobs own their keys. A resend only wastes ids.

local owners, keys = fetch('key:', request.hashes)
if #keys > 0 and not reserve(keys) then return WAIT end
local alive = {}
for i, id in ipairs(owners) do alive[i] = id and call('EXISTS', PREFIX .. 'job:' .. id) or 0 end
return {now(), string.format('%d', allocate_ids(request.count)), owners, alive, #keys > 0 and RESERVE_MS ~= '0'}
