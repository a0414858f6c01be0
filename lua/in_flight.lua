-- The in-flight limit. The sorted set has one member per concurrency slot: the ID of
-- the slot's lease, scored by the timestamp at which the lease expires. period is the
-- duration of a lease. The state consists of expiresAt and used only.
--
-- Shared locals of this algorithm:
--   minLeaseScore      the exclusive lower bound of the scores of active leases
--   maxLeaseScore      the inclusive upper bound of those scores
--   isLeaseReleased    whether a lease was removed, which may have emptied the key

-- defineHelpers formats the score range of active leases once per call.
-- Reads:  maxValidTime, now
-- Writes: maxLeaseScore, minLeaseScore
--{define "defineHelpers"}
--{if not .IsAdjustment}
local minLeaseScore = format('(%d', now)
local maxLeaseScore = format('%d', maxValidTime)
--{end}
--{end}

-- openRecord counts the active leases. An adjustment does not need the count, so
-- its used is 1 if the key exists.
-- Reads:  key, keyIndex, maxLeaseScore, minLeaseScore, now, period, value
-- Writes: cachedValues, expiresAt, isLeaseReleased, keyExists, used
--{define "openRecord"}
local keyExists = value
local isLeaseReleased = false
local expiresAt = now + period
if value == '' then
  -- The key has another type.
  call('UNLINK', key)
  keyExists = false
  --{if .IsMultiRule}
  cachedValues[keyIndex] = false
  --{end}
elseif value then
  if string.byte(value, -1) == EXTENSION_MARKER_BYTE then
    --{template "decodeExtension" .}
  end
  used = --{if .IsAdjustment}1--{else}call('ZCOUNT', key, minLeaseScore, maxLeaseScore)--{end}
end
--{end}

-- isChargeInWindow is always true for a lease.
-- Reads:  none
-- Writes: none
--{define "isChargeInWindow"}true--{end}

-- charge adds one lease per unit. As an adjustment, it renews the lease receiptExtra.
-- Reads:  encodedGroups, expiresAt, groupOffset, key, keyIndex, receiptExtra, units, used
-- Writes: used
--{define "charge"}
local score = format('%d', expiresAt)
--{if .IsAdjustment}
call('ZADD', key, score, format('%d', receiptExtra))
--{else}
local firstLeaseID =
  unpackNumbers(NUMBER_FORMAT, encodedGroups, groupOffset + FIRST_LEASE_OFFSET) + keyIndex * LEASES_PER_KEY
local scoresAndMembers = {}
for i = 1, units do
  scoresAndMembers[i + i - 1] = score
  scoresAndMembers[i + i] = format('%d', firstLeaseID + i - 1)
end
call('ZADD', key, unpack(scoresAndMembers))
--{end}
used = used + units
--{end}

-- refund releases the lease receiptExtra.
-- Reads:  key, receiptExtra
-- Writes: isLeaseReleased
--{define "refund"}
call('ZREM', key, format('%d', receiptExtra))
isLeaseReleased = true
--{end}

-- saveRecord saves the extension, sets the TTL and removes expired leases. It does
-- nothing after a release, because the key may no longer be accessible.
-- Reads:  expiresAt, extension, isLeaseReleased, isMultiKey, key, keyExists, now, used
-- Writes: cutoff, extendedValue, head, newExpiry
--{define "saveRecord"}
if not isLeaseReleased then
  local extendedValue
  local newExpiry = expiresAt
  if extension then
    local head = ''
    --{template "encodeExtension" .}
  end
  if used > 0 or extendedValue then
    --{template "saveExtensionMember" .}
    call('PEXPIRE', key, --{template "ttlText"})
    if keyExists and (not isMultiKey or now % LEASE_TRIM_INTERVAL == 0) then
      local cutoff = now
      --{template "trimExpiredMembers" .}
    end
  elseif keyExists then
    call('UNLINK', key)
  end
end
--{end}
