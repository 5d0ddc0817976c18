-- Every read. Each goes through an index, so its cost does not grow with the backlog.

local read = {}

local function append(list, more)
  for _, each in ipairs(more) do list[#list + 1] = each end
  return list
end

local function jobs_of(members) return jobs(ids_of(members)) end

local function run_at(member)
  local row = member and call('GET', PREFIX .. 'job:' .. id_of(member))
  return row and parse_row(row).run_at or false
end

function read.now() return now() end
function read.jobs() return jobs(request.ids, request.payloads) end
function read.installation() return call('GET', PREFIX .. 'record:schema:installation') end
function read.settings() return {info('server', 'memory', 'persistence', 'replication'), refused_commands()} end
function read.history() return call('HVALS', PREFIX .. 'history:' .. request.id) end

function read.payload_sizes()
  local sizes = {}
  for _, id in ipairs(request.ids) do
    local size = call('STRLEN', PREFIX .. 'args:' .. id) + call('STRLEN', PREFIX .. 'output:' .. id)
    if call('EXISTS', PREFIX .. 'job:' .. id) == 1 then sizes[#sizes + 1] = {id, size} end
  end
  return sizes
end

function read.by_key() -- its `ids` are the keys' hashes
  local ids = {}
  for _, id in ipairs((fetch('key:', request.ids))) do ids[#ids + 1] = id or nil end
  return jobs(ids)
end

-- The newest jobs in the groups that match, or with one key.
function read.page()
  local ids, limit = {}, request.limit
  if request.key then
    local stem = '(' .. redis.sha1hex(request.key)
    ids = ids_of(call('ZREVRANGEBYLEX', PREFIX .. 'named', stem .. sortable(request.before), stem, 'LIMIT', 0, limit))
  else
    local tasks = request.tasks and set_of(request.tasks)
    for _, state in ipairs(request.states) do
      for _, name in ipairs(listed(state)) do
        local task, queue, error_type = unpack(cjson.decode('[' .. name .. ']'))
        local in_lane = (not tasks or tasks[task]) and (not request.queue or request.queue == queue)
        if in_lane and (not request.error_type or request.error_type == error_type) then
          local key, floor = PREFIX .. state .. ':' .. name, '(' .. (ids[limit] or 0)
          local newer = call('ZREVRANGEBYSCORE', key, '(' .. request.before, floor, 'LIMIT', 0, limit)
          if #newer > 0 then table.sort(append(ids, newer), function(a, b) return tonumber(a) > tonumber(b) end) end
          for i = #ids, limit + 1, -1 do ids[i] = nil end
        end
      end
    end
  end
  return {call('HGET', PREFIX .. 'clock', 'setback') or '0', jobs(ids, request.payloads)}
end

-- Whether a job has every pattern in its payloads or in the quoted parts of its row.
local function has_patterns(row, args, output, extra)
  local parts = {'', args or '', output or '', extra or ''}
  for quoted in string.gmatch(row, '"[^\n]*"') do parts[#parts + 1] = quoted end
  local text = string.lower(concat(parts, ' '))
  for _, pattern in ipairs(request.patterns) do
    if not string.find(text, pattern) then return false end
  end
  return true
end

-- How many ids from `first` down it looked at, which is fewer if their payloads are large, and the jobs that it found.
function read.sift()
  local found, seen, bytes = {}, 0, 0
  while seen < request.count and bytes < 2 ^ 21 do
    local ids = {}
    for i = 1, math.min(50, request.count - seen) do ids[i] = string.format('%d', request.first - seen - i + 1) end
    local rows, its_extras, args, outputs = unpack(jobs(ids, true), 2)
    for i, row in ipairs(rows) do
      bytes = bytes + #(row or '') + #(args[i] or '') + #(outputs[i] or '')
      if row and has_patterns(row, args[i], outputs[i], its_extras[i]) then found[#found + 1] = ids[i] end
    end
    seen = seen + #ids
  end
  return {seen, jobs(found)}
end

-- Each group's name, size and newest id.
function read.groups()
  local groups = {}
  for _, state in ipairs(request.states) do
    for _, name in ipairs(listed(state)) do
      local key = PREFIX .. state .. ':' .. name
      local newest = call('ZRANGE', key, -1, -1)[1]
      if newest then groups[#groups + 1] = concat({'"' .. state .. '"', name, call('ZCARD', key), newest}, ',') end
    end
  end
  return groups
end

-- The groups, and candidates for each lane's earliest `run_at`: one for each priority, and one for all partitions.
function read.count_jobs()
  local times = {}
  for _, lane in ipairs(listed('lane')) do
    local firsts, from = range('labelled:' .. lane, '-', '+', 1), '-'
    repeat
      local member = range('lane:' .. lane, from, '(\2', 1)[1]
      firsts[#firsts + 1], from = member, member and '(' .. string.sub(member, 1, 4) .. '~'
    until not member
    for _, member in ipairs(firsts) do times[#times + 1] = lane .. ',' .. (run_at(member) or NULL) end
  end
  return {read.groups(), times}
end

local function edges_of(job, members, edges)
  for _, member in ipairs(members) do
    local step, seq, blocker = match(member, '^%u(%d+)%u(%d+)%u(%d+)$')
    edges[#edges + 1] = call('HGET', PREFIX .. 'dependants:' .. blocker, job .. ',' .. step .. ',' .. seq) or nil
  end
  return edges
end

function read.edges()
  local id, step, first = request.id, sortable(request.step), sortable(request.first)
  return edges_of(id, range('edges:' .. id, '[' .. step .. first, '(' .. step .. '~', request.limit), {})
end

-- Among a page of one step's edges: the last one, if there may be more, and those to dead or cancelled blockers.
function read.failed_blockers()
  local step, failed = sortable(request.step), {}
  local members = range('edges:' .. request.id, '(' .. (request.after or step), '(' .. step .. '~', request.limit)
  for i, row in ipairs((fetch('job:', ids_of(members)))) do
    if row and (match(row, '^"dead"') or match(row, '^"cancelled"')) then failed[#failed + 1] = members[i] end
  end
  return {members[request.limit] or false, edges_of(request.id, failed, {})}
end

function read.all_edges()
  local edges = {}
  for _, id in ipairs(request.ids) do edges_of(id, call('ZRANGE', PREFIX .. 'edges:' .. id, 0, -1), edges) end
  return edges
end

function read.dependants()
  local edges = {}
  for _, id in ipairs(request.ids) do append(edges, call('HVALS', PREFIX .. 'dependants:' .. id)) end
  return edges
end

-- The blocked jobs whose step has an open edge to a job in this page of a group, which runs from its newest.
function read.blocked_behind()
  local ids, steps = {}, {}
  for _, blocker in ipairs(call('ZREVRANGE', PREFIX .. request.group, request.first, request.last)) do
    for _, edge in ipairs(call('HVALS', PREFIX .. 'dependants:' .. blocker)) do
      local job, step = match(edge, '^(%d+),(%d+),.*,0$')
      if job and steps[job] == nil then
        local last_line = match(call('GET', PREFIX .. 'job:' .. job) or '', '^"blocked".*\n([^\n]*)\n%d+$')
        steps[job] = last_line and cjson.decode('[' .. last_line .. ']')[4] or false
      end
      if job and steps[job] == tonumber(step) then ids[#ids + 1], steps[job] = job, false end
      if #ids == request.limit then return ids end
    end
  end
  return ids
end

function read.count_due() return call('ZLEXCOUNT', PREFIX .. 'timed', '-', '(' .. sortable(request.last) .. '~') end

function read.blocker_results()
  local results = {}
  for _, id in ipairs(request.ids) do append(results, call('LRANGE', PREFIX .. 'marks:' .. id, 0, -1)) end
  return results
end

function read.with_blocker_results()
  return call('ZRANGEBYSCORE', PREFIX .. 'marked', '(' .. request.after, '+inf', 'LIMIT', 0, request.limit)
end

function read.next_due()
  local first = range('timed', '-', '+', 1)[1]
  return {now(), first and (run_at(first) or now()) or false, call('EXISTS', PREFIX .. 'marked')}
end

-- For a page of due jobs: its last member, and each job's id and priority. Nothing if fewer than `least` are due.
function read.due()
  local stop = '(' .. sortable(now()) .. '~'
  if call('ZLEXCOUNT', PREFIX .. 'timed', '-', stop) < request.least then return {false, ''} end
  local members, found = range('timed', request.start, stop, request.limit), {}
  local ids = ids_of(members)
  for i, row in ipairs((fetch('job:', ids))) do
    if row then found[#found + 1] = ids[i] .. ',' .. parse_row(row).priority end
  end
  return {members[request.limit] or false, concat(found, ',')}
end

function read.peek() return jobs_of((first_claimable(request.claim))) end

function read.count_unclaimable()
  local wanted, ours, count = claim_filter(request.claim), {}, 0
  local members, lane_of = first_anywhere(function() return true end, request.claim.limit)
  for _, member in ipairs(members) do
    local lane = lane_of[member]
    if ours[lane] == nil then ours[lane] = wanted(lane) or false end
    if not ours[lane] then count = count + 1 end
  end
  return count
end

-- The first job in each of these indexes of one kind.
local function first_jobs(kind, names)
  local ids = {}
  for _, name in ipairs(names) do
    local member = call('ZRANGE', PREFIX .. kind .. ':' .. name, 0, 0)[1]
    ids[#ids + 1] = member and (id_of(member) or member)
  end
  return jobs(ids)
end

function read.lane_heads()
  local tasks = request.tasks and set_of(request.tasks)
  local function wanted(lane) return not tasks or tasks[cjson.decode('[' .. lane .. ']')[1]] end
  return first_jobs('lane', only(listed('lane'), wanted))
end

-- Where the next page starts, and the first job in each of a page of the indexes of one kind.
function read.first_jobs()
  local page = call('SSCAN', PREFIX .. 'indexes:' .. request.kind, request.start, 'COUNT', request.limit)
  return {page[1], first_jobs(request.kind, page[2])}
end

function read.partition_heads()
  local members, part = {}, request.after
  while part and #members < request.limit do
    local member = range('lane:' .. request.lane, '[' .. part .. '\2', '+', 1)[1]
    members[#members + 1], part = member, member and match(member, '^[^\1]*')
  end
  return jobs_of(members)
end

-- The members in each range, and the jobs among them that may expire.
function read.in_lanes()
  local found, members, expiring = {}, {}, {}
  local any_extras = call('EXISTS', EXTRAS) == 1
  for i, each in ipairs(request.ranges) do
    local some = range('lane:' .. each[1], unpack(each, 2))
    found[i] = concat(some, '\n')
    if any_extras then append(members, some) end
  end
  for i, extra in ipairs(extras(ids_of(members))) do
    if extra and string.find(extra, '"expires_', 1, true) then expiring[#expiring + 1] = members[i] end
  end
  return {found, jobs_of(expiring)}
end

function read.items()
  local found, tags = {}, request.tags and set_of(append({''}, request.tags))
  for i, span in ipairs(request.spans) do
    local list, start, stop, limit = unpack(span)
    local names, from, size = {}, '[' .. start, limit
    while from and #names < limit do -- more than once only to pass over other tags
      local members = range(list == '' and 'items' or 'list:' .. list, from, '(' .. stop, size)
      for _, member in ipairs(members) do
        local tag, name = match(member, '\1(.*)\1(.*)')
        if #names < limit and (not tags or tags[tag]) then names[#names + 1] = name or member end
      end
      from, size = #members == size and '(' .. members[size], CHUNK
    end
    found[i] = (fetch('item:', names))
  end
  return found
end

function read.journal() return journal_range(request.id, request.kind .. '\1', request.kind .. '\2') end

function read.journal_pages()
  local pages = {}
  for i, span in ipairs(request.spans) do
    local id, series, start, limit = unpack(span)
    pages[i] = range('journal:' .. id, '[' .. series .. '\1' .. sortable(start), '(' .. series .. '\2', limit)
  end
  return pages
end

function read.count_journal()
  return call('ZLEXCOUNT', PREFIX .. 'journal:' .. request.id, '[' .. request.kind .. '\1', '(' .. request.kind .. '\2')
end

function read.with_journals()
  return call('ZRANGEBYSCORE', PREFIX .. 'journals', '(' .. request.after, '+inf', 'LIMIT', 0, request.limit)
end

function read.slots_in_use()
  local counts, positive = {}, '(' .. sortable('1')
  for i, gate in ipairs(request.gates) do counts[i] = call('ZLEXCOUNT', PREFIX .. 'gate:' .. gate, '-', positive) end
  return counts
end

function read.first_at_gates()
  local members = {}
  for _, gate in ipairs(request.gates) do append(members, range('gate:' .. gate, '-', '+', 1)) end
  return jobs_of(members)
end

-- Running jobs, of one holder or of all, each as `id,task,queue,holder,token,started_at`.
function read.running()
  local claims = {}
  for _, name in ipairs(listed('running')) do
    if not request.holder or match(name, ',(%d+)$') == request.holder then
      local ids = call('ZRANGE', PREFIX .. 'running:' .. name, 0, -1)
      for i, row in ipairs((fetch('job:', ids))) do
        local claim, started_at, lane = match(row or '', '^"running",([^\n]*)\n%d+,([^,]*),.-\n.-\n.-\n.-\n(.-)\n')
        claims[#claims + 1] = claim and concat({ids[i], lane, claim, started_at}, ',')
      end
    end
  end
  return claims
end

function read.finished_before()
  local key = PREFIX .. finished_index(request.state, request.lane)
  return call('ZRANGEBYSCORE', key, request.oldest, request.last, 'LIMIT', 0, request.limit)
end

function read.record_names()
  return call('SSCAN', PREFIX .. 'records:' .. request.kind, request.start, 'COUNT', request.limit)
end

function read.records()
  local names = request.names or call('SMEMBERS', PREFIX .. 'records:' .. request.kind)
  return {names, (fetch('record:' .. request.kind .. ':', names))}
end

function read.together()
  local answers = {}
  for i, each in ipairs(request.reads) do
    request = each
    answers[i] = read[request.name]()
  end
  return answers
end

return read[request.name]()
