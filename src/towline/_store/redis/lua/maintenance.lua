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

function write.expire()
  local names = call('ZRANGEBYSCORE', PREFIX .. 'expiry', '-inf', now(), 'LIMIT', 0, request.limit)
  for _, name in ipairs(names) do drop_record(match(name, '^(.-):(.*)')) end
  return #names
end

return write[request.name]()
