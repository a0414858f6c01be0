-- The sliding window. The record holds the newest slice: timestamp is the time of
-- its last request, and extra is its units. The older slices follow the record,
-- oldest first, each as such a timestamp and a number of units.
--
-- Creating a long string is slow in Redis's Lua, so expired slices stay in the stored
-- value until the next full rewrite. The stored extra counts up to
-- MAX_EXPIRED_SLICES of them, in multiples of EXPIRED_SLICE_SCALE.
--
-- Shared locals of this algorithm:
--   sliceOffset        the position in value of the oldest slice in the window
--   appendedSlices     the encoded slices that follow those in value

-- declareLocals declares the window's bounds for one key.
-- Reads:  now, period
-- Writes: appendedSlices, cutoff, sliceOffset
--{define "declareLocals"}
local sliceOffset = FIRST_SLICE_OFFSET
local appendedSlices = ''
local cutoff = now - period
--{end}

-- hasNoExtension is true if value has the size of a record and whole slices.
-- Reads:  value
-- Writes: none
--{define "hasNoExtension"}#value % SLICE_SIZE == 0 and #value >= RECORD_SIZE--{end}

-- isValidRecord is the same test as hasNoExtension.
-- Reads:  none
-- Writes: none
--{define "isValidRecord"}--{template "hasNoExtension"}--{end}

-- encodedState is the record, followed by the older slices in the window.
-- Reads:  appendedSlices, expiresAt, extra, sliceOffset, timestamp, used, value
-- Writes: none
--{define "encodedState"}pack(RECORD_FORMAT, timestamp, expiresAt, used, extra) ..
  string.sub(value, sliceOffset) .. appendedSlices--{end}

-- migrateState counts only the slices that are in both the old and the new window.
-- Reads:  cutoff, expiresAt, now, timestamp
-- Writes: cutoff
--{define "migrateState"}
cutoff = math.max(cutoff, now - (expiresAt - timestamp))
--{end}

-- advanceState subtracts the slices that have left the window.
-- Reads:  cutoff, extra, now, period, sliceOffset, timestamp, used, value
-- Writes: expiresAt, extra, sliceOffset, storedExpiry, timestamp, used, value
--{define "advanceState"}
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
--{end}

-- findUnitTimestamp finds the slice that contains the unit with the rank unitRank.
-- Reads:  appendedSlices, sliceOffset, timestamp, unitRank, value
-- Writes: unitTimestamp
--{define "findUnitTimestamp"}
local slices = string.sub(value, sliceOffset) .. appendedSlices
local remainingUnits = unitRank
local unitTimestamp = timestamp
for offset = 1, #slices, SLICE_SIZE do
  local sliceTimestamp, sliceUnits = unpackNumbers(SLICE_FORMAT, slices, offset)
  remainingUnits = remainingUnits - sliceUnits
  if remainingUnits <= 0 then
    unitTimestamp = sliceTimestamp
    break
  end
end
--{end}

-- charge adds units to the newest slice, after starting a new slice if chargedAt requires it.
-- Reads:  appendedSlices, chargedAt, extra, period, timestamp, units, used
-- Writes: appendedSlices, expiresAt, extra, timestamp, used
--{define "charge"}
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
--{end}

-- refund subtracts units from the slice that contains receiptAt.
-- Reads:  appendedSlices, extra, period, receiptAt, sliceOffset, timestamp, units, used, value
-- Writes: appendedSlices, expiresAt, extra, sliceOffset, timestamp, used, value
--{define "refund"}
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
--{end}

-- overwriteRecord updates the record and its count of expired slices, and appends new slices.
-- Reads:  appendedSlices, expiresAt, extra, key, sliceOffset, timestamp, used
-- Writes: none
--{define "overwriteRecord"}
call('SETRANGE', key, '0', pack(RECORD_FORMAT, timestamp, expiresAt, used,
  extra + (sliceOffset - FIRST_SLICE_OFFSET) / SLICE_SIZE * EXPIRED_SLICE_SCALE))
if appendedSlices ~= '' then call('APPEND', key, appendedSlices) end
--{end}
