-- Applies a transaction and counts it, or does neither. Redis undoes nothing, so all that could fail
-- is looked at first.
--
-- KEYS: the commit key, and then each key that is written.
-- ARGV: the commits and the epoch that the sink knows of, the type that keys must have if any, its
-- own mark, and then the commands, each behind its length.
local found = redis.call('HMGET', KEYS[1], 'commits', 'epoch')
if (found[2] or '0') ~= ARGV[2] or (found[1] or '0') ~= ARGV[1] then
    return 'overtaken'
end
if ARGV[3] ~= '' then
    for index = 2, #KEYS do
        local kind = redis.call('TYPE', KEYS[index]).ok
        if kind ~= 'none' and kind ~= ARGV[3] then
            return 'retyped'
        end
    end
end
local at = 5
while at <= #ARGV do
    local last = at + tonumber(ARGV[at])
    redis.call(unpack(ARGV, at + 1, last))
    at = last + 1
end
local commits = string.format('%d', ARGV[1] + 1)
redis.call('HSET', KEYS[1], 'commits', commits, 'epoch', ARGV[2], 'writer', ARGV[4])
return 'done'
