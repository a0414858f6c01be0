-- Code generated from the templates of package lua. DO NOT EDIT.
local OP_CANCEL_SLOT = 4 -- Refund a time slot unless a later slot is reserved.
local OP_FORCE_CHARGE = 5 -- Charge regardless of the limit, or renew a lease.
local OP_RESET = 6 -- Delete the key.
local OP_BLOCK = 7 -- Block the key for a duration.
local OP_SET_IDEMPOTENCY_KEY = 8 -- Skip the next forced charge if this key is already set.
local ANNOTATION_WRONG_NODE = -1 -- The key is on another cluster node.
local ANNOTATION_BLOCKED_UNTIL = -2 -- The value is the end of the key's block.
local ANNOTATION_OVERFLOW_EXPIRES_AT = -3 -- The value is when a bucket's overflow expires.
local ANNOTATION_FUTURE_TIMESTAMP = -4 -- The value is a bucket's timestamp, which is after now.
local ANNOTATION_DECLINED = -5 -- The adjustment was not applied.
local MILLISECOND = 1000 -- In microseconds.
local SECOND = 1000000 -- In microseconds.
local MAX_USAGE = 1000000000000000 -- The highest usage of a key, in units.
local MAX_DURATION = 1577880000000000 -- 50 years, the longest computed duration.
local MAX_CLOCK_STEP = 63115200000000 -- 2 years. A timestamp further ahead is corrupt.
local NUMBER_SIZE = 7 -- The size of an encoded number, in bytes.
local NUMBER_FORMAT = '>I7' -- One unsigned number.
local GROUP_SIZE = 101 -- The size of a group, in bytes.
local GROUP_FORMAT = '>BBBI7i7I7I7I7I7' -- The fields of a group that every call decodes.
local CAPACITY_OFFSET = 45 -- The offset of the limit's capacity in a group.
local CAPACITY_AND_SINCE_FORMAT = '>I7I7' -- capacity, activeSince.
local ACTIVE_SINCE_OFFSET = 52 -- The offset of activeSince in a group.
local OPERANDS_OFFSET = 59 -- The offset of the request or adjustment fields in a group.
local ADJUSTMENT_FORMAT = '>I7I7I7I7' -- receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue.
local SIGNED_FIELD = 'i7' -- One signed number within a format.
local SINGLE_KEY_REPLY_FORMAT = '>i7i7i7' -- now, usage, state value.
local ANNOTATION_FORMAT = '>i7i7i7' -- Key index, kind, value.
local RECORD_SIZE = 28 -- The size of a record, in bytes.
local RECORD_FORMAT = '>I7I7I7I7' -- timestamp, expiresAt, used, extra.
local USED_FIELD_OFFSET = '14' -- The offset of used in a record, for SETRANGE.
local ROUNDED_EXPIRY_FLAG = 4503599627370496 -- Added to expiresAt if the key expires at the next second.
local EXTENSION_MARKER = '+' -- The last character of a value with an extension.
local EXTENSION_MARKER_BYTE = 43 -- The code of that character.
local EXTENSION_HEADER_SIZE = 14 -- The size of an extension's header, in bytes.
local EXTENSION_HEADER_FORMAT = '>I7I7' -- blockedUntil, overflowExpiresAt.
local MIN_EXTENSION_SIZE = 22 -- The size of the header, the head's size and the marker.
local SNAPSHOT_HEADER_SIZE = 35 -- The size of a snapshot's header, in bytes.
local SNAPSHOT_HEADER_FORMAT = '>I7I7I7I7I7' -- expiresAt, savedAt, missedUnits, lastMissedAt, value size.
local MAX_SNAPSHOT_COUNT = 8 -- The maximum number of snapshots in an extension.
local QUOTA_MIGRATED = 1 -- The extra of a key that has been evaluated under another quota.
local FRACTION_SCALE = 4503599627370496 -- The denominator of a stored fraction of a token.
local CREDIT_ROUNDING_MARGIN = 0.03125 -- Absorbs the rounding error of a stored fraction.
local MIGRATION_ROUNDING_FACTOR = 0.9999999999999964 -- Keeps a rounding error from adding a token.
local MAX_EXACT_PRODUCT = 4503599627370496 -- Below this, a product plus an addend is exact.
local SLICE_COUNT = 60 -- The number of slices per period.
local SLICE_SIZE = 14 -- The size of a slice or a snapshot entry, in bytes.
local SLICE_FORMAT = '>I7I7' -- Timestamp, units.
local FIRST_SLICE_OFFSET = 29 -- The position in a value of the first byte after the record.
local MAX_EXPIRED_SLICES = 7 -- The maximum number of expired slices that stay stored.
local EXPIRED_SLICE_SCALE = 1125899906842624 -- Added to the stored extra for each of those slices.
local MAX_EXACT_SNAPSHOT_ENTRIES = 128 -- The snapshot of a longer log has one entry per slice.
local EXTENSION_SCORE = '9007199254740991' -- The score of the extension's member.
local PLACEHOLDER_SCORE = '9007199254740990' -- The score of a log's placeholder member.
local MAX_TRIM_COUNT = 512 -- The maximum number of expired members that a call removes.
local MAX_MULTI_KEY_TRIM_COUNT = 64 -- That maximum for each key of a multi-key call.
local LEASE_TRIM_INTERVAL = 8 -- On average, one in this many multi-key calls removes expired leases.
local LOG_TRIM_INTERVAL = 16 -- Multi-key calls trim a log at least once per this many units.
local LOG_HEAD_SIZE = 21 -- The size of the head of a log's extension, in bytes.
local LOG_HEAD_FORMAT = '>I7I7I7' -- staleUntil, sumAfter, sum.
local TOTAL_MODULUS = 4503599627370496 -- Running totals wrap around here, so they stay exact.
local MIN_SCAN_PAGE_SIZE = 4 -- The number of members that a scan reads first.
local SCAN_PAGE_GROWTH = 4 -- The factor by which each further page is larger.
local MAX_SCAN_PAGE_SIZE = 512 -- The maximum number of members per page.
local MAX_SCAN_COUNT = 2000 -- Scans stop after this many members per key, to bound the server's time.
local REFUND_READ_LIMIT = 16 -- A refund that finds this many members leaves their totals stale.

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

-- MGET reports a key of another type as missing.
local prefetchedValues = call('MGET', unpack(keys))
local reply = { now, 0, 0 }
local annotations = ''

-- defineHelpers declares the bucket's exact integer arithmetic.
-- mulDiv returns the exact quotient and remainder of (factor * multiplier + addend) / divisor.
-- It requires divisor < 2^46 and a quotient < 2^53.
local function mulDiv(factor, multiplier, addend, divisor)
  local product = factor * multiplier
  if product < MAX_EXACT_PRODUCT then
    local remainder = (product + addend) % divisor
    return (product + addend - remainder) / divisor, remainder
  end
  local floor = math.floor
  local multiplierQuotient = floor(multiplier / divisor)
  local multiplierRemainder = multiplier % divisor
  local quotient = 0
  local remainder = 0

  -- Long multiplication by the nine base-64 digits of factor keeps each step below 2^53.
  for shift = 48, 0, -6 do
    local digit = floor(factor / 2 ^ shift) % 64
    remainder = remainder * 64 + digit * multiplierRemainder
    quotient = quotient * 64 + digit * multiplierQuotient + floor(remainder / divisor)
    remainder = remainder % divisor
  end
  local carry = floor((remainder + addend) / divisor)
  return quotient + carry, remainder + addend - carry * divisor
end

-- computeDrainTime returns the time in which used tokens minus credit are refilled at
-- count tokens per period. The result is rounded up, and capped at MAX_DURATION.
local function computeDrainTime(used, credit, count, period)
  local deficit = used * period
  local drainTime = MAX_DURATION
  if deficit < MAX_EXACT_PRODUCT then
    deficit = deficit + count - 1 - credit
    drainTime = (deficit - deficit % count) / count
  elseif deficit <= 2 * MAX_DURATION * count then
    drainTime = mulDiv(used, period, count - 1 - credit, count)
  end
  return drainTime < MAX_DURATION and drainTime or MAX_DURATION
end

-- defineHelpers declares the functions that read and rewrite a log.
local maxScore = format('%d', maxValidTime)
local cachedBoundTime, cachedBound

-- formatLowerBound returns the exclusive score bound for members after time. It caches
-- the last result, because most keys of a call need the same bound.
local function formatLowerBound(time)
  if time ~= cachedBoundTime then
    cachedBoundTime = time
    cachedBound = format('(%d', time)
  end
  return cachedBound
end

-- decodeMember returns a member's timestamp, running total, units and expiresAt. An
-- invalid member marks the log as corrupt, and is decoded with no units.
local function decodeMember(log, member)
  if member and #member == RECORD_SIZE then
    local memberAt, memberExpiresAt, total, memberUnits = unpackNumbers(RECORD_FORMAT, member)
    if memberAt <= maxValidTime and total < TOTAL_MODULUS and memberUnits <= MAX_USAGE then
      return memberAt, total, memberUnits, memberExpiresAt
    end
  end
  log.isCorrupt = true
  return maxValidTime, log.total, 0, 0
end

-- readMember returns the member at rank, where 0 is the first and -1 is the last.
local function readMember(log, rank)
  local rankText = format('%d', rank)
  return call('ZRANGE', log.key, rankText, rankText)[1]
end

-- scanUnits sums the units after time and up to endTime, and stops early once the sum
-- reaches targetSum or the key exceeds MAX_SCAN_COUNT. It returns the sum, and the
-- timestamp up to which it counted.
local function scanUnits(log, time, endTime, targetSum)
  local sum = 0
  local pageSize = MIN_SCAN_PAGE_SIZE
  while true do
    local members = call('ZRANGEBYSCORE', log.key, format('(%d', time), format('%d', endTime),
        'LIMIT', '0', format('%d', pageSize))
    for i = 1, #members do
      local memberAt, _, memberUnits = decodeMember(log, members[i])
      sum = sum + memberUnits
      time = memberAt
      if sum >= targetSum then return sum, time end
    end
    if #members < pageSize or log.isCorrupt then return sum, endTime end
    log.scannedCount = log.scannedCount + pageSize
    if log.scannedCount > MAX_SCAN_COUNT then return sum, time end
    pageSize = math.min(pageSize * SCAN_PAGE_GROWTH, MAX_SCAN_PAGE_SIZE)
  end
end

-- countUnitsAfter returns the number of units with a timestamp after time.
local function countUnitsAfter(log, time)
  if log.snapshotEntries then
    local sum = 0
    for i = 1, #log.snapshotEntries, 2 do
      if log.snapshotEntries[i] > time then sum = sum + log.snapshotEntries[i + 1] end
    end
    return sum
  elseif log.newestAt <= time then
    return 0
  elseif log.staleUntil > time then
    -- The totals are stale, so move the start of the stored sum to time.
    if time > log.sumAfter then
      local expiredUnits, scannedUntil = scanUnits(log, log.sumAfter, time, TOTAL_MODULUS)
      log.sum = log.sum - expiredUnits
      log.sumAfter = scannedUntil
    elseif time < log.sumAfter then
      local earlierUnits, scannedUntil = scanUnits(log, time, log.sumAfter, TOTAL_MODULUS)
      if scannedUntil == log.sumAfter then
        log.sum = log.sum + earlierUnits
        log.sumAfter = time
      end
    end
    if time == log.sumAfter then return log.sum end

    -- The scan stopped early. Until later calls complete it, use the stale totals,
    -- whose only error is that they include refunded units.
  end
  local _, total, memberUnits =
      decodeMember(log, call('ZRANGEBYSCORE', log.key, formatLowerBound(time), maxScore, 'LIMIT', '0', '1')[1])
  return (log.total - total + memberUnits) % TOTAL_MODULUS
end

