-- The top level of every script. It visits each key of a call, opens the key's
-- record, evaluates the requests or applies the adjustment, and saves the record.
-- Package protocol encodes the arguments, decodes the reply, and documents both.
--
-- Timestamps are microseconds since the Unix epoch, and durations are microseconds.
-- Numbers are stored and exchanged as 7-byte big-endian integers, because Lua
-- represents those exactly and packs them faster than it formats decimal text.
-- Upper-case names are constants, which constants.go defines.
--
-- Sections are inlined, so they communicate through the shared locals below. The
-- header of a section lists the shared locals that its own text reads and writes,
-- without those of the sections that it includes. Declaring a local or assigning
-- to one of its fields counts as a write. An algorithm's file documents the locals
-- that only its own sections share.
--
-- Shared locals of the call:
--   now                the current timestamp
--   maxValidTime       the latest stored timestamp that is not treated as corrupt
--   ttlMargin          milliseconds that are added to every TTL
--   keys               the key names
--   isMultiKey         whether the call may have more than one key
--   encodedGroups      the argument that describes each group of keys
--   prefetchedValues   the result of one MGET of all keys
--   reply              now, and then the usage and state value of each key
--   annotations        the encoded annotations, which follow reply
--
-- Shared locals of a call that applies adjustments:
--   isKeyAdjusted      by key name, whether the prefetched value may be out of date
--   isFirstDelivery    false if the last idempotency key was already set
--
-- Shared locals of a multi-rule call. The tables are indexed by keyIndex.
--   pass               1 while the keys are read, 2 while they are charged
--   cachedValues       the values that pass 1 read, if they were not prefetched
--   keyStatus          'skipped', 'blocked' or 'overflowing'; the table is nil unless
--                      some key is skipped, has an extension or lacks capacity
--   chargeByKey        the units to charge; the table is nil if keyStatus is nil
--   excessesByKey      each key's excesses; the table is nil if keyStatus is nil
--
-- Shared locals of a group, which is a run of keys with the same parameters:
--   groupOffset        the position of the group in encodedGroups
--   firstKeyIndex      the index in keys of the group's first key
--   lastKeyIndex       the index in keys of the group's last key
--   operation          the operation code
--   totalCost          the sum of the costs of all requests for one key
--   maxUsageForAll     the highest usage at which all of those requests are allowed
--   count              the units that the limit allows per period
--   period             the limit's period
--
-- Shared locals of a key. timestamp, expiresAt, used and extra are its state.
--   keyIndex           the key's index in keys
--   key                the key's name
--   value              the stored value being decoded, or false if there is none
--   keyExists          true or the stored value if the key existed, otherwise false
--   timestamp          a timestamp whose meaning the algorithm defines
--   expiresAt          when all of the usage has expired
--   used               the usage in units
--   extra              a number whose meaning the algorithm defines
--   extension          the record extension, or nil; see record_extension.lua
--   storedExpiry       when Redis deletes the key, or 0 to force a new TTL
--
-- Shared locals of a charge or refund:
--   units              the units to charge or refund
--   chargedAt          the timestamp at which those units were used
--   receiptAt          the timestamp of the charge that an adjustment refers to
--   receiptUsed        used, just after that charge
--   receiptExtra       extra just after that charge, or the ID of its lease
--   usedBeforeRefund   used, before the refund
--   maxUsageWithoutQueue  the highest usage of a bucket at which no request is waiting
--   unitRank           the rank of the unit to look up, where 1 is the oldest
--   unitTimestamp      when that unit was used
--
-- Shared locals for opening a record:
--   matchesRate        whether the state was stored under count and period
--   currentState       the record's main state, in the form of a snapshot
--   otherStates        the states that remain or become snapshots
--   sourceState        the state that is resumed or migrated, or nil
--   activeSince        when the limit became active, or when a quota's period began
--
-- Shared locals for saving a record:
--   newExpiry          when Redis is to delete the key
--   head               the bytes that precede the encoded extension
--   extendedValue      head and the encoded extension, or nil if the extension is empty
--   cutoff             entries with a timestamp up to cutoff have left the window
--
-- An algorithm's file defines these sections, and may override those at the ends
-- of record.lua and record_extension.lua:
-- - migrateState converts a state that was stored under another rate.
-- - advanceState brings the state forward to now.
-- - charge adds units to the state.
-- - refund subtracts units from the charge that the receipt identifies.
-- - findUnitTimestamp, for sliding algorithms only, looks up when a unit was used.

-- script decodes the arguments, processes each group of keys and returns the reply.
-- Reads:  none
-- Writes: annotations, cachedValues, chargeByKey, count, encodedGroups, excessesByKey,
--         firstKeyIndex, groupOffset, isFirstDelivery, isKeyAdjusted, isMultiKey, keyIndex,
--         keyStatus, keys, lastKeyIndex, maxUsageForAll, maxValidTime, now, operation, pass,
--         period, prefetchedValues, reply, totalCost, ttlMargin
--{define "script"}
local call = redis.call
local format = string.format
local struct = rawget(_G, 'struct')
if not struct then
  --{template "defineStructFallback"}
end
local pack = struct.pack
local unpackNumbers = struct.unpack

