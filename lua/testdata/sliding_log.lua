-- Code generated from the templates of package lua. DO NOT EDIT.
local OP_CONSUME = 0 -- Charge the cost if the request is allowed.
local ANNOTATION_WRONG_NODE = -1 -- The key is on another cluster node.
local ANNOTATION_BLOCKED_UNTIL = -2 -- The value is the end of the key's block.
local ANNOTATION_OVERFLOW_EXPIRES_AT = -3 -- The value is when a bucket's overflow expires.
local MILLISECOND = 1000 -- In microseconds.
local SECOND = 1000000 -- In microseconds.
local MAX_USAGE = 1000000000000000 -- The highest usage of a key, in units.
local MAX_DURATION = 1577880000000000 -- 50 years, the longest computed duration.
local MAX_CLOCK_STEP = 63115200000000 -- 2 years. A timestamp further ahead is corrupt.
local NUMBER_SIZE = 7 -- The size of an encoded number, in bytes.
local NUMBER_FORMAT = '>I7' -- One unsigned number.
local GROUP_SIZE = 101 -- The size of a group, in bytes.
local GROUP_FORMAT = '>BBBI7i7I7I7I7I7' -- The fields of a group that every call decodes.
local OPERANDS_OFFSET = 59 -- The offset of the request or adjustment fields in a group.
local REQUEST_FORMAT = '>I7I7I7I7I7' -- cost, requestCount, maxUsageToAdmit, maxUsage, fractionThreshold.
local SIGNED_FIELD = 'i7' -- One signed number within a format.
local SINGLE_KEY_REPLY_FORMAT = '>i7i7i7' -- now, usage, state value.
local ANNOTATION_FORMAT = '>i7i7i7' -- Key index, kind, value.
local RECORD_SIZE = 28 -- The size of a record, in bytes.
local RECORD_FORMAT = '>I7I7I7I7' -- timestamp, expiresAt, used, extra.
local ROUNDED_EXPIRY_FLAG = 4503599627370496 -- Added to expiresAt if the key expires at the next second.
local EXTENSION_MARKER = '+' -- The last character of a value with an extension.
local EXTENSION_MARKER_BYTE = 43 -- The code of that character.
local EXTENSION_HEADER_SIZE = 14 -- The size of an extension's header, in bytes.
local EXTENSION_HEADER_FORMAT = '>I7I7' -- blockedUntil, overflowExpiresAt.
local MIN_EXTENSION_SIZE = 22 -- The size of the header, the head's size and the marker.
local SNAPSHOT_HEADER_SIZE = 35 -- The size of a snapshot's header, in bytes.
local SNAPSHOT_HEADER_FORMAT = '>I7I7I7I7I7' -- expiresAt, savedAt, missedUnits, lastMissedAt, value size.
local MAX_SNAPSHOT_COUNT = 8 -- The maximum number of snapshots in an extension.
local SLICE_COUNT = 60 -- The number of slices per period.
local SLICE_SIZE = 14 -- The size of a slice or a snapshot entry, in bytes.
local SLICE_FORMAT = '>I7I7' -- Timestamp, units.
local FIRST_SLICE_OFFSET = 29 -- The position in a value of the first byte after the record.
local MAX_EXACT_SNAPSHOT_ENTRIES = 128 -- The snapshot of a longer log has one entry per slice.
local EXTENSION_SCORE = '9007199254740991' -- The score of the extension's member.
local PLACEHOLDER_SCORE = '9007199254740990' -- The score of a log's placeholder member.
local MAX_TRIM_COUNT = 512 -- The maximum number of expired members that a call removes.
local MAX_MULTI_KEY_TRIM_COUNT = 64 -- That maximum for each key of a multi-key call.
local LOG_TRIM_INTERVAL = 16 -- Multi-key calls trim a log at least once per this many units.
local LOG_HEAD_SIZE = 21 -- The size of the head of a log's extension, in bytes.
local LOG_HEAD_FORMAT = '>I7I7I7' -- staleUntil, sumAfter, sum.
local TOTAL_MODULUS = 4503599627370496 -- Running totals wrap around here, so they stay exact.
local MIN_SCAN_PAGE_SIZE = 4 -- The number of members that a scan reads first.
local SCAN_PAGE_GROWTH = 4 -- The factor by which each further page is larger.
local MAX_SCAN_PAGE_SIZE = 512 -- The maximum number of members per page.
local MAX_SCAN_COUNT = 2000 -- Scans stop after this many members per key, to bound the server's time.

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
            storedExpiry = expiresAt
            if expiresAt >= ROUNDED_EXPIRY_FLAG then
              expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG
              storedExpiry = expiresAt - expiresAt % SECOND + SECOND
            end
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

          -- A request with an excess of n must wait until the nth oldest unit leaves the window.
          for excessIndex = 1, #excesses do
            local unitRank = excesses[excessIndex]
            if unitRank <= used then
              -- findUnitTimestamp finds the member that contains the unit with the rank unitRank.
              local unitTimestamp
              if log.snapshotEntries then
                local remainingUnits = unitRank
                local i = -1
                while remainingUnits > 0 do
                  i = i + 2
                  remainingUnits = remainingUnits - log.snapshotEntries[i + 1]
                end
                unitTimestamp = log.snapshotEntries[i]
              elseif unitRank <= MIN_SCAN_PAGE_SIZE or log.staleUntil > cutoff then
                local sum, scannedUntil = scanUnits(log, cutoff, timestamp, unitRank)
                unitTimestamp = sum >= unitRank and scannedUntil or timestamp
              else
                -- Binary search on the running totals. Each member has at least one unit, which bounds highRank.
                local lowRank = call('ZCOUNT', key, '-inf', format('%d', cutoff))
                local highRank = math.min(lowRank + unitRank, call('ZCOUNT', key, '-inf', maxScore)) - 1

                -- If every request costs 1, the result is highRank, and this first probe confirms it.
                local rank = highRank - 1
                while lowRank < highRank do
                  local _, total = decodeMember(log, readMember(log, rank))
                  if (total - log.total + used) % TOTAL_MODULUS >= unitRank then highRank = rank else lowRank = rank + 1 end
                  rank = math.floor((lowRank + highRank) / 2)
                end
                unitTimestamp = decodeMember(log, readMember(log, lowRank))
              end
              annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, unitRank, unitTimestamp)
            end
          end
        end
        if operation ~= OP_CONSUME then break end
        if units > 0 then
          local chargedAt = now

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
  end
  firstKeyIndex = lastKeyIndex + 1
end
if not isMultiKey then return pack(SINGLE_KEY_REPLY_FORMAT, now, reply[2], reply[3]) .. annotations end
return pack('>' .. string.rep(SIGNED_FIELD, #reply), unpack(reply)) .. annotations
