-- A record extension holds what a record needs beyond one state: a block, and
-- snapshots of the usage under other rates at which the key has been evaluated.
-- Package algorithm implements the same logic for the memory store, and the manual
-- describes the stored format.
--
-- The table extension is a list of snapshots, with these additional fields:
-- - blockedUntil is when the key's block ends, or 0.
-- - overflowExpiresAt is when a bucket's usage expires if other limits filled the
--   bucket beyond its capacity, or 0.
-- - storedValue is the value from which the extension was decoded, if any.
--
-- A snapshot is a table with these fields:
-- - value is the encoded state.
-- - expiresAt is when the state's usage has expired.
-- - savedAt is when the snapshot was taken.
-- - missedUnits is what other rates have charged since savedAt.
-- - lastMissedAt is when they last charged.

-- decodeExtension decodes the extension at the end of value, if there is one, and
-- drops an expired block and expired snapshots.
-- Reads:  extension, maxValidTime, now, value
-- Writes: extension, value
--{define "decodeExtension"}
extension = { blockedUntil = 0, overflowExpiresAt = 0 }
if #value % NUMBER_SIZE == 1 and #value >= MIN_EXTENSION_SIZE and string.byte(value, -1) == EXTENSION_MARKER_BYTE then
  -- The trailer is the size of the head, and the marker.
  local trailerOffset = #value - NUMBER_SIZE
  local offset = unpackNumbers(NUMBER_FORMAT, value, trailerOffset) + 1
  if offset + EXTENSION_HEADER_SIZE <= trailerOffset then
    local storedValue = value
    --{if not .UsesLeases}
    value = string.sub(storedValue, 1, offset - 1) -- Only the head remains in value.
    --{end}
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
--{end}