-- applyPendingChanges removes corrupt or purged members, and writes snapshotEntries as
-- members. A placeholder member keeps the key from being emptied until saveRecord.
local function applyPendingChanges(log, period)
  if log.isCorrupt then
    call('UNLINK', log.key)
    log.isDeleted = true
  elseif log.purgeUntil then
    local purgeCount = call('ZCOUNT', log.key, '-inf', format('%d', log.purgeUntil))
    if purgeCount > 0 then
      call('ZADD', log.key, PLACEHOLDER_SCORE, '')
      call('ZREMRANGEBYRANK', log.key, '0', format('%d', purgeCount - 1))
      log.hasPlaceholder = true
    end
  end
  if log.isCorrupt or log.purgeUntil and log.purgeUntil >= log.newestAt then log.newestMember = nil end
  log.isCorrupt = false
  log.purgeUntil = nil
  local entries = log.snapshotEntries
  local scoresAndMembers = {}
  log.snapshotEntries = nil
  for i = 1, entries and #entries or 0, 2 do
    log.newestAt = entries[i]
    log.total = (log.total + entries[i + 1]) % TOTAL_MODULUS
    log.newestMember = pack(RECORD_FORMAT, log.newestAt, log.newestAt + period, log.total, entries[i + 1])
    scoresAndMembers[i] = format('%d', log.newestAt)
    scoresAndMembers[i + 1] = log.newestMember
  end
  if scoresAndMembers[1] then call('ZADD', log.key, unpack(scoresAndMembers)) end
end

