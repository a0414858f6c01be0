-- resolveContention evaluates multi-rule requests in order, from the usage that pass 1
-- reported. A request is charged on all of its keys or on none.
-- Reads:  chargeByKey, excessesByKey, keyStatus, reply
-- Writes: chargeByKey, excessesByKey
--{define "resolveContention"}
chargeByKey = {}
excessesByKey = {}
-- encodedRequests holds the number of threshold sets, those sets, and then the requests.
local encodedRequests = ARGV[#ARGV - 1]
local thresholdsByIndex = {}
local offset = 2 + THRESHOLDS_SIZE * string.byte(encodedRequests, 1)
while offset < #encodedRequests do
  -- A request is its task count, and then a key index and a thresholds index per task.
  local requestSize = 2 * string.byte(encodedRequests, offset)
  local indexPairs = { string.byte(encodedRequests, offset + 1, offset + requestSize) }
  local isAdmitted = true
  local pendingCharges = {} -- Alternating key indexes and costs.
  for i = 1, requestSize, 2 do
    local index = indexPairs[i]
    local thresholds = thresholdsByIndex[indexPairs[i + 1]]
    if not thresholds then
      thresholds = { unpackNumbers(THRESHOLDS_FORMAT, encodedRequests, 2 + THRESHOLDS_SIZE * indexPairs[i + 1]) }
      thresholdsByIndex[indexPairs[i + 1]] = thresholds
    end
    -- thresholds[2] is the cost. evaluate.lua describes the last three fields.
    local isNonEnforcing = thresholds[1] == 1
    local maxUsageToAdmit = thresholds[3]
    local maxUsage = thresholds[4]
    local fractionThreshold = thresholds[5]
    local usage = reply[index + index] + (chargeByKey[index] or 0)
    local status = keyStatus[index]
    if status == 'overflowing' then
      maxUsage = maxUsageToAdmit
    elseif reply[index + index + 1] >= fractionThreshold then
      maxUsage = maxUsage + 1
    end
    if status == 'skipped' then
      isAdmitted = false
    elseif status == 'blocked' then
      isAdmitted = isAdmitted and isNonEnforcing
    elseif usage > maxUsage then
      isAdmitted = isAdmitted and isNonEnforcing
      local excesses = excessesByKey[index] or {}
      if excesses[#excesses] ~= usage - maxUsageToAdmit then excesses[#excesses + 1] = usage - maxUsageToAdmit end
      excessesByKey[index] = excesses
    else
      pendingCharges[#pendingCharges + 1] = index
      pendingCharges[#pendingCharges + 1] = thresholds[2]
    end
  end
  if isAdmitted then
    for i = 1, #pendingCharges, 2 do
      chargeByKey[pendingCharges[i]] = (chargeByKey[pendingCharges[i]] or 0) + pendingCharges[i + 1]
    end
  end
  offset = offset + 1 + requestSize
end
--{end}