local encodedGroups = ARGV[#ARGV]
--{if .IsCrossSlot}
local keys = ARGV
local isMultiKey = true
--{else}
local keys = KEYS
local isMultiKey = #keys > 1
--{end}

--{if .UsesAppClock}
local now = unpackNumbers(NUMBER_FORMAT, encodedGroups, #encodedGroups - (NUMBER_SIZE - 1))
local ttlMargin = APP_CLOCK_TTL_MARGIN
--{else}
local now = redis.pcall('TIME')
if now.err then return redis.error_reply('NOTIME ' .. now.err) end
now = now[1] * SECOND + now[2]
local ttlMargin = 0
--{end}
local maxValidTime = now + MAX_CLOCK_STEP

--{if .Prefetch}
-- MGET reports a key of another type as missing.
local prefetchedValues = call('MGET', unpack(keys))
--{end}
local reply = { now, 0, 0 }
local annotations = ''
--{range .Branches}
--{.Helpers}
--{end}
--{if .IsAdjustment}
local isKeyAdjusted = {}
local isFirstDelivery = true
--{end}

--{if .IsMultiRule}
-- Pass 1 only reads. If every key has capacity for all of its requests, pass 2
-- charges totalCost. Otherwise pass 2 first computes the charge for each key.
--{if .ReadsSingleKeys}
local cachedValues = {}
--{end}
local keyStatus, chargeByKey, excessesByKey
for pass = 1, 2 do
  if pass == 2 and keyStatus then
    --{template "resolveContention"}
  end
--{end}
  local firstKeyIndex = 1
  for groupOffset = 1, #encodedGroups - GROUP_SIZE + 1, GROUP_SIZE do
    -- Every group has the same fields, although some scripts do not use all of them.
    -- luacheck: push ignore 211/count 211/maxUsageForAll
    local algorithm, operation, lastKeyIndex, totalCost, maxUsageForAll, count, period, validFrom, validUntil =
      unpackNumbers(GROUP_FORMAT, encodedGroups, groupOffset)
    -- luacheck: pop
    if now < validFrom or now >= validUntil then
      -- The limit is not active. The caller sees now in the reply, and retries with the active limit.
      for keyIndex = firstKeyIndex, lastKeyIndex do
        --{template "skipKey" .}
      end
    --{range .Branches}
    elseif algorithm == --{.Number} then
      --{.Body}
    --{end}
    end
    firstKeyIndex = lastKeyIndex + 1
  end
--{if .IsMultiRule}
end
--{end}

if not isMultiKey then return pack(SINGLE_KEY_REPLY_FORMAT, now, reply[2], reply[3]) .. annotations end
return pack('>' .. string.rep(SIGNED_FIELD, #reply), unpack(reply)) .. annotations
--{end}

-- processGroup processes each key of a group. The repeat block runs once, so that
-- break continues with the next key.
-- Reads:  excessesByKey, firstKeyIndex, keys, lastKeyIndex, operation, pass
-- Writes: expiresAt, extension, extra, key, keyIndex, storedExpiry, timestamp, used
--{define "processGroup"}
--{if .IsMultiRule}
if pass == 1 or operation == OP_CONSUME or excessesByKey then
--{end}
for keyIndex = firstKeyIndex, lastKeyIndex do
  repeat
    local key = keys[keyIndex]
    --{if .UsesLeases}
    local used = 0
    -- Common sections assign storedExpiry, but this algorithm always sets the TTL.
    local storedExpiry = 0 -- luacheck: ignore 211 231
    --{else}
    local timestamp, expiresAt, used, extra = 0, 0, 0, 0
    local storedExpiry = 0
    --{end}
    local extension
    --{template "fetchValue" .}
    --{if .IsAdjustment}
    --{template "applyAdjustment" .}
    --{else}
    --{template "openRecord" .}
    --{template "evaluateRequests" .}
    --{end}
    --{template "saveRecord" .}
  until true
end
--{if .IsMultiRule}
end
--{end}
--{end}

-- skipKey reports no usage for the key. Requests that include the key charge nothing.
-- Reads:  keyIndex, keyStatus
-- Writes: keyStatus, reply
--{define "skipKey"}
reply[keyIndex + keyIndex] = 0
reply[keyIndex + keyIndex + 1] = 0
--{if .IsMultiRule}
keyStatus = keyStatus or {}
keyStatus[keyIndex] = 'skipped'
--{end}
--{end}

-- fetchValue sets value to the key's string, or to the last member of its sorted set.
-- Reads:  cachedValues, isKeyAdjusted, key, keyIndex, prefetchedValues
-- Writes: cachedValues, value
--{define "fetchValue"}
--{if and .IsMultiRule (or .UsesSortedSet .IsCrossSlot)}
local value = cachedValues[keyIndex]
if value == nil then
  --{template "readValue" .}
  cachedValues[keyIndex] = value
end
--{else if or .UsesSortedSet .IsCrossSlot}
local value
--{template "readValue" .}
--{else}
local value = prefetchedValues[keyIndex]
--{if .IsAdjustment}
if isKeyAdjusted[key] then
  --{template "readValue" .}
end
--{end}
--{end}
--{end}

-- readValue reads one key from Redis. A key of another type yields an empty string.
-- A key on another cluster node is skipped, and so is a key in a migrating slot that
-- this call has emptied. Keys are read one at a time, because an MGET across slots
-- breaks later scripts on Valkey 9.
-- Reads:  annotations, key, keyIndex, pass, value
-- Writes: annotations, value
--{define "readValue"}
--{if .IsMultiRule}
if pass == 2 then break end -- Pass 1 skipped this key.
--{end}
--{if .UsesSortedSet}
value = redis.pcall('ZRANGE', key, '-1', '-1')
--{else}
value = redis.pcall('MGET', key)
--{end}
if not value.err then
  value = value[1] or false
elseif string.find(value.err, 'WRONGTYPE', 1, true) then
  value = ''
else
  --{if not .IsCrossSlot}
  if not string.find(value.err, 'non local', 1, true) then return value end
  --{end}
  annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_WRONG_NODE, 0)
  --{template "skipKey" .}
  break
end
--{end}

-- defineHelpers declares an algorithm's functions and other values for the whole call.
-- Reads:  none
-- Writes: none
--{define "defineHelpers"}--{end}
