-- Code generated from the templates of package lua. DO NOT EDIT.
local OP_CONSUME = 0 -- Charge the cost if the request is allowed.
local ANNOTATION_WRONG_NODE = -1 -- The key is on another cluster node.
local ANNOTATION_BLOCKED_UNTIL = -2 -- The value is the end of the key's block.
local ANNOTATION_OVERFLOW_EXPIRES_AT = -3 -- The value is when a bucket's overflow expires.
local MILLISECOND = 1000 -- In microseconds.
local SECOND = 1000000 -- In microseconds.
local MAX_USAGE = 1000000000000000 -- The highest usage of a key, in units.
local MAX_CLOCK_STEP = 63115200000000 -- 2 years. A timestamp further ahead is corrupt.
local NUMBER_SIZE = 7 -- The size of an encoded number, in bytes.
local NUMBER_FORMAT = '>I7' -- One unsigned number.
local GROUP_SIZE = 101 -- The size of a group, in bytes.
local GROUP_FORMAT = '>BBBI7i7I7I7I7I7' -- The fields of a group that every call decodes.
local OPERANDS_OFFSET = 59 -- The offset of the request or adjustment fields in a group.
local REQUEST_FORMAT = '>I7I7I7I7I7' -- cost, requestCount, maxUsageToAdmit, maxUsage, fractionThreshold.
local FIRST_LEASE_OFFSET = 94 -- The offset of the call's first lease ID in a group.
local SIGNED_FIELD = 'i7' -- One signed number within a format.
local SINGLE_KEY_REPLY_FORMAT = '>i7i7i7' -- now, usage, state value.
local ANNOTATION_FORMAT = '>i7i7i7' -- Key index, kind, value.
local EXTENSION_MARKER = '+' -- The last character of a value with an extension.
local EXTENSION_MARKER_BYTE = 43 -- The code of that character.
local EXTENSION_HEADER_SIZE = 14 -- The size of an extension's header, in bytes.
local EXTENSION_HEADER_FORMAT = '>I7I7' -- blockedUntil, overflowExpiresAt.
local MIN_EXTENSION_SIZE = 22 -- The size of the header, the head's size and the marker.
local SNAPSHOT_HEADER_SIZE = 35 -- The size of a snapshot's header, in bytes.
local SNAPSHOT_HEADER_FORMAT = '>I7I7I7I7I7' -- expiresAt, savedAt, missedUnits, lastMissedAt, value size.
local EXTENSION_SCORE = '9007199254740991' -- The score of the extension's member.
local MAX_TRIM_COUNT = 512 -- The maximum number of expired members that a call removes.
local MAX_MULTI_KEY_TRIM_COUNT = 64 -- That maximum for each key of a multi-key call.
local LEASES_PER_KEY = 4096 -- The number of lease IDs that a call reserves per key.
local LEASE_TRIM_INTERVAL = 8 -- On average, one in this many multi-key calls removes expired leases.

