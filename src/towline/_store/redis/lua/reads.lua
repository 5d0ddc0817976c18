-- Every read. Each goes through an index, so its cost does not grow with the backlog.

local read = {}

local function append(list, more)
  for _, each in ipairs(more) do list[#list + 1] = each end
  return list
end

local function jobs_of(members)
  local ids = {}
  for i, member in ipairs(members) do ids[i] = id_of(member) end
  return jobs(ids)
end

local function run_at(member)
  local row = member and call('GET', PREFIX .. 'job:' .. id_of(member))
  return row and parse(row).run_at or false
end

function read.now() return now() end
function read.jobs() return jobs(ask.ids, ask.payloads) end
function read.history() return call('HVALS', PREFIX .. 'history:' .. ask.id) end

function read.settings()
  local info = redis.pcall('INFO', 'server', 'memory', 'persistence')
  return type(info) == 'string' and info or '' -- a user may be denied INFO
end

function read.by_key()
  local ids = {}
  for _, id in ipairs((fetch('key:', ask.hashes))) do ids[#ids + 1] = id or nil end
  return jobs(ids)
end

-- The newest jobs in the groups that match, or with one key.
function read.page()
  local ids, limit = {}, ask.limit
  if ask.key then
    local stem = '(' .. redis.sha1hex(ask.key)
    local members = call('ZREVRANGEBYLEX', PREFIX .. 'named', stem .. sortable(ask.before), stem, 'LIMIT', 0, limit)
    for i, member in ipairs(members) do ids[i] = id_of(member) end
  else
    local tasks = ask.tasks and set_of(ask.tasks)
    for _, state in ipairs(ask.states) do
      for _, name in ipairs(listed(state)) do
        local task, queue, error_type = unpack(cjson.decode('[' .. name .. ']'))
        local in_lane = (not tasks or tasks[task]) and (not ask.queue or ask.queue == queue)
        if in_lane and (not ask.error_type or ask.error_type == error_type) then
          local key, floor = PREFIX .. state .. ':' .. name, '(' .. (ids[limit] or 0)
          local newer = call('ZREVRANGEBYSCORE', key, '(' .. ask.before, floor, 'LIMIT', 0, limit)
          if #newer > 0 then table.sort(append(ids, newer), function(a, b) return tonumber(a) > tonumber(b) end) end
          for i = #ids, limit + 1, -1 do ids[i] = nil end
        end
      end
    end
  end
  return {call('HGET', PREFIX .. 'clock', 'setback') or '0', jobs(ids, true)}
end

-- Each group's name, size and newest id.
function read.groups()
  local groups = {}
  for _, state in ipairs(ask.states) do
    for _, name in ipairs(listed(state)) do
      local key = PREFIX .. state .. ':' .. name
      local newest = call('ZRANGE', key, -1, -1)[1]
      if newest then groups[#groups + 1] = concat({'"' .. state .. '"', name, call('ZCARD', key), newest}, ',') end
    end
  end
  return groups
end

-- With the groups, times among which is each lane's earliest: one for each priority, and one for all labelled jobs.
function read.tallies()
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
  local step = sortable(ask.step)
  local members = range('edges:' .. ask.id, '[' .. step .. sortable(ask.first), '(' .. step .. '~', ask.limit)
  return edges_of(ask.id, members, {})
end

function read.all_edges()
  local edges = {}
  for _, id in ipairs(ask.ids) do edges_of(id, call('ZRANGE', PREFIX .. 'edges:' .. id, 0, -1), edges) end
  return edges
end

function read.dependants()
  local edges = {}
  for _, id in ipairs(ask.ids) do append(edges, call('HVALS', PREFIX .. 'dependants:' .. id)) end
  return edges
end

function read.marks()
  local marks = {}
  for _, id in ipairs(ask.ids) do append(marks, call('LRANGE', PREFIX .. 'marks:' .. id, 0, -1)) end
  return marks
end

function read.marked()
  return call('ZRANGEBYSCORE', PREFIX .. 'marked', '(' .. ask.after, '+inf', 'LIMIT', 0, ask.limit)
end

function read.outlook()
  local first = range('timed', '-', '+', 1)[1]
  return {now(), first and (run_at(first) or now()) or false, call('EXISTS', PREFIX .. 'marked')}
end

function read.peek() return jobs_of((front(wanted(ask.want), ask.want.limit))) end

function read.foreign()
  local ours, count = set_of(wanted(ask.want)), 0
  local members, lane_of = front(listed('lane'), ask.want.limit)
  for _, member in ipairs(members) do
    if not ours[lane_of[member]] then count = count + 1 end
  end
  return count
end

function read.lanes()
  local tasks, members = ask.tasks and set_of(ask.tasks), {}
  for _, lane in ipairs(listed('lane')) do
    local task = cjson.decode('[' .. lane .. ']')[1]
    if not tasks or tasks[task] then append(members, range('lane:' .. lane, '-', '+', 1)) end
  end
  return jobs_of(members)
end

function read.lines()
  local members, part = {}, ask.after
  while part and #members < ask.limit do
    local member = range('lane:' .. ask.lane, '[' .. part .. '\2', '+', 1)[1]
    members[#members + 1], part = member, member and match(member, '^[^\1]*')
  end
  return jobs_of(members)
end

function read.fronts()
  local members = {}
  for _, line in ipairs(ask.lines) do
    local lane, part, limit = unpack(line)
    append(members, range('lane:' .. lane, '[' .. part .. '\1', '(' .. part .. '\2', limit))
  end
  return jobs_of(members)
end

function read.taken()
  local counts, positive = {}, '(' .. sortable('1')
  for i, gate in ipairs(ask.gates) do counts[i] = call('ZLEXCOUNT', PREFIX .. 'gate:' .. gate, '-', positive) end
  return counts
end

function read.firsts()
  local members = {}
  for _, gate in ipairs(ask.gates) do append(members, range('gate:' .. gate, '-', '+', 1)) end
  return jobs_of(members)
end

-- Running jobs, of one holder or of all, each as `id,task,queue,holder,token,started_at`.
function read.running()
  local claims = {}
  for _, name in ipairs(listed('running')) do
    if not ask.holder or match(name, ',(%d+)$') == ask.holder then
      local ids = call('ZRANGE', PREFIX .. 'running:' .. name, 0, -1)
      for i, row in ipairs((fetch('job:', ids))) do
        local claim, started_at, lane = match(row or '', '^"running",([^\n]*)\n%d+,([^,]*),.-\n.-\n.-\n.-\n(.-)\n')
        claims[#claims + 1] = claim and concat({ids[i], lane, claim, started_at}, ',')
      end
    end
  end
  return claims
end

function read.shelves()
  local ids = {}
  for _, name in ipairs(listed('shelf')) do append(ids, call('ZRANGE', PREFIX .. 'shelf:' .. name, 0, 0)) end
  return jobs(ids)
end

function read.shelved()
  return call('ZRANGEBYSCORE', PREFIX .. shelf(ask.state, ask.lane), ask.oldest, ask.last, 'LIMIT', 0, ask.limit)
end

function read.records()
  local names = ask.names or call('SMEMBERS', PREFIX .. 'records:' .. ask.kind)
  return {names, (fetch('record:' .. ask.kind .. ':', names))}
end

return read[ask.name]()
