-- The token bucket, which also implements the leaky bucket. At timestamp, the bucket
-- was missing used tokens, minus the fraction extra / FRACTION_SCALE of a token that
-- had already been refilled.
--
-- Shared locals of this algorithm:
--   credit             the refilled fraction, as a whole number of 1/period tokens
--   elapsed            the duration for which drainUsage refills the bucket

-- defineHelpers declares the bucket's exact integer arithmetic.
-- Reads:  none
-- Writes: none
--{define "defineHelpers"}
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
--{end}

-- declareLocals declares the credit of one key.
-- Reads:  none
-- Writes: credit
--{define "declareLocals"}
local credit = 0
--{end}

-- stateValue is the refilled fraction, from which the caller computes expiresAt.
-- Reads:  extra
-- Writes: none
--{define "stateValue"}extra--{end}

-- coversWindow is true if the state drains no faster than it would at the limit's rate.
-- Reads:  count, credit, expiresAt, period, timestamp, used
-- Writes: none
--{define "coversWindow"}expiresAt - timestamp >= computeDrainTime(used, credit, count, period)--{end}

-- isSnapshotExpired is true if the migrated usage takes no longer to drain than the
-- time since the snapshot's state was updated.
-- Reads:  expiresAt, now, sourceState
-- Writes: none
--{define "isSnapshotExpired"}expiresAt - now <= now - unpackNumbers(NUMBER_FORMAT, sourceState.value)--{end}

-- isChargeInWindow is always true for a bucket.
-- Reads:  none
-- Writes: none
--{define "isChargeInWindow"}true--{end}

-- decodeCredit converts the stored fraction to a credit.
-- Reads:  credit, extra, period
-- Writes: credit
--{define "decodeCredit"}
credit = extra / FRACTION_SCALE * period + CREDIT_ROUNDING_MARGIN
credit = credit - credit % 1
--{end}

-- encodeCredit converts the credit to the stored fraction.
-- Reads:  credit, extra, period
-- Writes: extra
--{define "encodeCredit"}
extra = credit / period * FRACTION_SCALE
extra = extra - extra % 1
--{end}

-- drainUsage subtracts the tokens that are refilled in elapsed.
-- Reads:  count, credit, elapsed, period, used
-- Writes: credit, used
--{define "drainUsage"}
local refilledTokens = used
-- After twice the drain time the bucket is certainly full, and the quotient could be too large.
if elapsed * count <= 2 * used * period then refilledTokens, credit = mulDiv(elapsed, count, credit, period) end
used = used - refilledTokens
if used <= 0 then
  used = 0
  credit = 0
end
--{end}

-- matchRate identifies the state's rate by the time that the state takes to drain.
-- Reads:  count, credit, expiresAt, period, timestamp, used
-- Writes: matchesRate
--{define "matchRate"}
--{template "decodeCredit"}
-- surplus is the credit that this rate refills until expiresAt, minus the credit that
-- is missing. Testing it avoids a function call. It is exact if it is small and
-- used * period < MAX_EXACT_PRODUCT.
local surplus = (expiresAt - timestamp) * count + credit - used * period
matchesRate = credit < period and (used * period < MAX_EXACT_PRODUCT and surplus >= 0 and surplus < count or
  expiresAt - timestamp == computeDrainTime(used, credit, count, period))
--{end}

-- migrateState drains the usage at its old rate, which expiresAt implies, until the
-- limit became active. If the limit is older than the state, the key has changed
-- plans, and the change takes effect now.
-- Reads:  activeSince, expiresAt, extra, now, period, timestamp, used
-- Writes: credit, timestamp, used
--{define "migrateState"}
local changedAt = timestamp < activeSince and activeSince < now and activeSince or math.max(now, timestamp)
local remainingUsage = (used - extra / FRACTION_SCALE) * ((expiresAt - changedAt) / (expiresAt - timestamp)) *
  MIGRATION_ROUNDING_FACTOR
timestamp = changedAt
used = math.max(math.ceil(remainingUsage), 0)
credit = math.min(math.floor((used - remainingUsage) * period), period - 1)
--{template "encodeCredit"}
--{end}

-- advanceState refills the bucket up to now.
-- Reads:  count, credit, extension, now, period, timestamp, used
-- Writes: credit, elapsed, expiresAt, extra, timestamp
--{define "advanceState"}
if used > 0 then
  -- Without an extension, matchRate has just decoded the credit.
  if extension then
    --{template "decodeCredit"}
  end
  if now > timestamp then
    local elapsed = now - timestamp
    --{template "drainUsage"}
    timestamp = now
  end
end
if used > 0 then
  --{template "encodeCredit"}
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
--{end}

-- charge removes units tokens from the bucket.
-- Reads:  count, credit, period, timestamp, units, used
-- Writes: expiresAt, used
--{define "charge"}
used = used + units
expiresAt = timestamp + computeDrainTime(used, credit, count, period)
--{end}

-- refund subtracts at most receiptUsed minus the tokens refilled since receiptAt.
-- Those tokens must not be credited twice.
-- Reads:  annotations, count, credit, keyIndex, maxUsageWithoutQueue, operation, period, receiptAt,
--         receiptExtra, receiptUsed, timestamp, units, used
-- Writes: annotations, credit, elapsed, expiresAt, extra, used
--{define "refund"}
local currentUsed = used
local currentCredit = credit
-- Until the subtraction below, used and credit hold the refundable amount.
used = receiptUsed
extra = receiptExtra
--{template "decodeCredit"}
local elapsed = math.max(timestamp - receiptAt, 0)
--{template "drainUsage"}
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
--{template "encodeCredit"}
expiresAt = timestamp + computeDrainTime(used, credit, count, period)
--{end}