-- script decodes the arguments, processes each group of keys and returns the reply.
local call = redis.call
local format = string.format
local struct = rawget(_G, 'struct')
if not struct then
  -- defineStructFallback replaces Redis's struct library on servers that lack it, such
  -- as miniredis. It supports only the fields that the scripts use: pack encodes I7 and
  -- i7, and unpack also decodes B.
  struct = {}
  function struct.pack(_, ...)
    local numbers = { ... }
    local encoded = ''
    for i = 1, #numbers do
      local number = numbers[i]
      local bytes = {}
      for byteIndex = NUMBER_SIZE, 1, -1 do
        local quotient = math.floor(number / 256)
        bytes[byteIndex] = number - quotient * 256
        number = quotient
      end
      encoded = encoded .. string.char(unpack(bytes, 1, NUMBER_SIZE))
    end
    return encoded
  end
  function struct.unpack(layout, encoded, startOffset)
    local numbers = {}
    local offset = startOffset or 1
    for field in string.gmatch(layout, '%a') do
      local number = string.byte(encoded, offset)
      local size = field == 'B' and 1 or NUMBER_SIZE
      if field == 'i' and number > 127 then number = number - 256 end
      for byteIndex = offset + 1, offset + size - 1 do number = number * 256 + string.byte(encoded, byteIndex) end
      numbers[#numbers + 1] = number
      offset = offset + size
    end
    numbers[#numbers + 1] = offset
    return unpack(numbers)
  end
end
local pack = struct.pack
local unpackNumbers = struct.unpack
local encodedGroups = ARGV[#ARGV]
local keys = KEYS
local isMultiKey = #keys > 1
local now = redis.pcall('TIME')
if now.err then return redis.error_reply('NOTIME ' .. now.err) end
now = now[1] * SECOND + now[2]
local ttlMargin = 0
local maxValidTime = now + MAX_CLOCK_STEP
local reply = { now, 0, 0 }
local annotations = ''

-- defineHelpers formats the score range of active leases once per call.
local minLeaseScore = format('(%d', now)
local maxLeaseScore = format('%d', maxValidTime)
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
      -- skipKey reports no usage for the key. Requests that include the key charge nothing.
      reply[keyIndex + keyIndex] = 0
      reply[keyIndex + keyIndex + 1] = 0
    end
  elseif algorithm == 6 then
    -- processGroup processes each key of a group. The repeat block runs once, so that
    -- break continues with the next key.
    for keyIndex = firstKeyIndex, lastKeyIndex do
      repeat
        local key = keys[keyIndex]
        local used = 0

        -- Common sections assign storedExpiry, but this algorithm always sets the TTL.
        local storedExpiry = 0 -- luacheck: ignore 211 231
        local extension

        -- fetchValue sets value to the key's string, or to the last member of its sorted set.
        local value

        -- readValue reads one key from Redis. A key of another type yields an empty string.
        -- A key on another cluster node is skipped, and so is a key in a migrating slot that
        -- this call has emptied. Keys are read one at a time, because an MGET across slots
        -- breaks later scripts on Valkey 9.
        value = redis.pcall('ZRANGE', key, '-1', '-1')
        if not value.err then
          value = value[1] or false
        elseif string.find(value.err, 'WRONGTYPE', 1, true) then
          value = ''
        else
          if not string.find(value.err, 'non local', 1, true) then return value end
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_WRONG_NODE, 0)

          -- skipKey reports no usage for the key. Requests that include the key charge nothing.
          reply[keyIndex + keyIndex] = 0
          reply[keyIndex + keyIndex + 1] = 0
          break
        end

        -- openRecord counts the active leases. An adjustment does not need the count, so
        -- its used is 1 if the key exists.
        local keyExists = value
        local isLeaseReleased = false
        local expiresAt = now + period
        if value == '' then
          -- The key has another type.
          call('UNLINK', key)
          keyExists = false
        elseif value then
          if string.byte(value, -1) == EXTENSION_MARKER_BYTE then
            -- decodeExtension decodes the extension at the end of value, if there is one, and
            -- drops an expired block and expired snapshots.
            extension = { blockedUntil = 0, overflowExpiresAt = 0 }
            if #value % NUMBER_SIZE == 1 and #value >= MIN_EXTENSION_SIZE and string.byte(value, -1) == EXTENSION_MARKER_BYTE then
              -- The trailer is the size of the head, and the marker.
              local trailerOffset = #value - NUMBER_SIZE
              local offset = unpackNumbers(NUMBER_FORMAT, value, trailerOffset) + 1
              if offset + EXTENSION_HEADER_SIZE <= trailerOffset then
                local storedValue = value
                extension.storedValue = storedValue
                extension.blockedUntil, extension.overflowExpiresAt = unpackNumbers(EXTENSION_HEADER_FORMAT, storedValue, offset)
                if extension.blockedUntil <= now or extension.blockedUntil > maxValidTime then extension.blockedUntil = 0 end
                offset = offset + EXTENSION_HEADER_SIZE
                while offset + SNAPSHOT_HEADER_SIZE <= trailerOffset do
                  local snapshotExpiresAt, savedAt, missedUnits, lastMissedAt, valueSize =
                      unpackNumbers(SNAPSHOT_HEADER_FORMAT, storedValue, offset)
                  local nextOffset = offset + SNAPSHOT_HEADER_SIZE + valueSize
                  if nextOffset > trailerOffset then break end
                  if snapshotExpiresAt > now and lastMissedAt <= maxValidTime then
                    extension[#extension + 1] = {
                      value = string.sub(storedValue, offset + SNAPSHOT_HEADER_SIZE, nextOffset - 1),
                      expiresAt = snapshotExpiresAt,
                      savedAt = savedAt,
                      missedUnits = missedUnits,
                      lastMissedAt = lastMissedAt,
                    }
                  end
                  offset = nextOffset
                end
              end
            end
          end
          used = call('ZCOUNT', key, minLeaseScore, maxLeaseScore)
        end

        -- evaluateRequests charges the total cost of the allowed requests. It continues with
        -- the next key, without saving, if the key is blocked or is only being read.
        local units = totalCost
        local excesses

        -- reportState adds the key's state to the reply, with annotations for uncommon conditions.
        reply[keyIndex + keyIndex] = used
        reply[keyIndex + keyIndex + 1] = expiresAt
        if extension then
          if extension.blockedUntil > 0 then
            annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_BLOCKED_UNTIL, extension.blockedUntil)
          end
          if extension.overflowExpiresAt > 0 then
            annotations = annotations ..
                pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_OVERFLOW_EXPIRES_AT, extension.overflowExpiresAt)
          end
        end
        if used > maxUsageForAll or extension then
          if extension and extension.blockedUntil > 0 then break end

          -- All requests for the key have the same cost and thresholds.
          local cost, requestCount, maxUsageToAdmit, maxUsage =
              unpackNumbers(REQUEST_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
          if used + (requestCount - 1) * cost > maxUsage then
            units = used > maxUsage and 0 or (math.floor((maxUsage - used) / cost) + 1) * cost
            excesses = { used + units - maxUsageToAdmit }
          end
        end
        if excesses then
          -- A rejection rewrites the whole record, which restores a TTL that was removed.
          storedExpiry = 0
        end
        if operation ~= OP_CONSUME then break end
        if units > 0 then
          local chargedAt = now

          -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
          if units > MAX_USAGE - used then units = MAX_USAGE - used end
          if units > 0 then
            -- charge adds one lease per unit. As an adjustment, it renews the lease receiptExtra.
            local score = format('%d', expiresAt)
            local firstLeaseID =
                unpackNumbers(NUMBER_FORMAT, encodedGroups, groupOffset + FIRST_LEASE_OFFSET) + keyIndex * LEASES_PER_KEY
            local scoresAndMembers = {}
            for i = 1, units do
              scoresAndMembers[i + i - 1] = score
              scoresAndMembers[i + i] = format('%d', firstLeaseID + i - 1)
            end
            call('ZADD', key, unpack(scoresAndMembers))
            used = used + units
            if extension then
              -- chargeExtension adds units to the missed units of each snapshot.
              for i = 1, #extension do
                extension[i].missedUnits = math.min(extension[i].missedUnits + units, MAX_USAGE)
                extension[i].lastMissedAt = math.max(extension[i].lastMissedAt, chargedAt)
              end
            end
          end
        end

        -- saveRecord saves the extension, sets the TTL and removes expired leases. It does
        -- nothing after a release, because the key may no longer be accessible.
        if not isLeaseReleased then
          local extendedValue
          local newExpiry = expiresAt
          if extension then
            local head = ''

            -- encodeExtension sets extendedValue unless the extension is empty. It sets newExpiry
            -- to when the usage, the block and all snapshots have expired.
            local encodedSnapshots = ''
            if extension.overflowExpiresAt > 0 and extension.overflowExpiresAt < newExpiry then
              newExpiry = extension.overflowExpiresAt
            end
            if used == 0 then newExpiry = 0 end
            newExpiry = math.max(newExpiry, extension.blockedUntil)
            for i = 1, #extension do
              local snapshot = extension[i]
              encodedSnapshots = encodedSnapshots .. pack(SNAPSHOT_HEADER_FORMAT, snapshot.expiresAt, snapshot.savedAt,
                  snapshot.missedUnits, snapshot.lastMissedAt, #snapshot.value) .. snapshot.value
              newExpiry = math.max(newExpiry, snapshot.expiresAt)
            end
            if encodedSnapshots ~= '' or extension.blockedUntil > 0 or extension.overflowExpiresAt > 0 or head ~= '' then
              extendedValue = head .. pack(EXTENSION_HEADER_FORMAT, extension.blockedUntil, extension.overflowExpiresAt) ..
                  encodedSnapshots .. pack(NUMBER_FORMAT, #head) .. EXTENSION_MARKER
            end
          end
          if used > 0 or extendedValue then
            -- saveExtensionMember replaces the member that holds the extension, if it has changed.
            local storedMember = extension and extension.storedValue
            if extendedValue ~= storedMember then
              if extendedValue then call('ZADD', key, EXTENSION_SCORE, extendedValue) end
              if storedMember then call('ZREM', key, storedMember) end
            end
            call('PEXPIRE', key, format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
            if keyExists and (not isMultiKey or now % LEASE_TRIM_INTERVAL == 0) then
              local cutoff = now

              -- trimExpiredMembers removes a bounded number of the members with a score up to
              -- cutoff. Removing a million members at once would stall the server.
              local expiredCount = call('ZCOUNT', key, '-inf', format('%d', cutoff))
              if expiredCount > 0 then
                call('ZREMRANGEBYRANK', key, '0',
                    format('%d', math.min(expiredCount, isMultiKey and MAX_MULTI_KEY_TRIM_COUNT or MAX_TRIM_COUNT) - 1))
              end
            end
          elseif keyExists then
            call('UNLINK', key)
          end
        end
      until true
    end
  end
  firstKeyIndex = lastKeyIndex + 1
end
if not isMultiKey then return pack(SINGLE_KEY_REPLY_FORMAT, now, reply[2], reply[3]) .. annotations end
return pack('>' .. string.rep(SIGNED_FIELD, #reply), unpack(reply)) .. annotations
