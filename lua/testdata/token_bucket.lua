-- Code generated from the templates of package lua. DO NOT EDIT.
local OP_CONSUME = 0 -- Charge the cost if the request is allowed.
local ANNOTATION_BLOCKED_UNTIL = -2 -- The value is the end of the key's block.
local ANNOTATION_OVERFLOW_EXPIRES_AT = -3 -- The value is when a bucket's overflow expires.
local ANNOTATION_FUTURE_TIMESTAMP = -4 -- The value is a bucket's timestamp, which is after now.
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
local FRACTION_SCALE = 4503599627370496 -- The denominator of a stored fraction of a token.
local CREDIT_ROUNDING_MARGIN = 0.03125 -- Absorbs the rounding error of a stored fraction.
local MIGRATION_ROUNDING_FACTOR = 0.9999999999999964 -- Keeps a rounding error from adding a token.
local MAX_EXACT_PRODUCT = 4503599627370496 -- Below this, a product plus an addend is exact.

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

        -- openRecord decodes value into the state, and brings the state forward to now.
        local keyExists = value

        -- declareLocals declares the credit of one key.
        local credit = 0
        if value then
          local matchesRate = false
          if #value == RECORD_SIZE then
            -- unpackRecord decodes the state from value.
            timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)
            storedExpiry = expiresAt
            if expiresAt >= ROUNDED_EXPIRY_FLAG then
              expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG
              storedExpiry = expiresAt - expiresAt % SECOND + SECOND
            end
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

        -- evaluateRequests charges the total cost of the allowed requests. It continues with
        -- the next key, without saving, if the key is blocked or is only being read.
        local units = totalCost
        local excesses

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
        if used > maxUsageForAll or extension then
          if extension and extension.blockedUntil > 0 then break end

          -- All requests for the key have the same cost and thresholds.
          local cost, requestCount, maxUsageToAdmit, maxUsage, fractionThreshold =
              unpackNumbers(REQUEST_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
          if extension and extension.overflowExpiresAt > 0 then
            maxUsage = maxUsageToAdmit
          elseif extra >= fractionThreshold then
            maxUsage = maxUsage + 1
          end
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
  end
  firstKeyIndex = lastKeyIndex + 1
end
if not isMultiKey then return pack(SINGLE_KEY_REPLY_FORMAT, now, reply[2], reply[3]) .. annotations end
return pack('>' .. string.rep(SIGNED_FIELD, #reply), unpack(reply)) .. annotations
