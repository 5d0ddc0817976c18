-- Small writes that are harmless to repeat.

local write = {release_reservation = release_reservation}

function write.migrate()
  for name, value in pairs(request.schema) do
    local stored = match(call('GET', PREFIX .. 'record:schema:' .. name) or '', '\n(.*)')
    -- Versions only rise, whichever release gets here last, and the installation never changes.
    if not stored or name ~= 'installation' and tonumber(stored) < tonumber(value) then
      store_record('schema', name, now(), value)
    end
  end
end

function write.uninstall()
  local page = call('SCAN', request.cursor, 'MATCH', PREFIX .. '*', 'COUNT', CHUNK)
  call_in_chunks('UNLINK', nil, page[2])
  return page[1]
end

-- Version 1 deletes a job and leaves its `extra`. Each call looks at one more page of them.
local function drop_orphaned_extras()
  local cursor = PREFIX .. 'extras:cursor'
  local from = call('GET', cursor)
  local page, orphans = call('HSCAN', EXTRAS, from or '0', 'COUNT', 500), {}
  for i = 1, #page[2], 2 do
    if call('EXISTS', PREFIX .. 'job:' .. page[2][i]) == 0 then orphans[#orphans + 1] = page[2][i] end
  end
  call_in_chunks('HDEL', EXTRAS, orphans)
  if page[1] ~= '0' then call('SET', cursor, page[1]) elseif from then call('DEL', cursor) end
end

function write.expire()
  drop_orphaned_extras()
  local names = call('ZRANGEBYSCORE', PREFIX .. 'expiry', '-inf', now(), 'LIMIT', 0, request.limit)
  for _, name in ipairs(names) do drop_record(match(name, '^(.-):(.*)')) end
  return #names
end

return write[request.name]()