-- encodeExtension sets extendedValue unless the extension is empty. It sets newExpiry
-- to when the usage, the block and all snapshots have expired.
-- Reads:  extension, head, newExpiry, used
-- Writes: extendedValue, newExpiry
--{define "encodeExtension"}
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
if encodedSnapshots ~= '' or extension.blockedUntil > 0 or extension.overflowExpiresAt > 0--{if .UsesSortedSet} or head ~= ''--{end} then
  extendedValue = head .. pack(EXTENSION_HEADER_FORMAT, extension.blockedUntil, extension.overflowExpiresAt) ..
    encodedSnapshots .. pack(NUMBER_FORMAT, #head) .. EXTENSION_MARKER
end
--{end}

-- openExtendedRecord resumes the state that was stored under the limit's rate. If
-- there is no such state, it migrates another. All other states become snapshots.
-- Reads:  count, encodedGroups, expiresAt, extension, groupOffset, matchesRate, maxValidTime, now,
--         period, timestamp, used, value
-- Writes: activeSince, chargedAt, currentState, extension, otherStates, sourceState, storedExpiry,
--         units, used, value
--{define "openExtendedRecord"}
storedExpiry = 0
--{template "decodeExtension" .}
--{template "loadCurrentState" .}
--{if .IsBucket}
local capacity, activeSince = unpackNumbers(CAPACITY_AND_SINCE_FORMAT, encodedGroups, groupOffset + CAPACITY_OFFSET)
--{else if .IsCalendar}
local activeSince = unpackNumbers(NUMBER_FORMAT, encodedGroups, groupOffset + ACTIVE_SINCE_OFFSET)
--{end}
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
  if --{template "isValidRecord" .} then
    --{template "unpackRecord" .}
    --{template "clearRoundedExpiryFlag"}
    state.expiresAt = math.min(state.expiresAt, expiresAt)
    -- Expired and corrupt states are dropped.
    if used > 0 and used <= MAX_USAGE and state.expiresAt > now and
      timestamp <= maxValidTime and timestamp < expiresAt and expiresAt <= timestamp + MAX_DURATION then
      --{template "matchRate" .}
      if matchesRate and not matchingState then matchingState = state else otherStates[#otherStates + 1] = state end
      -- The candidate is the current state if that covers the limit's window, and
      -- otherwise the state that expires last.
      --{if .IsBucket}
      -- A slower bucket's snapshot does not replace a current state that has usage,
      -- because the key would then be rejected for too long.
      --{end}
      local coversWindow = --{template "coversWindow" .}
      currentState.hasUsage = currentState.hasUsage or i == 0
      if not migrationCandidate or not isCandidateFinal and
        state.expiresAt > migrationCandidate.expiresAt--{if .IsBucket} and not (coversWindow and currentState.hasUsage)--{end} then
        migrationCandidate = state
        isCandidateFinal = i == 0 and coversWindow
      end
    end
  end
end

local sourceState = matchingState or migrationCandidate
--{template "saveSnapshot" .}
used = 0
extension.overflowExpiresAt = 0
if sourceState then
  value = sourceState.value
  --{template "unpackRecord" .}
  --{template "clearRoundedExpiryFlag"}
  if sourceState.expiresAt < expiresAt or not matchingState then extension.overflowExpiresAt = sourceState.expiresAt end
  if not matchingState then
    --{template "migrateState" .}
  end
end
-- This block scopes the locals of advanceState, which is included again below.
do
  --{template "advanceState" .}
end
-- This rate may have migrated the same snapshot before, and must not count it again.
if sourceState and not matchingState and sourceState ~= currentState and
  --{template "isSnapshotExpired" .} then
  sourceState = nil
  used = 0
  --{template "advanceState" .}
end
--{template "clearOverflowExpiry" .}
-- Apply what other rates have charged since the snapshot was taken.
if sourceState and sourceState.missedUnits > 0 then
  local chargedAt = sourceState.lastMissedAt
  local units = sourceState.missedUnits
  if --{template "isChargeInWindow" .} then
    --{template "chargeRecord" .}
  end
  --{if .IsBucket}
  -- Charges under other limits must not keep the usage above the capacity indefinitely,
  -- so an overflow expires.
  extension.overflowExpiresAt = used > capacity and
    math.max(sourceState.expiresAt, chargedAt + computeDrainTime(capacity, 0, count, period)) or 0
  --{end}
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
--{template "markMigrated"}
--{end}

-- clearOverflowExpiry keeps overflowExpiresAt only for a bucket that exceeds its capacity.
-- Reads:  encodedGroups, groupOffset, used
-- Writes: extension
--{define "clearOverflowExpiry"}
--{if .IsBucket}
if used <= unpackNumbers(NUMBER_FORMAT, encodedGroups, groupOffset + CAPACITY_OFFSET) then
  extension.overflowExpiresAt = 0
end
--{else}
extension.overflowExpiresAt = 0
--{end}
--{end}

-- chargeExtension adds units to the missed units of each snapshot.
-- Reads:  chargedAt, count, extension, period, units
-- Writes: extension
--{define "chargeExtension"}
for i = 1, #extension do
  extension[i].missedUnits = math.min(extension[i].missedUnits + units, MAX_USAGE)
  extension[i].lastMissedAt = math.max(extension[i].lastMissedAt, chargedAt)
end
--{if .IsBucket}
-- The new units postpone the expiry of an overflow by the time that they take to drain.
if extension.overflowExpiresAt > 0 then
  extension.overflowExpiresAt = extension.overflowExpiresAt + computeDrainTime(units, 0, count, period)
end
--{end}
--{end}

-- refundExtension subtracts the refunded units from each snapshot that predates the charge.
-- Reads:  extension, receiptAt, used, usedBeforeRefund
-- Writes: extension
--{define "refundExtension"}
for i = 1, #extension do
  if extension[i].savedAt <= receiptAt then
    extension[i].missedUnits = math.max(extension[i].missedUnits - (usedBeforeRefund - used), 0)
  end
end
--{template "clearOverflowExpiry" .}
--{end}

-- The remaining sections are defaults, which an algorithm's file can override.

-- coversWindow is true if the state retains usage for at least as long as the limit does.
-- Reads:  expiresAt, period, timestamp
-- Writes: none
--{define "coversWindow"}expiresAt - timestamp >= period--{end}

-- isSnapshotExpired is true if sourceState would have no usage left by now, had it
-- been migrated to this rate when it was last updated.
-- Reads:  used
-- Writes: none
--{define "isSnapshotExpired"}used == 0--{end}

-- loadCurrentState sets value to the current state, if that is not the extension's head.
-- Reads:  none
-- Writes: none
--{define "loadCurrentState"}--{end}

-- saveSnapshot completes the value of currentState before that becomes a snapshot.
-- Reads:  none
-- Writes: none
--{define "saveSnapshot"}--{end}

-- markMigrated records in the state that the key has snapshots.
-- Reads:  none
-- Writes: none
--{define "markMigrated"}--{end}
