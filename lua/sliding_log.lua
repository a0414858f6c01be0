-- The sliding log. The sorted set has one member per microsecond with requests,
-- scored by that timestamp. A member is a record of the timestamp, expiresAt, the
-- running total of units, and the member's own units. The state's timestamp,
-- expiresAt and extra (own units) are those of the newest member.
--
-- With running totals, the usage follows from the oldest and the newest member alone,
-- but a refund must lower the total of every later member. If there are many, the
-- refund leaves their totals stale, and the extension's head holds the sum of the
-- window until those members have expired.
--
-- Shared locals of this algorithm:
--   maxScore           maxValidTime as text, the upper bound of the scores of log members
--   log                a table with the fields below, which the helper functions also update
--
-- - key is the key's name.
-- - newestMember is the newest member as it is stored, and newestAt is its timestamp.
-- - total is the newest running total.
-- - staleUntil is the timestamp up to which running totals are stale, or 0.
-- - sum is the number of units after the timestamp sumAfter, while totals are stale.
-- - usedAtOpen is the usage before this call changed it.
-- - scannedCount is the number of members that this call has scanned.
-- - snapshotEntries, if set, replaces the members. It alternates timestamps and units.
-- - purgeUntil, if set, is the timestamp up to which members must be removed before a write.
-- - isCorrupt is true if the key holds data that this script did not write.
-- - isDeleted is true if this call deleted the key.
-- - hasPlaceholder is true if the key has a placeholder member.

-- defineHelpers declares the functions that read and rewrite a log.
-- Reads:  maxValidTime
-- Writes: maxScore
--{define "defineHelpers"}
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
--{end}

-- declareLocals declares the log of one key.
-- Reads:  key, now, period, value
-- Writes: cutoff, log
--{define "declareLocals"}
local log = { key = key, newestMember = value, newestAt = 0, total = 0, staleUntil = 0, scannedCount = 0 }
local cutoff = now - period
--{end}

-- isValidRecord is true if value has the size of a member and whole snapshot entries.
-- Reads:  value
-- Writes: none
--{define "isValidRecord"}#value % SLICE_SIZE == 0 and #value >= RECORD_SIZE--{end}

-- unpackRecord decodes the newest member. A member does not hold the usage, so until
-- advanceState runs, used only indicates whether there is any.
-- Reads:  extra, value
-- Writes: expiresAt, extra, timestamp, used
--{define "unpackRecord"}
local _
timestamp, expiresAt, _, extra = unpackNumbers(RECORD_FORMAT, value)
used = extra
--{end}

-- loadCurrentState decodes the extension's head, and reads the newest log member, which
-- precedes the extension's member.
-- Reads:  extension, log, value
-- Writes: log, value
--{define "loadCurrentState"}
if extension.storedValue then
  if #value == LOG_HEAD_SIZE then log.staleUntil, log.sumAfter, log.sum = unpackNumbers(LOG_HEAD_FORMAT, value) end
  value = readMember(log, -2)
  log.newestMember = value
end
if value then log.newestAt, log.total = decodeMember(log, value) end
if log.isCorrupt then value = nil end
--{end}

-- saveSnapshot encodes the log as its newest member, followed by the timestamp and
-- units of each entry. If sourceState is a snapshot, its entries replace the members.
-- Reads:  currentState, expiresAt, key, log, maxScore, maxValidTime, now, otherStates, sourceState,
--         timestamp
-- Writes: currentState, expiresAt, log, timestamp
--{define "saveSnapshot"}
if otherStates[1] == currentState then
  timestamp, expiresAt = unpackNumbers(RECORD_FORMAT, currentState.value)
  --{template "clearRoundedExpiryFlag"}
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
--{end}

-- migrateState counts only the members that are in both the old and the new window.
-- Reads:  cutoff, expiresAt, log, now, period, timestamp
-- Writes: cutoff, log
--{define "migrateState"}
if expiresAt - timestamp < period then
  cutoff = now - (expiresAt - timestamp)
  log.purgeUntil = log.purgeUntil or cutoff
end
--{end}

-- advanceState counts the units in the window. A corrupt log counts as empty.
-- Reads:  cutoff, extension, keyExists, log, maxValidTime, now, period, timestamp, used
-- Writes: expiresAt, extra, log, storedExpiry, timestamp, used
--{define "advanceState"}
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
--{end}

-- findUnitTimestamp finds the member that contains the unit with the rank unitRank.
-- Reads:  cutoff, key, log, maxScore, timestamp, unitRank, used
-- Writes: unitTimestamp
--{define "findUnitTimestamp"}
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
--{end}

-- charge adds units to the newest member, or starts a newer member. saveRecord writes it.
-- Reads:  chargedAt, extra, log, period, timestamp, units, used
-- Writes: expiresAt, extra, log, timestamp, used
--{define "charge"}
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
--{end}

-- refund subtracts units from the member at receiptAt. It lowers the running totals of
-- the later members if they are few, and otherwise marks those totals as stale.
-- Reads:  cutoff, extension, key, log, maxScore, period, receiptAt, timestamp, units, used
-- Writes: expiresAt, extension, extra, log, timestamp, used
--{define "refund"}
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
--{end}

-- saveRecord writes the newest member and the extension, sets the TTL and removes
-- expired members. It deletes the key if the record is empty.
-- Reads:  cutoff, expiresAt, extension, extra, isMultiKey, key, keyExists, log, maxValidTime,
--         period, storedExpiry, timestamp, used
-- Writes: cutoff, extendedValue, extension, head, log, newExpiry
--{define "saveRecord"}
local extendedValue
local newExpiry = expiresAt
local encodedExpiresAt = expiresAt
if extension then
  local head = ''
  if used > 0 and log.staleUntil > cutoff then
    cutoff = log.sumAfter -- Members that are still in the sum must not be trimmed.
    head = pack(LOG_HEAD_FORMAT, log.staleUntil, log.sumAfter, log.sum + used - log.usedAtOpen)
  end
  --{template "encodeExtension" .}
elseif isMultiKey then
  newExpiry = --{template "roundedExpiry"}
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
  --{template "saveExtensionMember" .}
  if log.hasPlaceholder then call('ZREM', key, '') end
  if not isMultiKey or newExpiry ~= storedExpiry then
    call('PEXPIRE', key, --{template "ttlText"})
  end
  -- Each member has at least one unit, so the total crosses a multiple of the interval often enough.
  if keyExists and (not isMultiKey or newExpiry ~= storedExpiry or log.total % LOG_TRIM_INTERVAL < extra) then
    --{template "trimExpiredMembers" .}
  end
elseif keyExists then
  call('UNLINK', key)
end
--{end}
