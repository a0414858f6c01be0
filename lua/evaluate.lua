-- Evaluates the requests for one key. The reply holds the usage before any charge.
-- The caller derives each request's result from it with package operation, which
-- implements the same logic.
--
-- Three thresholds decide a request:
-- - maxUsageToAdmit is the highest usage at which the request proceeds at once.
-- - maxUsage is the highest usage at which it proceeds or reserves a time slot.
-- - fractionThreshold is the value of a bucket's extra from which maxUsage is 1 higher.
--
-- The excess of a rejected request is the usage above its maxUsageToAdmit.

-- evaluateRequests charges the total cost of the allowed requests. It continues with
-- the next key, without saving, if the key is blocked or is only being read.
-- Reads:  annotations, chargeByKey, encodedGroups, excessesByKey, extension, extra, groupOffset,
--         keyIndex, keyStatus, maxUsageForAll, now, operation, pass, totalCost, unitTimestamp, used
-- Writes: annotations, chargedAt, keyStatus, storedExpiry, unitRank, units
--{define "evaluateRequests"}
local units = totalCost
local excesses
--{if .IsMultiRule}
if pass == 1 then
  --{template "reportState" .}
  if used > maxUsageForAll or extension then
    keyStatus = keyStatus or {}
    keyStatus[keyIndex] = extension and
      (extension.blockedUntil > 0 and 'blocked' or extension.overflowExpiresAt > 0 and 'overflowing')
  end
  break
end
if chargeByKey then
  if keyStatus[keyIndex] == 'blocked' then break end
  units = chargeByKey[keyIndex] or 0
  excesses = excessesByKey[keyIndex]
end
--{else}
--{template "reportState" .}
if used > maxUsageForAll or extension then
  if extension and extension.blockedUntil > 0 then break end
  -- All requests for the key have the same cost and thresholds.
  local cost, requestCount, maxUsageToAdmit, maxUsage--{if .IsBucket}, fractionThreshold--{end} =
    unpackNumbers(REQUEST_FORMAT, encodedGroups, groupOffset + OPERANDS_OFFSET)
  --{if .IsBucket}
  if extension and extension.overflowExpiresAt > 0 then
    maxUsage = maxUsageToAdmit
  elseif extra >= fractionThreshold then
    maxUsage = maxUsage + 1
  end
  --{end}
  if used + (requestCount - 1) * cost > maxUsage then
    units = used > maxUsage and 0 or (math.floor((maxUsage - used) / cost) + 1) * cost
    excesses = { used + units - maxUsageToAdmit }
  end
end
--{end}
if excesses then
  -- A rejection rewrites the whole record, which restores a TTL that was removed.
  storedExpiry = 0
  --{if .IsSliding}
  -- A request with an excess of n must wait until the nth oldest unit leaves the window.
  for excessIndex = 1, #excesses do
    local unitRank = excesses[excessIndex]
    if unitRank <= used then
      --{template "findUnitTimestamp" .}
      annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, unitRank, unitTimestamp)
    end
  end
  --{end}
end
if operation ~= OP_CONSUME then break end
if units > 0 then
  local chargedAt = now
  --{template "chargeRecord" .}
end
--{end}

-- reportState adds the key's state to the reply, with annotations for uncommon conditions.
-- Reads:  annotations, extension, keyIndex, now, timestamp, used
-- Writes: annotations, reply
--{define "reportState"}
reply[keyIndex + keyIndex] = used
reply[keyIndex + keyIndex + 1] = --{template "stateValue" .}
if extension then
  if extension.blockedUntil > 0 then
    annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_BLOCKED_UNTIL, extension.blockedUntil)
  end
  if extension.overflowExpiresAt > 0 then
    annotations = annotations ..
      pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_OVERFLOW_EXPIRES_AT, extension.overflowExpiresAt)
  end
end
--{if .IsBucket}
if timestamp > now then
  annotations = annotations .. pack(ANNOTATION_FORMAT, keyIndex, ANNOTATION_FUTURE_TIMESTAMP, timestamp)
end
--{end}
--{end}
