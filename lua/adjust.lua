-- Adjustments are the operations that apply regardless of the limit. Package
-- operation implements the same logic for the memory store.

-- applyAdjustment applies one adjustment of totalCost units to the key. storedExpiry
-- stays 0, so saving the record always sets the TTL.
-- Reads:  annotations, encodedGroups, extension, groupOffset, isFirstDelivery, key, keyIndex, now,
--         operation, totalCost, used
-- Writes: annotations, chargedAt, extension, isFirstDelivery, isKeyAdjusted, maxUsageWithoutQueue,
--         receiptAt, receiptExtra, receiptUsed, reply, units, usedBeforeRefund
--{define "applyAdjustment"}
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
--{template "openRecord" .}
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
  if --{template "isChargeInWindow" .} then
    --{template "chargeRecord" .}
  end
elseif used > 0 then
  -- The operation is a refund or the cancellation of a time slot.
  local usedBeforeRefund = used
  --{template "refund" .}
  if extension then
    --{template "refundExtension" .}
  end
end
--{template "reportState" .}
--{end}