-- defineHelpers formats the score range of active leases once per call.
local isKeyAdjusted = {}
local isFirstDelivery = true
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
  elseif algorithm == 0 then
    -- processGroup processes each key of a group. The repeat block runs once, so that
    -- break continues with the next key.
    for keyIndex = firstKeyIndex, lastKeyIndex do
      repeat
        local key = keys[keyIndex]
        local timestamp, expiresAt, used, extra = 0, 0, 0, 0
        local storedExpiry = 0
        local extension

        -- fetchValue sets value to the key's string, or to the last member of its sorted set.
        local value = prefetchedValues[keyIndex]
        if isKeyAdjusted[key] then
          -- readValue reads one key from Redis. A key of another type yields an empty string.
          -- A key on another cluster node is skipped, and so is a key in a migrating slot that
          -- this call has emptied. Keys are read one at a time, because an MGET across slots
          -- breaks later scripts on Valkey 9.
          value = redis.pcall('MGET', key)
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
        end

        -- applyAdjustment applies one adjustment of totalCost units to the key. storedExpiry
        -- stays 0, so saving the record always sets the TTL.
        reply[keyIndex + keyIndex] = 0
        reply[keyIndex + keyIndex + 1] = 0
        isKeyAdjusted[key] = true
        if operation == OP_RESET then
          call('UNLINK', key)
          break
        elseif operation == OP_FORCE_CHARGE and not isFirstDelivery then
          isFirstDelivery = true
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_DECLINED, 0)
          break
        end

        -- openRecord decodes value into the state, and brings the state forward to now.
        local keyExists = value
        if value then
          local matchesRate = false
          if #value == RECORD_SIZE then
            -- unpackRecord decodes the state from value.
            timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

            -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
            if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
            if expiresAt <= now then
              matchesRate = true
              used = 0
            elseif timestamp <= maxValidTime and used <= MAX_USAGE then
              -- matchRate identifies the state's rate by the length of its window.
              matchesRate = expiresAt - timestamp == period
            end
          end
          if not matchesRate then
            -- openExtendedRecord resumes the state that was stored under the limit's rate. If
            -- there is no such state, it migrates another. All other states become snapshots.
            storedExpiry = 0

            -- decodeExtension decodes the extension at the end of value, if there is one, and
            -- drops an expired block and expired snapshots.
            extension = { blockedUntil = 0, overflowExpiresAt = 0 }
            if #value % NUMBER_SIZE == 1 and #value >= MIN_EXTENSION_SIZE and string.byte(value, -1) == EXTENSION_MARKER_BYTE then
              -- The trailer is the size of the head, and the marker.
              local trailerOffset = #value - NUMBER_SIZE
              local offset = unpackNumbers(NUMBER_FORMAT, value, trailerOffset) + 1
              if offset + EXTENSION_HEADER_SIZE <= trailerOffset then
                local storedValue = value
                value = string.sub(storedValue, 1, offset - 1) -- Only the head remains in value.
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
            local currentState = {
              value = value or '',
              expiresAt = extension.overflowExpiresAt > 0 and extension.overflowExpiresAt or maxValidTime + MAX_DURATION,
              savedAt = now,
              missedUnits = 0,
              lastMissedAt = 0,
            }
            local otherStates = {}
            local matchingState, migrationCandidate
            local isCandidateFinal = false

            -- Index 0 stands for the current state.
            for i = 0, #extension do
              local state = extension[i] or currentState
              extension[i] = nil
              value = state.value
              if #value == RECORD_SIZE then
                -- unpackRecord decodes the state from value.
                timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

                -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
                if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
                state.expiresAt = math.min(state.expiresAt, expiresAt)

                -- Expired and corrupt states are dropped.
                if used > 0 and used <= MAX_USAGE and state.expiresAt > now and
                    timestamp <= maxValidTime and timestamp < expiresAt and expiresAt <= timestamp + MAX_DURATION then
                  -- matchRate identifies the state's rate by the length of its window.
                  matchesRate = expiresAt - timestamp == period
                  if matchesRate and not matchingState then matchingState = state else otherStates[#otherStates + 1] = state end

                  -- The candidate is the current state if that covers the limit's window, and
                  -- otherwise the state that expires last.
                  local coversWindow = expiresAt - timestamp >= period
                  currentState.hasUsage = currentState.hasUsage or i == 0
                  if not migrationCandidate or not isCandidateFinal and
                      state.expiresAt > migrationCandidate.expiresAt then
                    migrationCandidate = state
                    isCandidateFinal = i == 0 and coversWindow
                  end
                end
              end
            end
            local sourceState = matchingState or migrationCandidate
            used = 0
            extension.overflowExpiresAt = 0
            if sourceState then
              value = sourceState.value

              -- unpackRecord decodes the state from value.
              timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

              -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
              if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
              if sourceState.expiresAt < expiresAt or not matchingState then extension.overflowExpiresAt = sourceState.expiresAt end
              if not matchingState then
                -- migrateState keeps the window's start, and applies the new period to it.
                expiresAt = timestamp + period
                if expiresAt <= now then used = 0 end
              end
            end

            -- This block scopes the locals of advanceState, which is included again below.
            do
              -- advanceState opens a new window if there is no usage.
              if used == 0 then
                timestamp = now
                expiresAt = now + period
                extra = 0
              end
            end

            -- This rate may have migrated the same snapshot before, and must not count it again.
            if sourceState and not matchingState and sourceState ~= currentState and
                used == 0 then
              sourceState = nil
              used = 0

              -- advanceState opens a new window if there is no usage.
              if used == 0 then
                timestamp = now
                expiresAt = now + period
                extra = 0
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0

            -- Apply what other rates have charged since the snapshot was taken.
            if sourceState and sourceState.missedUnits > 0 then
              local chargedAt = sourceState.lastMissedAt
              local units = sourceState.missedUnits
              if now < chargedAt + period then
                -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
                if units > MAX_USAGE - used then units = MAX_USAGE - used end
                if units > 0 then
                  -- charge adds units. The first charge opens the window at chargedAt.
                  if used == 0 then
                    timestamp = chargedAt
                    expiresAt = chargedAt + period
                  end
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
            end

            -- If there are too many snapshots, drop the snapshot that expires first.
            if #otherStates > MAX_SNAPSHOT_COUNT then
              local earliestIndex = 1
              for i = 2, #otherStates do
                if otherStates[i].expiresAt < otherStates[earliestIndex].expiresAt then earliestIndex = i end
              end
              table.remove(otherStates, earliestIndex)
            end
            for i = 1, #otherStates do extension[i] = otherStates[i] end
          end
        end
        if not extension then
          -- advanceState opens a new window if there is no usage.
          if used == 0 then
            timestamp = now
            expiresAt = now + period
            extra = 0
          end
        end

        -- Every adjustment has the same fields, although only buckets use all of them.
        -- luacheck: push ignore 211/receiptUsed 211/receiptExtra 211/maxUsageWithoutQueue
        local receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue =
            unpackNumbers(ADJUSTMENT_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
        -- luacheck: pop
        local units = totalCost
        if operation == OP_BLOCK then
          -- The cost of a block is its duration.
          extension = extension or { blockedUntil = 0, overflowExpiresAt = 0 }
          extension.blockedUntil = math.max(extension.blockedUntil, now + units)
        elseif operation == OP_FORCE_CHARGE or operation == OP_SET_IDEMPOTENCY_KEY then
          if operation == OP_SET_IDEMPOTENCY_KEY then isFirstDelivery = used == 0 end
          local chargedAt = receiptAt > 0 and receiptAt < now and receiptAt or now
          if now < chargedAt + period then
            -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
            if units > MAX_USAGE - used then units = MAX_USAGE - used end
            if units > 0 then
              -- charge adds units. The first charge opens the window at chargedAt.
              if used == 0 then
                timestamp = chargedAt
                expiresAt = chargedAt + period
              end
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
        elseif used > 0 then
          -- The operation is a refund or the cancellation of a time slot.
          local usedBeforeRefund = used

          -- refund subtracts units if the charge was made in the current window.
          if timestamp <= receiptAt and used >= units then used = used - units end
          if extension then
            -- refundExtension subtracts the refunded units from each snapshot that predates the charge.
            for i = 1, #extension do
              if extension[i].savedAt <= receiptAt then
                extension[i].missedUnits = math.max(extension[i].missedUnits - (usedBeforeRefund - used), 0)
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0
          end
        end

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

        -- saveRecord writes the record as a string, or deletes the key if the record is empty.
        local extendedValue
        local newExpiry = expiresAt
        if extension then
          local head = used > 0 and pack(RECORD_FORMAT, timestamp, expiresAt, used, extra) or ''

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
          if encodedSnapshots ~= '' or extension.blockedUntil > 0 or extension.overflowExpiresAt > 0 then
            extendedValue = head .. pack(EXTENSION_HEADER_FORMAT, extension.blockedUntil, extension.overflowExpiresAt) ..
                encodedSnapshots .. pack(NUMBER_FORMAT, #head) .. EXTENSION_MARKER
          end
          storedExpiry = 0
        end
        if extendedValue then
          call('SET', key, extendedValue, 'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
        elseif used > 0 then
          if newExpiry == storedExpiry then
            -- overwriteRecord writes only used, because no other field changes within a window.
            call('SETRANGE', key, USED_FIELD_OFFSET, pack(NUMBER_FORMAT, used))
          else
            call('SET', key, pack(RECORD_FORMAT, timestamp, expiresAt, used, extra),
                'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
          end
        elseif keyExists then
          call('UNLINK', key)
        end
      until true
    end
  elseif algorithm == 1 then
    -- processGroup processes each key of a group. The repeat block runs once, so that
    -- break continues with the next key.
    for keyIndex = firstKeyIndex, lastKeyIndex do
      repeat
        local key = keys[keyIndex]
        local timestamp, expiresAt, used, extra = 0, 0, 0, 0
        local storedExpiry = 0
        local extension

        -- fetchValue sets value to the key's string, or to the last member of its sorted set.
        local value = prefetchedValues[keyIndex]
        if isKeyAdjusted[key] then
          -- readValue reads one key from Redis. A key of another type yields an empty string.
          -- A key on another cluster node is skipped, and so is a key in a migrating slot that
          -- this call has emptied. Keys are read one at a time, because an MGET across slots
          -- breaks later scripts on Valkey 9.
          value = redis.pcall('MGET', key)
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
        end

        -- applyAdjustment applies one adjustment of totalCost units to the key. storedExpiry
        -- stays 0, so saving the record always sets the TTL.
        reply[keyIndex + keyIndex] = 0
        reply[keyIndex + keyIndex + 1] = 0
        isKeyAdjusted[key] = true
        if operation == OP_RESET then
          call('UNLINK', key)
          break
        elseif operation == OP_FORCE_CHARGE and not isFirstDelivery then
          isFirstDelivery = true
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_DECLINED, 0)
          break
        end

        -- openRecord decodes value into the state, and brings the state forward to now.
        local keyExists = value
        if value then
          local matchesRate = false
          if #value == RECORD_SIZE then
            -- unpackRecord decodes the state from value.
            timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

            -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
            if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
            if expiresAt <= now then
              matchesRate = true
              used = 0
            elseif timestamp <= maxValidTime and used <= MAX_USAGE then
              -- matchRate identifies the state's quota by its end. A state from the future also
              -- matches, so that a clock that steps back over midnight grants no new quota.
              matchesRate = expiresAt == period or timestamp > now and expiresAt <= maxValidTime
            end
          end
          if not matchesRate then
            -- openExtendedRecord resumes the state that was stored under the limit's rate. If
            -- there is no such state, it migrates another. All other states become snapshots.
            storedExpiry = 0

            -- decodeExtension decodes the extension at the end of value, if there is one, and
            -- drops an expired block and expired snapshots.
            extension = { blockedUntil = 0, overflowExpiresAt = 0 }
            if #value % NUMBER_SIZE == 1 and #value >= MIN_EXTENSION_SIZE and string.byte(value, -1) == EXTENSION_MARKER_BYTE then
              -- The trailer is the size of the head, and the marker.
              local trailerOffset = #value - NUMBER_SIZE
              local offset = unpackNumbers(NUMBER_FORMAT, value, trailerOffset) + 1
              if offset + EXTENSION_HEADER_SIZE <= trailerOffset then
                local storedValue = value
                value = string.sub(storedValue, 1, offset - 1) -- Only the head remains in value.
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
            local activeSince = unpackNumbers(NUMBER_FORMAT, encodedGroups, groupOffset + ACTIVE_SINCE_OFFSET)
            local currentState = {
              value = value or '',
              expiresAt = extension.overflowExpiresAt > 0 and extension.overflowExpiresAt or maxValidTime + MAX_DURATION,
              savedAt = now,
              missedUnits = 0,
              lastMissedAt = 0,
            }
            local otherStates = {}
            local matchingState, migrationCandidate
            local isCandidateFinal = false

            -- Index 0 stands for the current state.
            for i = 0, #extension do
              local state = extension[i] or currentState
              extension[i] = nil
              value = state.value
              if #value == RECORD_SIZE then
                -- unpackRecord decodes the state from value.
                timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

                -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
                if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
                state.expiresAt = math.min(state.expiresAt, expiresAt)

                -- Expired and corrupt states are dropped.
                if used > 0 and used <= MAX_USAGE and state.expiresAt > now and
                    timestamp <= maxValidTime and timestamp < expiresAt and expiresAt <= timestamp + MAX_DURATION then
                  -- matchRate identifies the state's quota by its end. A state from the future also
                  -- matches, so that a clock that steps back over midnight grants no new quota.
                  matchesRate = expiresAt == period or timestamp > now and expiresAt <= maxValidTime
                  if matchesRate and not matchingState then matchingState = state else otherStates[#otherStates + 1] = state end

                  -- The candidate is the current state if that covers the limit's window, and
                  -- otherwise the state that expires last.
                  local coversWindow = true
                  currentState.hasUsage = currentState.hasUsage or i == 0
                  if not migrationCandidate or not isCandidateFinal and
                      state.expiresAt > migrationCandidate.expiresAt then
                    migrationCandidate = state
                    isCandidateFinal = i == 0 and coversWindow
                  end
                end
              end
            end
            local sourceState = matchingState or migrationCandidate
            used = 0
            extension.overflowExpiresAt = 0
            if sourceState then
              value = sourceState.value

              -- unpackRecord decodes the state from value.
              timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

              -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
              if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
              if sourceState.expiresAt < expiresAt or not matchingState then extension.overflowExpiresAt = sourceState.expiresAt end
              if not matchingState then
                -- migrateState keeps usage from before activeSince only on the key's first migration.
                -- Otherwise two quotas with different ends would pass it to each other indefinitely.
                if extra == QUOTA_MIGRATED and timestamp < activeSince then used = 0 end
                expiresAt = period
              end
            end

            -- This block scopes the locals of advanceState, which is included again below.
            do
              -- advanceState starts a new quota if there is no usage.
              if used == 0 then
                timestamp = now
                expiresAt = period
                extra = 0
              end
            end

            -- This rate may have migrated the same snapshot before, and must not count it again.
            if sourceState and not matchingState and sourceState ~= currentState and
                unpackNumbers(NUMBER_FORMAT, sourceState.value) < activeSince then
              sourceState = nil
              used = 0

              -- advanceState starts a new quota if there is no usage.
              if used == 0 then
                timestamp = now
                expiresAt = period
                extra = 0
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0

            -- Apply what other rates have charged since the snapshot was taken.
            if sourceState and sourceState.missedUnits > 0 then
              local chargedAt = sourceState.lastMissedAt
              local units = sourceState.missedUnits
              if true then
                -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
                if units > MAX_USAGE - used then units = MAX_USAGE - used end
                if units > 0 then
                  -- charge adds units. The first charge sets timestamp.
                  if used == 0 then timestamp = chargedAt end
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
            end

            -- If there are too many snapshots, drop the snapshot that expires first.
            if #otherStates > MAX_SNAPSHOT_COUNT then
              local earliestIndex = 1
              for i = 2, #otherStates do
                if otherStates[i].expiresAt < otherStates[earliestIndex].expiresAt then earliestIndex = i end
              end
              table.remove(otherStates, earliestIndex)
            end
            for i = 1, #otherStates do extension[i] = otherStates[i] end

            -- markMigrated records that the key has usage under another quota.
            if otherStates[1] then extra = QUOTA_MIGRATED end
          end
        end
        if not extension then
          -- advanceState starts a new quota if there is no usage.
          if used == 0 then
            timestamp = now
            expiresAt = period
            extra = 0
          end
        end

        -- Every adjustment has the same fields, although only buckets use all of them.
        -- luacheck: push ignore 211/receiptUsed 211/receiptExtra 211/maxUsageWithoutQueue
        local receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue =
            unpackNumbers(ADJUSTMENT_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
        -- luacheck: pop
        local units = totalCost
        if operation == OP_BLOCK then
          -- The cost of a block is its duration.
          extension = extension or { blockedUntil = 0, overflowExpiresAt = 0 }
          extension.blockedUntil = math.max(extension.blockedUntil, now + units)
        elseif operation == OP_FORCE_CHARGE or operation == OP_SET_IDEMPOTENCY_KEY then
          if operation == OP_SET_IDEMPOTENCY_KEY then isFirstDelivery = used == 0 end
          local chargedAt = receiptAt > 0 and receiptAt < now and receiptAt or now
          if true then
            -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
            if units > MAX_USAGE - used then units = MAX_USAGE - used end
            if units > 0 then
              -- charge adds units. The first charge sets timestamp.
              if used == 0 then timestamp = chargedAt end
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
        elseif used > 0 then
          -- The operation is a refund or the cancellation of a time slot.
          local usedBeforeRefund = used

          -- refund subtracts units if the charge was made in the current window.
          if timestamp <= receiptAt and used >= units then used = used - units end
          if extension then
            -- refundExtension subtracts the refunded units from each snapshot that predates the charge.
            for i = 1, #extension do
              if extension[i].savedAt <= receiptAt then
                extension[i].missedUnits = math.max(extension[i].missedUnits - (usedBeforeRefund - used), 0)
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0
          end
        end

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

        -- saveRecord writes the record as a string, or deletes the key if the record is empty.
        local extendedValue
        local newExpiry = expiresAt
        if extension then
          local head = used > 0 and pack(RECORD_FORMAT, timestamp, expiresAt, used, extra) or ''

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
          if encodedSnapshots ~= '' or extension.blockedUntil > 0 or extension.overflowExpiresAt > 0 then
            extendedValue = head .. pack(EXTENSION_HEADER_FORMAT, extension.blockedUntil, extension.overflowExpiresAt) ..
                encodedSnapshots .. pack(NUMBER_FORMAT, #head) .. EXTENSION_MARKER
          end
          storedExpiry = 0
        end
        if extendedValue then
          call('SET', key, extendedValue, 'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
        elseif used > 0 then
          if newExpiry == storedExpiry then
            -- overwriteRecord writes only used, because no other field changes within a window.
            call('SETRANGE', key, USED_FIELD_OFFSET, pack(NUMBER_FORMAT, used))
          else
            call('SET', key, pack(RECORD_FORMAT, timestamp, expiresAt, used, extra),
                'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
          end
        elseif keyExists then
          call('UNLINK', key)
        end
      until true
    end
  elseif algorithm == 2 then
    -- processGroup processes each key of a group. The repeat block runs once, so that
    -- break continues with the next key.
    for keyIndex = firstKeyIndex, lastKeyIndex do
      repeat
        local key = keys[keyIndex]
        local timestamp, expiresAt, used, extra = 0, 0, 0, 0
        local storedExpiry = 0
        local extension

        -- fetchValue sets value to the key's string, or to the last member of its sorted set.
        local value = prefetchedValues[keyIndex]
        if isKeyAdjusted[key] then
          -- readValue reads one key from Redis. A key of another type yields an empty string.
          -- A key on another cluster node is skipped, and so is a key in a migrating slot that
          -- this call has emptied. Keys are read one at a time, because an MGET across slots
          -- breaks later scripts on Valkey 9.
          value = redis.pcall('MGET', key)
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
        end

        -- applyAdjustment applies one adjustment of totalCost units to the key. storedExpiry
        -- stays 0, so saving the record always sets the TTL.
        reply[keyIndex + keyIndex] = 0
        reply[keyIndex + keyIndex + 1] = 0
        isKeyAdjusted[key] = true
        if operation == OP_RESET then
          call('UNLINK', key)
          break
        elseif operation == OP_FORCE_CHARGE and not isFirstDelivery then
          isFirstDelivery = true
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_DECLINED, 0)
          break
        end

        -- openRecord decodes value into the state, and brings the state forward to now.
        local keyExists = value
        if value then
          local matchesRate = false
          if #value == RECORD_SIZE then
            -- unpackRecord decodes the state from value.
            timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

            -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
            if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
            if expiresAt <= now then
              matchesRate = true
              used = 0
            elseif timestamp <= maxValidTime and used <= MAX_USAGE then
              -- matchRate identifies the state's rate by the length of its window.
              matchesRate = expiresAt - timestamp == period
            end
          end
          if not matchesRate then
            -- openExtendedRecord resumes the state that was stored under the limit's rate. If
            -- there is no such state, it migrates another. All other states become snapshots.
            storedExpiry = 0

            -- decodeExtension decodes the extension at the end of value, if there is one, and
            -- drops an expired block and expired snapshots.
            extension = { blockedUntil = 0, overflowExpiresAt = 0 }
            if #value % NUMBER_SIZE == 1 and #value >= MIN_EXTENSION_SIZE and string.byte(value, -1) == EXTENSION_MARKER_BYTE then
              -- The trailer is the size of the head, and the marker.
              local trailerOffset = #value - NUMBER_SIZE
              local offset = unpackNumbers(NUMBER_FORMAT, value, trailerOffset) + 1
              if offset + EXTENSION_HEADER_SIZE <= trailerOffset then
                local storedValue = value
                value = string.sub(storedValue, 1, offset - 1) -- Only the head remains in value.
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
            local currentState = {
              value = value or '',
              expiresAt = extension.overflowExpiresAt > 0 and extension.overflowExpiresAt or maxValidTime + MAX_DURATION,
              savedAt = now,
              missedUnits = 0,
              lastMissedAt = 0,
            }
            local otherStates = {}
            local matchingState, migrationCandidate
            local isCandidateFinal = false

            -- Index 0 stands for the current state.
            for i = 0, #extension do
              local state = extension[i] or currentState
              extension[i] = nil
              value = state.value
              if #value == RECORD_SIZE then
                -- unpackRecord decodes the state from value.
                timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

                -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
                if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
                state.expiresAt = math.min(state.expiresAt, expiresAt)

                -- Expired and corrupt states are dropped.
                if used > 0 and used <= MAX_USAGE and state.expiresAt > now and
                    timestamp <= maxValidTime and timestamp < expiresAt and expiresAt <= timestamp + MAX_DURATION then
                  -- matchRate identifies the state's rate by the length of its window.
                  matchesRate = expiresAt - timestamp == period
                  if matchesRate and not matchingState then matchingState = state else otherStates[#otherStates + 1] = state end

                  -- The candidate is the current state if that covers the limit's window, and
                  -- otherwise the state that expires last.
                  local coversWindow = expiresAt - timestamp >= period
                  currentState.hasUsage = currentState.hasUsage or i == 0
                  if not migrationCandidate or not isCandidateFinal and
                      state.expiresAt > migrationCandidate.expiresAt then
                    migrationCandidate = state
                    isCandidateFinal = i == 0 and coversWindow
                  end
                end
              end
            end
            local sourceState = matchingState or migrationCandidate
            used = 0
            extension.overflowExpiresAt = 0
            if sourceState then
              value = sourceState.value

              -- unpackRecord decodes the state from value.
              timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

              -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
              if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
              if sourceState.expiresAt < expiresAt or not matchingState then extension.overflowExpiresAt = sourceState.expiresAt end
              if not matchingState then
                -- migrateState keeps the window's start, and applies the new period to it.
                expiresAt = timestamp + period
                if expiresAt <= now then used = 0 end
              end
            end

            -- This block scopes the locals of advanceState, which is included again below.
            do
              -- advanceState opens a new window if there is no usage.
              if used == 0 then
                timestamp = now
                expiresAt = now + period
                extra = 0
              end
            end

            -- This rate may have migrated the same snapshot before, and must not count it again.
            if sourceState and not matchingState and sourceState ~= currentState and
                used == 0 then
              sourceState = nil
              used = 0

              -- advanceState opens a new window if there is no usage.
              if used == 0 then
                timestamp = now
                expiresAt = now + period
                extra = 0
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0

            -- Apply what other rates have charged since the snapshot was taken.
            if sourceState and sourceState.missedUnits > 0 then
              local chargedAt = sourceState.lastMissedAt
              local units = sourceState.missedUnits
              if now < chargedAt + period then
                -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
                if units > MAX_USAGE - used then units = MAX_USAGE - used end
                if units > 0 then
                  -- charge adds units. The first charge opens the window at chargedAt.
                  if used == 0 then
                    timestamp = chargedAt
                    expiresAt = chargedAt + period
                  end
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
            end

            -- If there are too many snapshots, drop the snapshot that expires first.
            if #otherStates > MAX_SNAPSHOT_COUNT then
              local earliestIndex = 1
              for i = 2, #otherStates do
                if otherStates[i].expiresAt < otherStates[earliestIndex].expiresAt then earliestIndex = i end
              end
              table.remove(otherStates, earliestIndex)
            end
            for i = 1, #otherStates do extension[i] = otherStates[i] end
          end
        end
        if not extension then
          -- advanceState opens a new window if there is no usage.
          if used == 0 then
            timestamp = now
            expiresAt = now + period
            extra = 0
          end
        end

        -- Every adjustment has the same fields, although only buckets use all of them.
        -- luacheck: push ignore 211/receiptUsed 211/receiptExtra 211/maxUsageWithoutQueue
        local receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue =
            unpackNumbers(ADJUSTMENT_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
        -- luacheck: pop
        local units = totalCost
        if operation == OP_BLOCK then
          -- The cost of a block is its duration.
          extension = extension or { blockedUntil = 0, overflowExpiresAt = 0 }
          extension.blockedUntil = math.max(extension.blockedUntil, now + units)
        elseif operation == OP_FORCE_CHARGE or operation == OP_SET_IDEMPOTENCY_KEY then
          if operation == OP_SET_IDEMPOTENCY_KEY then isFirstDelivery = used == 0 end
          local chargedAt = receiptAt > 0 and receiptAt < now and receiptAt or now
          if now < chargedAt + period then
            -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
            if units > MAX_USAGE - used then units = MAX_USAGE - used end
            if units > 0 then
              -- charge adds units. The first charge opens the window at chargedAt.
              if used == 0 then
                timestamp = chargedAt
                expiresAt = chargedAt + period
              end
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
        elseif used > 0 then
          -- The operation is a refund or the cancellation of a time slot.
          local usedBeforeRefund = used

          -- refund subtracts a charge of the lockout's rule if that charge counted when the
          -- lockout began. The charge counted from receiptAt until receiptExtra.
          if receiptAt <= timestamp and timestamp < receiptExtra then used = math.max(used - units, 0) end
          if extension then
            -- refundExtension subtracts the refunded units from each snapshot that predates the charge.
            for i = 1, #extension do
              if extension[i].savedAt <= receiptAt then
                extension[i].missedUnits = math.max(extension[i].missedUnits - (usedBeforeRefund - used), 0)
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0
          end
        end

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

        -- saveRecord writes the record as a string, or deletes the key if the record is empty.
        local extendedValue
        local newExpiry = expiresAt
        if extension then
          local head = used > 0 and pack(RECORD_FORMAT, timestamp, expiresAt, used, extra) or ''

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
          if encodedSnapshots ~= '' or extension.blockedUntil > 0 or extension.overflowExpiresAt > 0 then
            extendedValue = head .. pack(EXTENSION_HEADER_FORMAT, extension.blockedUntil, extension.overflowExpiresAt) ..
                encodedSnapshots .. pack(NUMBER_FORMAT, #head) .. EXTENSION_MARKER
          end
          storedExpiry = 0
        end
        if extendedValue then
          call('SET', key, extendedValue, 'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
        elseif used > 0 then
          if newExpiry == storedExpiry then
            -- overwriteRecord writes only used, because no other field changes within a window.
            call('SETRANGE', key, USED_FIELD_OFFSET, pack(NUMBER_FORMAT, used))
          else
            call('SET', key, pack(RECORD_FORMAT, timestamp, expiresAt, used, extra),
                'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
          end
        elseif keyExists then
          call('UNLINK', key)
        end
      until true
    end
  elseif algorithm == 3 then
    -- processGroup processes each key of a group. The repeat block runs once, so that
    -- break continues with the next key.
    for keyIndex = firstKeyIndex, lastKeyIndex do
      repeat
        local key = keys[keyIndex]
        local timestamp, expiresAt, used, extra = 0, 0, 0, 0
        local storedExpiry = 0
        local extension

        -- fetchValue sets value to the key's string, or to the last member of its sorted set.
        local value = prefetchedValues[keyIndex]
        if isKeyAdjusted[key] then
          -- readValue reads one key from Redis. A key of another type yields an empty string.
          -- A key on another cluster node is skipped, and so is a key in a migrating slot that
          -- this call has emptied. Keys are read one at a time, because an MGET across slots
          -- breaks later scripts on Valkey 9.
          value = redis.pcall('MGET', key)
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
        end

        -- applyAdjustment applies one adjustment of totalCost units to the key. storedExpiry
        -- stays 0, so saving the record always sets the TTL.
        reply[keyIndex + keyIndex] = 0
        reply[keyIndex + keyIndex + 1] = 0
        isKeyAdjusted[key] = true
        if operation == OP_RESET then
          call('UNLINK', key)
          break
        elseif operation == OP_FORCE_CHARGE and not isFirstDelivery then
          isFirstDelivery = true
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_DECLINED, 0)
          break
        end

        -- openRecord decodes value into the state, and brings the state forward to now.
        local keyExists = value

        -- declareLocals declares the credit of one key.
        local credit = 0
        if value then
          local matchesRate = false
          if #value == RECORD_SIZE then
            -- unpackRecord decodes the state from value.
            timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

            -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
            if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
            if expiresAt <= now then
              matchesRate = true
              used = 0
            elseif timestamp <= maxValidTime and used <= MAX_USAGE then
              -- matchRate identifies the state's rate by the time that the state takes to drain.
              -- decodeCredit converts the stored fraction to a credit.
              credit = extra / FRACTION_SCALE * period + CREDIT_ROUNDING_MARGIN
              credit = credit - credit % 1

              -- surplus is the credit that this rate refills until expiresAt, minus the credit that
              -- is missing. Testing it avoids a function call. It is exact if it is small and
              -- used * period < MAX_EXACT_PRODUCT.
              local surplus = (expiresAt - timestamp) * count + credit - used * period
              matchesRate = credit < period and (used * period < MAX_EXACT_PRODUCT and surplus >= 0 and surplus < count or
                  expiresAt - timestamp == computeDrainTime(used, credit, count, period))
            end
          end
          if not matchesRate then
            -- openExtendedRecord resumes the state that was stored under the limit's rate. If
            -- there is no such state, it migrates another. All other states become snapshots.
            storedExpiry = 0

            -- decodeExtension decodes the extension at the end of value, if there is one, and
            -- drops an expired block and expired snapshots.
            extension = { blockedUntil = 0, overflowExpiresAt = 0 }
            if #value % NUMBER_SIZE == 1 and #value >= MIN_EXTENSION_SIZE and string.byte(value, -1) == EXTENSION_MARKER_BYTE then
              -- The trailer is the size of the head, and the marker.
              local trailerOffset = #value - NUMBER_SIZE
              local offset = unpackNumbers(NUMBER_FORMAT, value, trailerOffset) + 1
              if offset + EXTENSION_HEADER_SIZE <= trailerOffset then
                local storedValue = value
                value = string.sub(storedValue, 1, offset - 1) -- Only the head remains in value.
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
            local capacity, activeSince = unpackNumbers(CAPACITY_AND_SINCE_FORMAT, encodedGroups, groupOffset + CAPACITY_OFFSET)
            local currentState = {
              value = value or '',
              expiresAt = extension.overflowExpiresAt > 0 and extension.overflowExpiresAt or maxValidTime + MAX_DURATION,
              savedAt = now,
              missedUnits = 0,
              lastMissedAt = 0,
            }
            local otherStates = {}
            local matchingState, migrationCandidate
            local isCandidateFinal = false

            -- Index 0 stands for the current state.
            for i = 0, #extension do
              local state = extension[i] or currentState
              extension[i] = nil
              value = state.value
              if #value == RECORD_SIZE then
                -- unpackRecord decodes the state from value.
                timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

                -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
                if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
                state.expiresAt = math.min(state.expiresAt, expiresAt)

                -- Expired and corrupt states are dropped.
                if used > 0 and used <= MAX_USAGE and state.expiresAt > now and
                    timestamp <= maxValidTime and timestamp < expiresAt and expiresAt <= timestamp + MAX_DURATION then
                  -- matchRate identifies the state's rate by the time that the state takes to drain.
                  -- decodeCredit converts the stored fraction to a credit.
                  credit = extra / FRACTION_SCALE * period + CREDIT_ROUNDING_MARGIN
                  credit = credit - credit % 1

                  -- surplus is the credit that this rate refills until expiresAt, minus the credit that
                  -- is missing. Testing it avoids a function call. It is exact if it is small and
                  -- used * period < MAX_EXACT_PRODUCT.
                  local surplus = (expiresAt - timestamp) * count + credit - used * period
                  matchesRate = credit < period and (used * period < MAX_EXACT_PRODUCT and surplus >= 0 and surplus < count or
                      expiresAt - timestamp == computeDrainTime(used, credit, count, period))
                  if matchesRate and not matchingState then matchingState = state else otherStates[#otherStates + 1] = state end

                  -- The candidate is the current state if that covers the limit's window, and
                  -- otherwise the state that expires last.
                  -- A slower bucket's snapshot does not replace a current state that has usage,
                  -- because the key would then be rejected for too long.
                  local coversWindow = expiresAt - timestamp >= computeDrainTime(used, credit, count, period)
                  currentState.hasUsage = currentState.hasUsage or i == 0
                  if not migrationCandidate or not isCandidateFinal and
                      state.expiresAt > migrationCandidate.expiresAt and not (coversWindow and currentState.hasUsage) then
                    migrationCandidate = state
                    isCandidateFinal = i == 0 and coversWindow
                  end
                end
              end
            end
            local sourceState = matchingState or migrationCandidate
            used = 0
            extension.overflowExpiresAt = 0
            if sourceState then
              value = sourceState.value

              -- unpackRecord decodes the state from value.
              timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

              -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
              if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
              if sourceState.expiresAt < expiresAt or not matchingState then extension.overflowExpiresAt = sourceState.expiresAt end
              if not matchingState then
                -- migrateState drains the usage at its old rate, which expiresAt implies, until the
                -- limit became active. If the limit is older than the state, the key has changed
                -- plans, and the change takes effect now.
                local changedAt = timestamp < activeSince and activeSince < now and activeSince or math.max(now, timestamp)
                local remainingUsage = (used - extra / FRACTION_SCALE) * ((expiresAt - changedAt) / (expiresAt - timestamp)) *
                    MIGRATION_ROUNDING_FACTOR
                timestamp = changedAt
                used = math.max(math.ceil(remainingUsage), 0)
                credit = math.min(math.floor((used - remainingUsage) * period), period - 1)

                -- encodeCredit converts the credit to the stored fraction.
                extra = credit / period * FRACTION_SCALE
                extra = extra - extra % 1
              end
            end

            -- This block scopes the locals of advanceState, which is included again below.
            do
              -- advanceState refills the bucket up to now.
              if used > 0 then
                -- Without an extension, matchRate has just decoded the credit.
                if extension then
                  -- decodeCredit converts the stored fraction to a credit.
                  credit = extra / FRACTION_SCALE * period + CREDIT_ROUNDING_MARGIN
                  credit = credit - credit % 1
                end
                if now > timestamp then
                  local elapsed = now - timestamp

                  -- drainUsage subtracts the tokens that are refilled in elapsed.
                  local refilledTokens = used

                  -- After twice the drain time the bucket is certainly full, and the quotient could be too large.
                  if elapsed * count <= 2 * used * period then refilledTokens, credit = mulDiv(elapsed, count, credit, period) end
                  used = used - refilledTokens
                  if used <= 0 then
                    used = 0
                    credit = 0
                  end
                  timestamp = now
                end
              end
              if used > 0 then
                -- encodeCredit converts the credit to the stored fraction.
                extra = credit / period * FRACTION_SCALE
                extra = extra - extra % 1

                -- Draining does not move expiresAt, unless that may be from another rate or was capped.
                if extension or used * period > MAX_DURATION / 2 * count then
                  expiresAt = timestamp + computeDrainTime(used, credit, count, period)
                end
              else
                timestamp = now
                expiresAt = now
                credit = 0
                extra = 0
              end
            end

            -- This rate may have migrated the same snapshot before, and must not count it again.
            if sourceState and not matchingState and sourceState ~= currentState and
                expiresAt - now <= now - unpackNumbers(NUMBER_FORMAT, sourceState.value) then
              sourceState = nil
              used = 0

              -- advanceState refills the bucket up to now.
              if used > 0 then
                -- Without an extension, matchRate has just decoded the credit.
                if extension then
                  -- decodeCredit converts the stored fraction to a credit.
                  credit = extra / FRACTION_SCALE * period + CREDIT_ROUNDING_MARGIN
                  credit = credit - credit % 1
                end
                if now > timestamp then
                  local elapsed = now - timestamp

                  -- drainUsage subtracts the tokens that are refilled in elapsed.
                  local refilledTokens = used

                  -- After twice the drain time the bucket is certainly full, and the quotient could be too large.
                  if elapsed * count <= 2 * used * period then refilledTokens, credit = mulDiv(elapsed, count, credit, period) end
                  used = used - refilledTokens
                  if used <= 0 then
                    used = 0
                    credit = 0
                  end
                  timestamp = now
                end
              end
              if used > 0 then
                -- encodeCredit converts the credit to the stored fraction.
                extra = credit / period * FRACTION_SCALE
                extra = extra - extra % 1

                -- Draining does not move expiresAt, unless that may be from another rate or was capped.
                if extension or used * period > MAX_DURATION / 2 * count then
                  expiresAt = timestamp + computeDrainTime(used, credit, count, period)
                end
              else
                timestamp = now
                expiresAt = now
                credit = 0
                extra = 0
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            if used <= unpackNumbers(NUMBER_FORMAT, encodedGroups, groupOffset + CAPACITY_OFFSET) then
              extension.overflowExpiresAt = 0
            end

            -- Apply what other rates have charged since the snapshot was taken.
            if sourceState and sourceState.missedUnits > 0 then
              local chargedAt = sourceState.lastMissedAt
              local units = sourceState.missedUnits
              if true then
                -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
                if units > MAX_USAGE - used then units = MAX_USAGE - used end
                if units > 0 then
                  -- charge removes units tokens from the bucket.
                  used = used + units
                  expiresAt = timestamp + computeDrainTime(used, credit, count, period)
                  if extension then
                    -- chargeExtension adds units to the missed units of each snapshot.
                    for i = 1, #extension do
                      extension[i].missedUnits = math.min(extension[i].missedUnits + units, MAX_USAGE)
                      extension[i].lastMissedAt = math.max(extension[i].lastMissedAt, chargedAt)
                    end

                    -- The new units postpone the expiry of an overflow by the time that they take to drain.
                    if extension.overflowExpiresAt > 0 then
                      extension.overflowExpiresAt = extension.overflowExpiresAt + computeDrainTime(units, 0, count, period)
                    end
                  end
                end
              end

              -- Charges under other limits must not keep the usage above the capacity indefinitely,
              -- so an overflow expires.
              extension.overflowExpiresAt = used > capacity and
                  math.max(sourceState.expiresAt, chargedAt + computeDrainTime(capacity, 0, count, period)) or 0
            end

            -- If there are too many snapshots, drop the snapshot that expires first.
            if #otherStates > MAX_SNAPSHOT_COUNT then
              local earliestIndex = 1
              for i = 2, #otherStates do
                if otherStates[i].expiresAt < otherStates[earliestIndex].expiresAt then earliestIndex = i end
              end
              table.remove(otherStates, earliestIndex)
            end
            for i = 1, #otherStates do extension[i] = otherStates[i] end
          end
        end
        if not extension then
          -- advanceState refills the bucket up to now.
          if used > 0 then
            -- Without an extension, matchRate has just decoded the credit.
            if extension then
              -- decodeCredit converts the stored fraction to a credit.
              credit = extra / FRACTION_SCALE * period + CREDIT_ROUNDING_MARGIN
              credit = credit - credit % 1
            end
            if now > timestamp then
              local elapsed = now - timestamp

              -- drainUsage subtracts the tokens that are refilled in elapsed.
              local refilledTokens = used

              -- After twice the drain time the bucket is certainly full, and the quotient could be too large.
              if elapsed * count <= 2 * used * period then refilledTokens, credit = mulDiv(elapsed, count, credit, period) end
              used = used - refilledTokens
              if used <= 0 then
                used = 0
                credit = 0
              end
              timestamp = now
            end
          end
          if used > 0 then
            -- encodeCredit converts the credit to the stored fraction.
            extra = credit / period * FRACTION_SCALE
            extra = extra - extra % 1

            -- Draining does not move expiresAt, unless that may be from another rate or was capped.
            if extension or used * period > MAX_DURATION / 2 * count then
              expiresAt = timestamp + computeDrainTime(used, credit, count, period)
            end
          else
            timestamp = now
            expiresAt = now
            credit = 0
            extra = 0
          end
        end

        -- Every adjustment has the same fields, although only buckets use all of them.
        -- luacheck: push ignore 211/receiptUsed 211/receiptExtra 211/maxUsageWithoutQueue
        local receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue =
            unpackNumbers(ADJUSTMENT_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
        -- luacheck: pop
        local units = totalCost
        if operation == OP_BLOCK then
          -- The cost of a block is its duration.
          extension = extension or { blockedUntil = 0, overflowExpiresAt = 0 }
          extension.blockedUntil = math.max(extension.blockedUntil, now + units)
        elseif operation == OP_FORCE_CHARGE or operation == OP_SET_IDEMPOTENCY_KEY then
          if operation == OP_SET_IDEMPOTENCY_KEY then isFirstDelivery = used == 0 end
          local chargedAt = receiptAt > 0 and receiptAt < now and receiptAt or now
          if true then
            -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
            if units > MAX_USAGE - used then units = MAX_USAGE - used end
            if units > 0 then
              -- charge removes units tokens from the bucket.
              used = used + units
              expiresAt = timestamp + computeDrainTime(used, credit, count, period)
              if extension then
                -- chargeExtension adds units to the missed units of each snapshot.
                for i = 1, #extension do
                  extension[i].missedUnits = math.min(extension[i].missedUnits + units, MAX_USAGE)
                  extension[i].lastMissedAt = math.max(extension[i].lastMissedAt, chargedAt)
                end

                -- The new units postpone the expiry of an overflow by the time that they take to drain.
                if extension.overflowExpiresAt > 0 then
                  extension.overflowExpiresAt = extension.overflowExpiresAt + computeDrainTime(units, 0, count, period)
                end
              end
            end
          end
        elseif used > 0 then
          -- The operation is a refund or the cancellation of a time slot.
          local usedBeforeRefund = used

          -- refund subtracts at most receiptUsed minus the tokens refilled since receiptAt.
          -- Those tokens must not be credited twice.
          local currentUsed = used
          local currentCredit = credit

          -- Until the subtraction below, used and credit hold the refundable amount.
          used = receiptUsed
          extra = receiptExtra

          -- decodeCredit converts the stored fraction to a credit.
          credit = extra / FRACTION_SCALE * period + CREDIT_ROUNDING_MARGIN
          credit = credit - credit % 1
          local elapsed = math.max(timestamp - receiptAt, 0)

          -- drainUsage subtracts the tokens that are refilled in elapsed.
          local refilledTokens = used

          -- After twice the drain time the bucket is certainly full, and the quotient could be too large.
          if elapsed * count <= 2 * used * period then refilledTokens, credit = mulDiv(elapsed, count, credit, period) end
          used = used - refilledTokens
          if used <= 0 then
            used = 0
            credit = 0
          end
          if operation == OP_CANCEL_SLOT and currentUsed > maxUsageWithoutQueue and
              (currentUsed > used or currentUsed == used and currentCredit < credit) then
            -- A later time slot is reserved, and a refund would assign it to a second request.
            annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_DECLINED, 0)
            used = 0
            credit = 0
          elseif used > units then
            used = units
            credit = 0
          end

          -- Subtract the refundable amount, borrowing one token if the credit would become negative.
          if credit > currentCredit then
            used = used - 1
            credit = credit - period
          end
          used = math.max(currentUsed - used, 0)
          credit = used > 0 and currentCredit - credit or 0

          -- encodeCredit converts the credit to the stored fraction.
          extra = credit / period * FRACTION_SCALE
          extra = extra - extra % 1
          expiresAt = timestamp + computeDrainTime(used, credit, count, period)
          if extension then
            -- refundExtension subtracts the refunded units from each snapshot that predates the charge.
            for i = 1, #extension do
              if extension[i].savedAt <= receiptAt then
                extension[i].missedUnits = math.max(extension[i].missedUnits - (usedBeforeRefund - used), 0)
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            if used <= unpackNumbers(NUMBER_FORMAT, encodedGroups, groupOffset + CAPACITY_OFFSET) then
              extension.overflowExpiresAt = 0
            end
          end
        end

        -- reportState adds the key's state to the reply, with annotations for uncommon conditions.
        reply[keyIndex + keyIndex] = used
        reply[keyIndex + keyIndex + 1] = extra
        if extension then
          if extension.blockedUntil > 0 then
            annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_BLOCKED_UNTIL, extension.blockedUntil)
          end
          if extension.overflowExpiresAt > 0 then
            annotations = annotations ..
                pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_OVERFLOW_EXPIRES_AT, extension.overflowExpiresAt)
          end
        end
        if timestamp > now then
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_FUTURE_TIMESTAMP, timestamp)
        end

        -- saveRecord writes the record as a string, or deletes the key if the record is empty.
        local extendedValue
        local newExpiry = expiresAt
        if extension then
          local head = used > 0 and pack(RECORD_FORMAT, timestamp, expiresAt, used, extra) or ''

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
          if encodedSnapshots ~= '' or extension.blockedUntil > 0 or extension.overflowExpiresAt > 0 then
            extendedValue = head .. pack(EXTENSION_HEADER_FORMAT, extension.blockedUntil, extension.overflowExpiresAt) ..
                encodedSnapshots .. pack(NUMBER_FORMAT, #head) .. EXTENSION_MARKER
          end
          storedExpiry = 0
        end
        if extendedValue then
          call('SET', key, extendedValue, 'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
        elseif used > 0 then
          if isMultiKey or expiresAt - now < SECOND then
            newExpiry = expiresAt - expiresAt % SECOND + SECOND
            expiresAt = expiresAt + ROUNDED_EXPIRY_FLAG
          end
          if newExpiry == storedExpiry then
            -- overwriteRecord updates the stored state in place, which keeps the key's TTL.
            call('SETRANGE', key, '0', pack(RECORD_FORMAT, timestamp, expiresAt, used, extra))
          else
            call('SET', key, pack(RECORD_FORMAT, timestamp, expiresAt, used, extra),
                'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
          end
        elseif keyExists then
          call('UNLINK', key)
        end
      until true
    end
  elseif algorithm == 4 then
    -- processGroup processes each key of a group. The repeat block runs once, so that
    -- break continues with the next key.
    for keyIndex = firstKeyIndex, lastKeyIndex do
      repeat
        local key = keys[keyIndex]
        local timestamp, expiresAt, used, extra = 0, 0, 0, 0
        local storedExpiry = 0
        local extension

        -- fetchValue sets value to the key's string, or to the last member of its sorted set.
        local value = prefetchedValues[keyIndex]
        if isKeyAdjusted[key] then
          -- readValue reads one key from Redis. A key of another type yields an empty string.
          -- A key on another cluster node is skipped, and so is a key in a migrating slot that
          -- this call has emptied. Keys are read one at a time, because an MGET across slots
          -- breaks later scripts on Valkey 9.
          value = redis.pcall('MGET', key)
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
        end

        -- applyAdjustment applies one adjustment of totalCost units to the key. storedExpiry
        -- stays 0, so saving the record always sets the TTL.
        reply[keyIndex + keyIndex] = 0
        reply[keyIndex + keyIndex + 1] = 0
        isKeyAdjusted[key] = true
        if operation == OP_RESET then
          call('UNLINK', key)
          break
        elseif operation == OP_FORCE_CHARGE and not isFirstDelivery then
          isFirstDelivery = true
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_DECLINED, 0)
          break
        end

        -- openRecord decodes value into the state, and brings the state forward to now.
        local keyExists = value

        -- declareLocals declares the window's bounds for one key.
        local sliceOffset = FIRST_SLICE_OFFSET
        local appendedSlices = ''
        local cutoff = now - period
        if value then
          local matchesRate = false
          if #value % SLICE_SIZE == 0 and #value >= RECORD_SIZE then
            -- unpackRecord decodes the state from value.
            timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

            -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
            if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
            if expiresAt <= now then
              matchesRate = true
              used = 0
            elseif timestamp <= maxValidTime and used <= MAX_USAGE then
              -- matchRate identifies the state's rate by the length of its window.
              matchesRate = expiresAt - timestamp == period
            end
          end
          if not matchesRate then
            -- openExtendedRecord resumes the state that was stored under the limit's rate. If
            -- there is no such state, it migrates another. All other states become snapshots.
            storedExpiry = 0

            -- decodeExtension decodes the extension at the end of value, if there is one, and
            -- drops an expired block and expired snapshots.
            extension = { blockedUntil = 0, overflowExpiresAt = 0 }
            if #value % NUMBER_SIZE == 1 and #value >= MIN_EXTENSION_SIZE and string.byte(value, -1) == EXTENSION_MARKER_BYTE then
              -- The trailer is the size of the head, and the marker.
              local trailerOffset = #value - NUMBER_SIZE
              local offset = unpackNumbers(NUMBER_FORMAT, value, trailerOffset) + 1
              if offset + EXTENSION_HEADER_SIZE <= trailerOffset then
                local storedValue = value
                value = string.sub(storedValue, 1, offset - 1) -- Only the head remains in value.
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
            local currentState = {
              value = value or '',
              expiresAt = extension.overflowExpiresAt > 0 and extension.overflowExpiresAt or maxValidTime + MAX_DURATION,
              savedAt = now,
              missedUnits = 0,
              lastMissedAt = 0,
            }
            local otherStates = {}
            local matchingState, migrationCandidate
            local isCandidateFinal = false

            -- Index 0 stands for the current state.
            for i = 0, #extension do
              local state = extension[i] or currentState
              extension[i] = nil
              value = state.value
              if #value % SLICE_SIZE == 0 and #value >= RECORD_SIZE then
                -- unpackRecord decodes the state from value.
                timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

                -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
                if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
                state.expiresAt = math.min(state.expiresAt, expiresAt)

                -- Expired and corrupt states are dropped.
                if used > 0 and used <= MAX_USAGE and state.expiresAt > now and
                    timestamp <= maxValidTime and timestamp < expiresAt and expiresAt <= timestamp + MAX_DURATION then
                  -- matchRate identifies the state's rate by the length of its window.
                  matchesRate = expiresAt - timestamp == period
                  if matchesRate and not matchingState then matchingState = state else otherStates[#otherStates + 1] = state end

                  -- The candidate is the current state if that covers the limit's window, and
                  -- otherwise the state that expires last.
                  local coversWindow = expiresAt - timestamp >= period
                  currentState.hasUsage = currentState.hasUsage or i == 0
                  if not migrationCandidate or not isCandidateFinal and
                      state.expiresAt > migrationCandidate.expiresAt then
                    migrationCandidate = state
                    isCandidateFinal = i == 0 and coversWindow
                  end
                end
              end
            end
            local sourceState = matchingState or migrationCandidate
            used = 0
            extension.overflowExpiresAt = 0
            if sourceState then
              value = sourceState.value

              -- unpackRecord decodes the state from value.
              timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)

              -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
              if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
              if sourceState.expiresAt < expiresAt or not matchingState then extension.overflowExpiresAt = sourceState.expiresAt end
              if not matchingState then
                -- migrateState counts only the slices that are in both the old and the new window.
                cutoff = math.max(cutoff, now - (expiresAt - timestamp))
              end
            end

            -- This block scopes the locals of advanceState, which is included again below.
            do
              -- advanceState subtracts the slices that have left the window.
              local expiredCount = (extra - extra % EXPIRED_SLICE_SCALE) / EXPIRED_SLICE_SCALE
              extra = extra % EXPIRED_SLICE_SCALE
              if used > 0 and timestamp > cutoff and extra <= used then
                local valueSize = #value
                sliceOffset = FIRST_SLICE_OFFSET + expiredCount * SLICE_SIZE
                while sliceOffset < valueSize do
                  local sliceTimestamp, sliceUnits = unpackNumbers(SLICE_FORMAT, value, sliceOffset)
                  if sliceTimestamp > cutoff then break end
                  used = used - sliceUnits
                  sliceOffset = sliceOffset + SLICE_SIZE
                end
                if used < extra or sliceOffset > valueSize then used = extra end

                -- Force a full rewrite if there are too many expired slices, or if their count is corrupt.
                if sliceOffset > FIRST_SLICE_OFFSET + MAX_EXPIRED_SLICES * SLICE_SIZE or sliceOffset > valueSize + 1 then
                  storedExpiry = 0
                end
              else
                timestamp = now
                used = 0
                extra = 0
                storedExpiry = 0
                value = ''
              end
              expiresAt = timestamp + period
            end

            -- This rate may have migrated the same snapshot before, and must not count it again.
            if sourceState and not matchingState and sourceState ~= currentState and
                used == 0 then
              sourceState = nil
              used = 0

              -- advanceState subtracts the slices that have left the window.
              local expiredCount = (extra - extra % EXPIRED_SLICE_SCALE) / EXPIRED_SLICE_SCALE
              extra = extra % EXPIRED_SLICE_SCALE
              if used > 0 and timestamp > cutoff and extra <= used then
                local valueSize = #value
                sliceOffset = FIRST_SLICE_OFFSET + expiredCount * SLICE_SIZE
                while sliceOffset < valueSize do
                  local sliceTimestamp, sliceUnits = unpackNumbers(SLICE_FORMAT, value, sliceOffset)
                  if sliceTimestamp > cutoff then break end
                  used = used - sliceUnits
                  sliceOffset = sliceOffset + SLICE_SIZE
                end
                if used < extra or sliceOffset > valueSize then used = extra end

                -- Force a full rewrite if there are too many expired slices, or if their count is corrupt.
                if sliceOffset > FIRST_SLICE_OFFSET + MAX_EXPIRED_SLICES * SLICE_SIZE or sliceOffset > valueSize + 1 then
                  storedExpiry = 0
                end
              else
                timestamp = now
                used = 0
                extra = 0
                storedExpiry = 0
                value = ''
              end
              expiresAt = timestamp + period
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0

            -- Apply what other rates have charged since the snapshot was taken.
            if sourceState and sourceState.missedUnits > 0 then
              local chargedAt = sourceState.lastMissedAt
              local units = sourceState.missedUnits
              if now < chargedAt + period then
                -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
                if units > MAX_USAGE - used then units = MAX_USAGE - used end
                if units > 0 then
                  -- charge adds units to the newest slice, after starting a new slice if chargedAt requires it.
                  if used == 0 then
                    timestamp = chargedAt
                  elseif chargedAt > timestamp then
                    local sliceDuration = (period - period % SLICE_COUNT) / SLICE_COUNT
                    if chargedAt - chargedAt % sliceDuration > timestamp then
                      appendedSlices = appendedSlices .. pack(SLICE_FORMAT, timestamp, extra)
                      extra = 0
                    end
                    timestamp = chargedAt
                  end
                  expiresAt = timestamp + period
                  extra = extra + units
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
            end

            -- If there are too many snapshots, drop the snapshot that expires first.
            if #otherStates > MAX_SNAPSHOT_COUNT then
              local earliestIndex = 1
              for i = 2, #otherStates do
                if otherStates[i].expiresAt < otherStates[earliestIndex].expiresAt then earliestIndex = i end
              end
              table.remove(otherStates, earliestIndex)
            end
            for i = 1, #otherStates do extension[i] = otherStates[i] end
          end
        end
        if not extension then
          -- advanceState subtracts the slices that have left the window.
          local expiredCount = (extra - extra % EXPIRED_SLICE_SCALE) / EXPIRED_SLICE_SCALE
          extra = extra % EXPIRED_SLICE_SCALE
          if used > 0 and timestamp > cutoff and extra <= used then
            local valueSize = #value
            sliceOffset = FIRST_SLICE_OFFSET + expiredCount * SLICE_SIZE
            while sliceOffset < valueSize do
              local sliceTimestamp, sliceUnits = unpackNumbers(SLICE_FORMAT, value, sliceOffset)
              if sliceTimestamp > cutoff then break end
              used = used - sliceUnits
              sliceOffset = sliceOffset + SLICE_SIZE
            end
            if used < extra or sliceOffset > valueSize then used = extra end

            -- Force a full rewrite if there are too many expired slices, or if their count is corrupt.
            if sliceOffset > FIRST_SLICE_OFFSET + MAX_EXPIRED_SLICES * SLICE_SIZE or sliceOffset > valueSize + 1 then
              storedExpiry = 0
            end
          else
            timestamp = now
            used = 0
            extra = 0
            storedExpiry = 0
            value = ''
          end
          expiresAt = timestamp + period
        end

        -- Every adjustment has the same fields, although only buckets use all of them.
        -- luacheck: push ignore 211/receiptUsed 211/receiptExtra 211/maxUsageWithoutQueue
        local receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue =
            unpackNumbers(ADJUSTMENT_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
        -- luacheck: pop
        local units = totalCost
        if operation == OP_BLOCK then
          -- The cost of a block is its duration.
          extension = extension or { blockedUntil = 0, overflowExpiresAt = 0 }
          extension.blockedUntil = math.max(extension.blockedUntil, now + units)
        elseif operation == OP_FORCE_CHARGE or operation == OP_SET_IDEMPOTENCY_KEY then
          if operation == OP_SET_IDEMPOTENCY_KEY then isFirstDelivery = used == 0 end
          local chargedAt = receiptAt > 0 and receiptAt < now and receiptAt or now
          if now < chargedAt + period then
            -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
            if units > MAX_USAGE - used then units = MAX_USAGE - used end
            if units > 0 then
              -- charge adds units to the newest slice, after starting a new slice if chargedAt requires it.
              if used == 0 then
                timestamp = chargedAt
              elseif chargedAt > timestamp then
                local sliceDuration = (period - period % SLICE_COUNT) / SLICE_COUNT
                if chargedAt - chargedAt % sliceDuration > timestamp then
                  appendedSlices = appendedSlices .. pack(SLICE_FORMAT, timestamp, extra)
                  extra = 0
                end
                timestamp = chargedAt
              end
              expiresAt = timestamp + period
              extra = extra + units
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
        elseif used > 0 then
          -- The operation is a refund or the cancellation of a time slot.
          local usedBeforeRefund = used

          -- refund subtracts units from the slice that contains receiptAt.
          local sliceDuration = (period - period % SLICE_COUNT) / SLICE_COUNT
          local sliceStart = receiptAt - receiptAt % sliceDuration

          -- Collect all slices in value, including the newest.
          value = string.sub(value, sliceOffset) .. appendedSlices .. pack(SLICE_FORMAT, timestamp, extra)

          -- The charge is in the first slice that is not older than receiptAt, which is usually near the end.
          local offset = #value + 1
          while offset > 1 and unpackNumbers(NUMBER_FORMAT, value, offset - SLICE_SIZE) >= receiptAt do
            offset = offset - SLICE_SIZE
          end
          if offset < #value then
            local sliceTimestamp, sliceUnits = unpackNumbers(SLICE_FORMAT, value, offset)
            if sliceTimestamp < sliceStart + sliceDuration and sliceUnits >= units then
              value = string.sub(value, 1, offset - 1) ..
                  (sliceUnits > units and pack(SLICE_FORMAT, sliceTimestamp, sliceUnits - units) or '') ..
                  string.sub(value, offset + SLICE_SIZE)
              used = used - units
            end
          end

          -- Move the newest remaining slice back into the record.
          if used > 0 and value ~= '' then
            timestamp, extra = unpackNumbers(SLICE_FORMAT, value, #value - (SLICE_SIZE - 1))
            expiresAt = timestamp + period
          else
            used = 0
          end
          value = string.sub(value, 1, -SLICE_SIZE - 1)
          sliceOffset = 1
          appendedSlices = ''
          if extension then
            -- refundExtension subtracts the refunded units from each snapshot that predates the charge.
            for i = 1, #extension do
              if extension[i].savedAt <= receiptAt then
                extension[i].missedUnits = math.max(extension[i].missedUnits - (usedBeforeRefund - used), 0)
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0
          end
        end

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

        -- saveRecord writes the record as a string, or deletes the key if the record is empty.
        local extendedValue
        local newExpiry = expiresAt
        if extension then
          local head = used > 0 and pack(RECORD_FORMAT, timestamp, expiresAt, used, extra) ..
              string.sub(value, sliceOffset) .. appendedSlices or ''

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
          if encodedSnapshots ~= '' or extension.blockedUntil > 0 or extension.overflowExpiresAt > 0 then
            extendedValue = head .. pack(EXTENSION_HEADER_FORMAT, extension.blockedUntil, extension.overflowExpiresAt) ..
                encodedSnapshots .. pack(NUMBER_FORMAT, #head) .. EXTENSION_MARKER
          end
          storedExpiry = 0
        end
        if extendedValue then
          call('SET', key, extendedValue, 'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
        elseif used > 0 then
          if isMultiKey or expiresAt - now < SECOND then
            newExpiry = expiresAt - expiresAt % SECOND + SECOND
            expiresAt = expiresAt + ROUNDED_EXPIRY_FLAG
          end
          if newExpiry == storedExpiry then
            -- overwriteRecord updates the record and its count of expired slices, and appends new slices.
            call('SETRANGE', key, '0', pack(RECORD_FORMAT, timestamp, expiresAt, used,
                extra + (sliceOffset - FIRST_SLICE_OFFSET) / SLICE_SIZE * EXPIRED_SLICE_SCALE))
            if appendedSlices ~= '' then call('APPEND', key, appendedSlices) end
          else
            call('SET', key, pack(RECORD_FORMAT, timestamp, expiresAt, used, extra) ..
                string.sub(value, sliceOffset) .. appendedSlices,
                'PX', format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
          end
        elseif keyExists then
          call('UNLINK', key)
        end
      until true
    end
  elseif algorithm == 5 then
    -- processGroup processes each key of a group. The repeat block runs once, so that
    -- break continues with the next key.
    for keyIndex = firstKeyIndex, lastKeyIndex do
      repeat
        local key = keys[keyIndex]
        local timestamp, expiresAt, used, extra = 0, 0, 0, 0
        local storedExpiry = 0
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

        -- applyAdjustment applies one adjustment of totalCost units to the key. storedExpiry
        -- stays 0, so saving the record always sets the TTL.
        reply[keyIndex + keyIndex] = 0
        reply[keyIndex + keyIndex + 1] = 0
        isKeyAdjusted[key] = true
        if operation == OP_RESET then
          call('UNLINK', key)
          break
        elseif operation == OP_FORCE_CHARGE and not isFirstDelivery then
          isFirstDelivery = true
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_DECLINED, 0)
          break
        end

        -- openRecord decodes value into the state, and brings the state forward to now.
        local keyExists = value

        -- declareLocals declares the log of one key.
        local log = { key = key, newestMember = value, newestAt = 0, total = 0, staleUntil = 0, scannedCount = 0 }
        local cutoff = now - period
        if value then
          local matchesRate = false
          if #value == RECORD_SIZE then
            -- unpackRecord decodes the newest member. A member does not hold the usage, so until
            -- advanceState runs, used only indicates whether there is any.
            local _
            timestamp, expiresAt, _, extra = unpackNumbers(RECORD_FORMAT, value)
            used = extra

            -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
            if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
            if expiresAt <= now then
              matchesRate = true
              used = 0
            elseif timestamp <= maxValidTime and used <= MAX_USAGE then
              -- matchRate identifies the state's rate by the length of its window.
              matchesRate = expiresAt - timestamp == period
            end
          end
          if not matchesRate then
            -- openExtendedRecord resumes the state that was stored under the limit's rate. If
            -- there is no such state, it migrates another. All other states become snapshots.
            storedExpiry = 0

            -- decodeExtension decodes the extension at the end of value, if there is one, and
            -- drops an expired block and expired snapshots.
            extension = { blockedUntil = 0, overflowExpiresAt = 0 }
            if #value % NUMBER_SIZE == 1 and #value >= MIN_EXTENSION_SIZE and string.byte(value, -1) == EXTENSION_MARKER_BYTE then
              -- The trailer is the size of the head, and the marker.
              local trailerOffset = #value - NUMBER_SIZE
              local offset = unpackNumbers(NUMBER_FORMAT, value, trailerOffset) + 1
              if offset + EXTENSION_HEADER_SIZE <= trailerOffset then
                local storedValue = value
                value = string.sub(storedValue, 1, offset - 1) -- Only the head remains in value.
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

            -- loadCurrentState decodes the extension's head, and reads the newest log member, which
            -- precedes the extension's member.
            if extension.storedValue then
              if #value == LOG_HEAD_SIZE then log.staleUntil, log.sumAfter, log.sum = unpackNumbers(LOG_HEAD_FORMAT, value) end
              value = readMember(log, -2)
              log.newestMember = value
            end
            if value then log.newestAt, log.total = decodeMember(log, value) end
            if log.isCorrupt then value = nil end
            local currentState = {
              value = value or '',
              expiresAt = extension.overflowExpiresAt > 0 and extension.overflowExpiresAt or maxValidTime + MAX_DURATION,
              savedAt = now,
              missedUnits = 0,
              lastMissedAt = 0,
            }
            local otherStates = {}
            local matchingState, migrationCandidate
            local isCandidateFinal = false

            -- Index 0 stands for the current state.
            for i = 0, #extension do
              local state = extension[i] or currentState
              extension[i] = nil
              value = state.value
              if #value % SLICE_SIZE == 0 and #value >= RECORD_SIZE then
                -- unpackRecord decodes the newest member. A member does not hold the usage, so until
                -- advanceState runs, used only indicates whether there is any.
                local _
                timestamp, expiresAt, _, extra = unpackNumbers(RECORD_FORMAT, value)
                used = extra

                -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
                if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
                state.expiresAt = math.min(state.expiresAt, expiresAt)

                -- Expired and corrupt states are dropped.
                if used > 0 and used <= MAX_USAGE and state.expiresAt > now and
                    timestamp <= maxValidTime and timestamp < expiresAt and expiresAt <= timestamp + MAX_DURATION then
                  -- matchRate identifies the state's rate by the length of its window.
                  matchesRate = expiresAt - timestamp == period
                  if matchesRate and not matchingState then matchingState = state else otherStates[#otherStates + 1] = state end

                  -- The candidate is the current state if that covers the limit's window, and
                  -- otherwise the state that expires last.
                  local coversWindow = expiresAt - timestamp >= period
                  currentState.hasUsage = currentState.hasUsage or i == 0
                  if not migrationCandidate or not isCandidateFinal and
                      state.expiresAt > migrationCandidate.expiresAt then
                    migrationCandidate = state
                    isCandidateFinal = i == 0 and coversWindow
                  end
                end
              end
            end
            local sourceState = matchingState or migrationCandidate

            -- saveSnapshot encodes the log as its newest member, followed by the timestamp and
            -- units of each entry. If sourceState is a snapshot, its entries replace the members.
            if otherStates[1] == currentState then
              timestamp, expiresAt = unpackNumbers(RECORD_FORMAT, currentState.value)

              -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
              if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
              local window = expiresAt - timestamp
              local encodedEntries = ''
              local time = now - window
              if call('ZCOUNT', key, formatLowerBound(time), maxScore) <= MAX_EXACT_SNAPSHOT_ENTRIES then
                for _, member in ipairs(call('ZRANGEBYSCORE', key, formatLowerBound(time), maxScore)) do
                  local memberAt, _, memberUnits = decodeMember(log, member)
                  encodedEntries = encodedEntries .. pack(SLICE_FORMAT, memberAt, memberUnits)
                end
              else
                -- A long log is reduced to one entry per slice, at the slice's last microsecond.
                local sliceDuration = (window - window % SLICE_COUNT) / SLICE_COUNT
                local remainingUnits = countUnitsAfter(log, time)
                while remainingUnits > 0 and not log.isCorrupt do
                  time = math.min(time + 1 - (time + 1) % sliceDuration + sliceDuration - 1, timestamp)
                  local laterUnits = countUnitsAfter(log, time)
                  if laterUnits < remainingUnits then
                    encodedEntries = encodedEntries .. pack(SLICE_FORMAT, time, remainingUnits - laterUnits)
                  end
                  remainingUnits = laterUnits
                end
              end
              currentState.value = currentState.value .. encodedEntries
            end
            if sourceState ~= currentState then
              log.purgeUntil = maxValidTime
              log.staleUntil = 0
              log.snapshotEntries = {}
              for offset = FIRST_SLICE_OFFSET, sourceState and #sourceState.value or 0, NUMBER_SIZE do
                log.snapshotEntries[#log.snapshotEntries + 1] = unpackNumbers(NUMBER_FORMAT, sourceState.value, offset)
              end
            end
            used = 0
            extension.overflowExpiresAt = 0
            if sourceState then
              value = sourceState.value

              -- unpackRecord decodes the newest member. A member does not hold the usage, so until
              -- advanceState runs, used only indicates whether there is any.
              local _
              timestamp, expiresAt, _, extra = unpackNumbers(RECORD_FORMAT, value)
              used = extra

              -- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
              if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
              if sourceState.expiresAt < expiresAt or not matchingState then extension.overflowExpiresAt = sourceState.expiresAt end
              if not matchingState then
                -- migrateState counts only the members that are in both the old and the new window.
                if expiresAt - timestamp < period then
                  cutoff = now - (expiresAt - timestamp)
                  log.purgeUntil = log.purgeUntil or cutoff
                end
              end
            end

            -- This block scopes the locals of advanceState, which is included again below.
            do
              -- advanceState counts the units in the window. A corrupt log counts as empty.
              if keyExists and not extension then log.newestAt, log.total = decodeMember(log, log.newestMember) end
              if log.snapshotEntries then
                while log.snapshotEntries[1] and log.snapshotEntries[1] <= cutoff do
                  table.remove(log.snapshotEntries, 1)
                  table.remove(log.snapshotEntries, 1)
                end
              end
              if used > 0 then used = countUnitsAfter(log, cutoff) end
              log.usedAtOpen = used
              if log.isCorrupt or used > MAX_USAGE or used < 0 or used > 0 and timestamp <= cutoff then
                log.isCorrupt = true
                log.snapshotEntries = nil
                used = 0
              end
              if used == 0 then
                -- Any members after cutoff belong to a shorter window, which has ended.
                if log.newestAt > cutoff then log.purgeUntil = maxValidTime end
                timestamp = now
                extra = 0
                storedExpiry = 0
                log.staleUntil = 0
              end
              expiresAt = timestamp + period
            end

            -- This rate may have migrated the same snapshot before, and must not count it again.
            if sourceState and not matchingState and sourceState ~= currentState and
                used == 0 then
              sourceState = nil
              used = 0

              -- advanceState counts the units in the window. A corrupt log counts as empty.
              if keyExists and not extension then log.newestAt, log.total = decodeMember(log, log.newestMember) end
              if log.snapshotEntries then
                while log.snapshotEntries[1] and log.snapshotEntries[1] <= cutoff do
                  table.remove(log.snapshotEntries, 1)
                  table.remove(log.snapshotEntries, 1)
                end
              end
              if used > 0 then used = countUnitsAfter(log, cutoff) end
              log.usedAtOpen = used
              if log.isCorrupt or used > MAX_USAGE or used < 0 or used > 0 and timestamp <= cutoff then
                log.isCorrupt = true
                log.snapshotEntries = nil
                used = 0
              end
              if used == 0 then
                -- Any members after cutoff belong to a shorter window, which has ended.
                if log.newestAt > cutoff then log.purgeUntil = maxValidTime end
                timestamp = now
                extra = 0
                storedExpiry = 0
                log.staleUntil = 0
              end
              expiresAt = timestamp + period
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0

            -- Apply what other rates have charged since the snapshot was taken.
            if sourceState and sourceState.missedUnits > 0 then
              local chargedAt = sourceState.lastMissedAt
              local units = sourceState.missedUnits
              if now < chargedAt + period then
                -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
                if units > MAX_USAGE - used then units = MAX_USAGE - used end
                if units > 0 then
                  -- charge adds units to the newest member, or starts a newer member. saveRecord writes it.
                  if used == 0 or chargedAt > timestamp then
                    timestamp = chargedAt
                    extra = 0
                    if log.snapshotEntries then
                      table.insert(log.snapshotEntries, timestamp)
                      table.insert(log.snapshotEntries, 0)
                    end
                  end
                  expiresAt = timestamp + period
                  extra = extra + units
                  used = used + units
                  if log.snapshotEntries then
                    log.snapshotEntries[#log.snapshotEntries] = extra
                  else
                    log.total = (log.total + units) % TOTAL_MODULUS
                  end
                  if extension then
                    -- chargeExtension adds units to the missed units of each snapshot.
                    for i = 1, #extension do
                      extension[i].missedUnits = math.min(extension[i].missedUnits + units, MAX_USAGE)
                      extension[i].lastMissedAt = math.max(extension[i].lastMissedAt, chargedAt)
                    end
                  end
                end
              end
            end

            -- If there are too many snapshots, drop the snapshot that expires first.
            if #otherStates > MAX_SNAPSHOT_COUNT then
              local earliestIndex = 1
              for i = 2, #otherStates do
                if otherStates[i].expiresAt < otherStates[earliestIndex].expiresAt then earliestIndex = i end
              end
              table.remove(otherStates, earliestIndex)
            end
            for i = 1, #otherStates do extension[i] = otherStates[i] end
          end
        end
        if not extension then
          -- advanceState counts the units in the window. A corrupt log counts as empty.
          if keyExists and not extension then log.newestAt, log.total = decodeMember(log, log.newestMember) end
          if log.snapshotEntries then
            while log.snapshotEntries[1] and log.snapshotEntries[1] <= cutoff do
              table.remove(log.snapshotEntries, 1)
              table.remove(log.snapshotEntries, 1)
            end
          end
          if used > 0 then used = countUnitsAfter(log, cutoff) end
          log.usedAtOpen = used
          if log.isCorrupt or used > MAX_USAGE or used < 0 or used > 0 and timestamp <= cutoff then
            log.isCorrupt = true
            log.snapshotEntries = nil
            used = 0
          end
          if used == 0 then
            -- Any members after cutoff belong to a shorter window, which has ended.
            if log.newestAt > cutoff then log.purgeUntil = maxValidTime end
            timestamp = now
            extra = 0
            storedExpiry = 0
            log.staleUntil = 0
          end
          expiresAt = timestamp + period
        end

        -- Every adjustment has the same fields, although only buckets use all of them.
        -- luacheck: push ignore 211/receiptUsed 211/receiptExtra 211/maxUsageWithoutQueue
        local receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue =
            unpackNumbers(ADJUSTMENT_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
        -- luacheck: pop
        local units = totalCost
        if operation == OP_BLOCK then
          -- The cost of a block is its duration.
          extension = extension or { blockedUntil = 0, overflowExpiresAt = 0 }
          extension.blockedUntil = math.max(extension.blockedUntil, now + units)
        elseif operation == OP_FORCE_CHARGE or operation == OP_SET_IDEMPOTENCY_KEY then
          if operation == OP_SET_IDEMPOTENCY_KEY then isFirstDelivery = used == 0 end
          local chargedAt = receiptAt > 0 and receiptAt < now and receiptAt or now
          if now < chargedAt + period then
            -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
            if units > MAX_USAGE - used then units = MAX_USAGE - used end
            if units > 0 then
              -- charge adds units to the newest member, or starts a newer member. saveRecord writes it.
              if used == 0 or chargedAt > timestamp then
                timestamp = chargedAt
                extra = 0
                if log.snapshotEntries then
                  table.insert(log.snapshotEntries, timestamp)
                  table.insert(log.snapshotEntries, 0)
                end
              end
              expiresAt = timestamp + period
              extra = extra + units
              used = used + units
              if log.snapshotEntries then
                log.snapshotEntries[#log.snapshotEntries] = extra
              else
                log.total = (log.total + units) % TOTAL_MODULUS
              end
              if extension then
                -- chargeExtension adds units to the missed units of each snapshot.
                for i = 1, #extension do
                  extension[i].missedUnits = math.min(extension[i].missedUnits + units, MAX_USAGE)
                  extension[i].lastMissedAt = math.max(extension[i].lastMissedAt, chargedAt)
                end
              end
            end
          end
        elseif used > 0 then
          -- The operation is a refund or the cancellation of a time slot.
          local usedBeforeRefund = used

          -- refund subtracts units from the member at receiptAt. It lowers the running totals of
          -- the later members if they are few, and otherwise marks those totals as stale.
          if receiptAt > cutoff then
            applyPendingChanges(log, period)

            -- If the totals are already stale, it is enough to know whether a later member exists.
            local readLimit = log.staleUntil > cutoff and 2 or REFUND_READ_LIMIT
            local members = call('ZRANGEBYSCORE', key, format('%d', receiptAt), maxScore, 'LIMIT', '0', format('%d', readLimit))
            local firstAt = 0
            local firstUnits = 0
            local _
            if members[1] then firstAt, _, firstUnits = decodeMember(log, members[1]) end
            if firstAt == receiptAt and firstUnits >= units and used > units then
              local leavesStaleTotals = #members == readLimit
              local scoresAndMembers = {}
              if leavesStaleTotals then
                members = { members[1] }
                if log.staleUntil <= cutoff then
                  log.sumAfter = cutoff
                  log.sum = used
                  log.usedAtOpen = used
                end
                log.staleUntil = timestamp
                extension = extension or { blockedUntil = 0, overflowExpiresAt = 0 }
              end
              for i = 1, #members do
                local memberAt, total, memberUnits, memberExpiresAt = decodeMember(log, members[i])
                if i == 1 then memberUnits = memberUnits - units end
                if memberUnits > 0 then
                  scoresAndMembers[#scoresAndMembers + 1] = format('%d', memberAt)
                  scoresAndMembers[#scoresAndMembers + 1] =
                      pack(RECORD_FORMAT, memberAt, memberExpiresAt, (total - units) % TOTAL_MODULUS, memberUnits)
                end
              end
              if scoresAndMembers[1] then call('ZADD', key, unpack(scoresAndMembers)) end
              call('ZREM', key, unpack(members))
              if not leavesStaleTotals then
                log.newestMember = scoresAndMembers[#scoresAndMembers] or
                    readMember(log, call('ZCOUNT', key, '-inf', maxScore) - 1)
                timestamp, log.total, extra = decodeMember(log, log.newestMember)
                log.newestAt = timestamp
                expiresAt = timestamp + period
              end
              used = used - units
            elseif firstAt == receiptAt and firstUnits >= units then
              used = 0
            end
          end
          if extension then
            -- refundExtension subtracts the refunded units from each snapshot that predates the charge.
            for i = 1, #extension do
              if extension[i].savedAt <= receiptAt then
                extension[i].missedUnits = math.max(extension[i].missedUnits - (usedBeforeRefund - used), 0)
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0
          end
        end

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

        -- saveRecord writes the newest member and the extension, sets the TTL and removes
        -- expired members. It deletes the key if the record is empty.
        local extendedValue
        local newExpiry = expiresAt
        local encodedExpiresAt = expiresAt
        if extension then
          local head = ''
          if used > 0 and log.staleUntil > cutoff then
            cutoff = log.sumAfter -- Members that are still in the sum must not be trimmed.
            head = pack(LOG_HEAD_FORMAT, log.staleUntil, log.sumAfter, log.sum + used - log.usedAtOpen)
          end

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
        elseif isMultiKey then
          newExpiry = expiresAt - expiresAt % SECOND + SECOND
          encodedExpiresAt = expiresAt + ROUNDED_EXPIRY_FLAG
        end
        if used > 0 or extendedValue then
          if used == 0 then
            log.purgeUntil = maxValidTime
            log.snapshotEntries = nil
          end
          if log.isCorrupt or log.purgeUntil then applyPendingChanges(log, period) end
          if log.isDeleted and extension then extension.storedValue = nil end
          if used > 0 then
            local member = pack(RECORD_FORMAT, timestamp, encodedExpiresAt, log.total, extra)
            if member ~= log.newestMember then
              call('ZADD', key, format('%d', timestamp), member)
              if log.newestMember and timestamp == log.newestAt then call('ZREM', key, log.newestMember) end
            end
          end

          -- saveExtensionMember replaces the member that holds the extension, if it has changed.
          local storedMember = extension and extension.storedValue
          if extendedValue ~= storedMember then
            if extendedValue then call('ZADD', key, EXTENSION_SCORE, extendedValue) end
            if storedMember then call('ZREM', key, storedMember) end
          end
          if log.hasPlaceholder then call('ZREM', key, '') end
          if not isMultiKey or newExpiry ~= storedExpiry then
            call('PEXPIRE', key, format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin))
          end

          -- Each member has at least one unit, so the total crosses a multiple of the interval often enough.
          if keyExists and (not isMultiKey or newExpiry ~= storedExpiry or log.total % LOG_TRIM_INTERVAL < extra) then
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
      until true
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

        -- applyAdjustment applies one adjustment of totalCost units to the key. storedExpiry
        -- stays 0, so saving the record always sets the TTL.
        reply[keyIndex + keyIndex] = 0
        reply[keyIndex + keyIndex + 1] = 0
        isKeyAdjusted[key] = true
        if operation == OP_RESET then
          call('UNLINK', key)
          break
        elseif operation == OP_FORCE_CHARGE and not isFirstDelivery then
          isFirstDelivery = true
          annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_DECLINED, 0)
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
          used = 1
        end

        -- Every adjustment has the same fields, although only buckets use all of them.
        -- luacheck: push ignore 211/receiptUsed 211/receiptExtra 211/maxUsageWithoutQueue
        local receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue =
            unpackNumbers(ADJUSTMENT_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
        -- luacheck: pop
        local units = totalCost
        if operation == OP_BLOCK then
          -- The cost of a block is its duration.
          extension = extension or { blockedUntil = 0, overflowExpiresAt = 0 }
          extension.blockedUntil = math.max(extension.blockedUntil, now + units)
        elseif operation == OP_FORCE_CHARGE or operation == OP_SET_IDEMPOTENCY_KEY then
          if operation == OP_SET_IDEMPOTENCY_KEY then isFirstDelivery = used == 0 end
          local chargedAt = receiptAt > 0 and receiptAt < now and receiptAt or now
          if true then
            -- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
            if units > MAX_USAGE - used then units = MAX_USAGE - used end
            if units > 0 then
              -- charge adds one lease per unit. As an adjustment, it renews the lease receiptExtra.
              local score = format('%d', expiresAt)
              call('ZADD', key, score, format('%d', receiptExtra))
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
        elseif used > 0 then
          -- The operation is a refund or the cancellation of a time slot.
          local usedBeforeRefund = used

          -- refund releases the lease receiptExtra.
          call('ZREM', key, format('%d', receiptExtra))
          isLeaseReleased = true
          if extension then
            -- refundExtension subtracts the refunded units from each snapshot that predates the charge.
            for i = 1, #extension do
              if extension[i].savedAt <= receiptAt then
                extension[i].missedUnits = math.max(extension[i].missedUnits - (usedBeforeRefund - used), 0)
              end
            end

            -- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
            extension.overflowExpiresAt = 0
          end
        end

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
