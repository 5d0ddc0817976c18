"""redis-py. A hash per job, a sorted set per state, and one Lua call that completes and claims."""

import json
import time

from redis.asyncio import Redis

from ..protocol import settings
from .loop import encode, work

ENQUEUE = """
local jobs, now = cjson.decode(ARGV[1]), ARGV[2]
local base, ready = redis.call('incrby', 'seq', #jobs) - #jobs, {}
for i, args in ipairs(jobs) do
  local id = string.format('%d', base + i)
  redis.call('hset', 'j:' .. id, 'state', 'ready', 'kind', 'noop', 'args', args, 'attempt', '0', 'created', now)
  ready[#ready + 1] = now; ready[#ready + 1] = id
end
redis.call('zadd', 'ready', unpack(ready))
return base
"""
COMPLETE_AND_CLAIM = """
local now, lease, gone, done, running, claimed = ARGV[3], ARGV[4], {}, {}, {}, {}
for _, job in ipairs(cjson.decode(ARGV[1])) do
  local key = 'j:' .. job[1]
  if tonumber(redis.call('hget', key, 'attempt')) == job[2] then
    redis.call('hset', key, 'state', 'done', 'output', job[3], 'finished', now)
    gone[#gone + 1] = job[1]; done[#done + 1] = now; done[#done + 1] = job[1]
  end
end
if #gone > 0 then redis.call('zrem', 'running', unpack(gone)); redis.call('zadd', 'done', unpack(done)) end
local ids = redis.call('zrangebyscore', 'ready', '-inf', now, 'limit', 0, ARGV[2])
for i, id in ipairs(ids) do
  local key = 'j:' .. id
  local job = redis.call('hmget', key, 'attempt', 'args', 'kind')
  local attempt = job[1] + 1
  redis.call('hset', key, 'state', 'running', 'attempt', attempt)
  running[#running + 1] = lease; running[#running + 1] = id
  claimed[i] = {id, attempt, job[2]}
end
if #ids > 0 then redis.call('zremrangebyrank', 'ready', 0, #ids - 1); redis.call('zadd', 'running', unpack(running)) end
return cjson.encode(claimed)
"""

db = Redis.from_url(settings.url)


def _now_ms():
    return time.time_ns() // 1_000_000


async def producer():
    script = db.register_script(ENQUEUE)

    def add(times):
        return script(args=[json.dumps([encode(sent) for sent in times]), _now_ms()])

    async with db:
        yield lambda sent: add([sent]), lambda count: add([0] * count)


async def worker():
    script = db.register_script(COMPLETE_AND_CLAIM)

    async def exchange(finished, free):
        return json.loads(await script(args=[json.dumps(finished), free, _now_ms(), _now_ms() + 30_000]))

    await work(exchange)
