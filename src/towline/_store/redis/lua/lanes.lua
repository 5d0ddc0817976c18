-- Finding the first plain jobs across lanes, for the scripts that claim and read.
--
-- A few lanes are simply merged. While there are more, the sorted set `heads` has each lane's first plain member, the
-- byte 1 and the lane, so a claim reads only the lanes that it takes from. The hash `heads:by_lane` has the same
-- members by lane. `flush_indexes` keeps both exact.
--
-- Version 1 changes lanes and not their heads, so a head is only a hint of where to look. Jobs are always taken from
-- the lanes themselves, a claim that the heads cannot fill reads every lane, and claims sweep the lanes for wrong heads.

-- A function that tells whether a claim may take from a lane.
local function claim_filter(claim)
  local paused, throttled = set_of(call('SMEMBERS', PREFIX .. 'records:paused')), {}
  local tasks, queues = set_of(claim.tasks or {}), claim.queues and set_of(claim.queues)
  for _, task in ipairs(call('SMEMBERS', PREFIX .. 'records:throttled')) do
    local ends = match(call('GET', PREFIX .. 'record:throttled:' .. task) or '', '\n(%d+)')
    throttled[task] = tonumber(ends or 0) > tonumber(now())
  end
  return function(lane)
    local task, queue = unpack(cjson.decode('[' .. lane .. ']'))
    return not (paused[queue] or throttled[task]) and (claim.lanes or tasks[task] and (not queues or queues[queue]))
  end
end

local function only(lanes, wanted)
  local found = {}
  for _, lane in ipairs(lanes) do
    if wanted(lane) then found[#found + 1] = lane end
  end
  return found
end

-- The first plain members of these lanes, in order, and the lane of each. With `before`, only members before that.
local function merge(lanes, limit, before)
  local best, lane_of, in_order = {}, {}, true
  local function cut()
    if not in_order then table.sort(best) end
    for i = #best, limit + 1, -1 do best[i] = nil end
    before, in_order = best[limit] or before, true
  end
  for _, lane in ipairs(lanes) do
    local new, size = range('lane:' .. lane, '-', '(' .. (before or '\2'), limit), #best
    if size > 0 and new[1] and new[1] < best[size] then in_order = false end
    for i = 1, #new do best[size + i], lane_of[new[i]] = new[i], lane end
    if #best >= (in_order and limit or 2 * limit) then cut() end
  end
  cut()
  return best, lane_of
end

-- The wanted lanes among those with the first `count` heads, and the head that comes after those.
local function first_heads(wanted, count)
  local lanes = {}
  for i, entry in ipairs(range('heads', '-', '+', count + 1)) do
    local member, lane = match(entry, '^(\1[^\1]*)\1(.*)')
    if i > count then return lanes, member end
    if wanted(lane) then lanes[#lanes + 1] = lane end
  end
  return lanes
end

-- Starts the index of heads, or checks two lanes in it for each millisecond since that was last done.
local function sweep_heads()
  local cursor, at = match(heads_sweep or '', '^(%d+) (%d+)$')
  if not cursor then return start_heads() end
  local count = math.min(math.floor(math.abs(now() - at) / 500), 1000)
  if count < 100 then return end
  local page = call('SSCAN', PREFIX .. 'indexes:lane', cursor, 'COUNT', count)
  index_heads(page[2])
  call('SET', HEADS_SWEEP, page[1] .. ' ' .. now())
end

-- Like `merge`, over all the lanes that are wanted. Only a script that `writes` can mend the index of heads.
local function first_anywhere(wanted, limit, writes)
  local some = not (heads_sweep and many_lanes()) and call('SRANDMEMBER', PREFIX .. 'indexes:lane', FEW_LANES + 1)
  if some and #some <= FEW_LANES then
    if heads_sweep then call('UNLINK', HEADS_SWEEP, PREFIX .. 'heads', PREFIX .. 'heads:by_lane') end
    heads_sweep = false
    return merge(only(some, wanted), limit)
  end
  if writes then sweep_heads() end
  local count = limit
  repeat
    local lanes, next_head = first_heads(wanted, count)
    local members, lane_of = merge(lanes, limit, next_head)
    if #members == limit then return members, lane_of end
    local mended = writes and index_heads(lanes)
    count = 4 * count
  until not (next_head or mended)
  local lanes = only(listed('lane'), wanted)
  if writes then index_heads(lanes) end
  return merge(lanes, limit)
end

-- What a claim would take.
local function first_claimable(claim, writes)
  if claim.limit < 1 then return {}, {} end
  local wanted = claim_filter(claim)
  if claim.lanes then return merge(only(claim.lanes, wanted), claim.limit) end
  return first_anywhere(wanted, claim.limit, writes)
end

