-- Opens, charges and saves a key's record. Package algorithm implements the same
-- logic for the memory store.
--
-- Setting a TTL costs Redis more than the rest of a decision, so a record is
-- overwritten in place if the key's expiry is already correct. An expiry that moves
-- with every charge is rounded up to the next second if it is less than a second
-- away, or if the call has several keys. The record marks this by adding
-- ROUNDED_EXPIRY_FLAG to the stored expiresAt.

-- openRecord decodes value into the state, and brings the state forward to now.
-- Reads:  expiresAt, extension, maxValidTime, now, timestamp, used, value
-- Writes: expiresAt, keyExists, matchesRate, storedExpiry, used
--{define "openRecord"}
local keyExists = value
--{template "declareLocals" .}
if value then
  local matchesRate = false
  if --{template "hasNoExtension" .} then
    --{template "unpackRecord" .}
    --{if .IsAdjustment}
    --{template "clearRoundedExpiryFlag"}
    --{else}
    storedExpiry = expiresAt
    if expiresAt >= ROUNDED_EXPIRY_FLAG then
      expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG
      storedExpiry = --{template "roundedExpiry"}
    end
    --{end}
    if expiresAt <= now then
      matchesRate = true
      used = 0
    elseif timestamp <= maxValidTime and used <= MAX_USAGE then
      --{template "matchRate" .}
    end
  end
  if not matchesRate then
    --{template "openExtendedRecord" .}
  end
end
if not extension then
  --{template "advanceState" .}
end
--{end}

-- clearRoundedExpiryFlag removes the flag from a stored expiresAt.
-- Reads:  expiresAt
-- Writes: expiresAt
--{define "clearRoundedExpiryFlag"}
if expiresAt >= ROUNDED_EXPIRY_FLAG then expiresAt = expiresAt - ROUNDED_EXPIRY_FLAG end
--{end}

-- chargeRecord charges units to the state and the extension, up to a usage of MAX_USAGE.
-- Reads:  extension, units, used
-- Writes: units
--{define "chargeRecord"}
if units > MAX_USAGE - used then units = MAX_USAGE - used end
if units > 0 then
  --{template "charge" .}
  if extension then
    --{template "chargeExtension" .}
  end
end
--{end}

-- saveRecord writes the record as a string, or deletes the key if the record is empty.
-- Reads:  expiresAt, extension, isMultiKey, key, keyExists, now, storedExpiry, used
-- Writes: expiresAt, extendedValue, head, newExpiry, storedExpiry
--{define "saveRecord"}
local extendedValue
local newExpiry = expiresAt
if extension then
  local head = used > 0 and --{template "encodedState" .} or ''
  --{template "encodeExtension" .}
  storedExpiry = 0
end
if extendedValue then
  call('SET', key, extendedValue, 'PX', --{template "ttlText"})
elseif used > 0 then
  --{if .HasMovingExpiry}
  if isMultiKey or expiresAt - now < SECOND then
    newExpiry = --{template "roundedExpiry"}
    expiresAt = expiresAt + ROUNDED_EXPIRY_FLAG
  end
  --{end}
  if newExpiry == storedExpiry then
    --{template "overwriteRecord" .}
  else
    call('SET', key, --{template "encodedState" .},
      'PX', --{template "ttlText"})
  end
elseif keyExists then
  call('UNLINK', key)
end
--{end}

-- roundedExpiry is the first whole second after expiresAt.
-- Reads:  expiresAt
-- Writes: none
--{define "roundedExpiry"}expiresAt - expiresAt % SECOND + SECOND--{end}

-- ttlText is the time until newExpiry in milliseconds, rounded up. It is formatted
-- here because some servers convert large number arguments incorrectly.
-- Reads:  newExpiry, now, ttlMargin
-- Writes: none
--{define "ttlText"}format('%d', (newExpiry - now + (MILLISECOND - 1)) / MILLISECOND + ttlMargin)--{end}

-- The remaining sections are defaults, which an algorithm's file can override.

-- declareLocals declares the algorithm's own locals for one key.
-- Reads:  none
-- Writes: none
--{define "declareLocals"}--{end}

-- hasNoExtension is true if value has the size of a state without an extension.
-- Reads:  value
-- Writes: none
--{define "hasNoExtension"}#value == RECORD_SIZE--{end}

-- isValidRecord is true if value has the size of a state, once any extension is removed.
-- Reads:  value
-- Writes: none
--{define "isValidRecord"}#value == RECORD_SIZE--{end}

-- unpackRecord decodes the state from value.
-- Reads:  value
-- Writes: expiresAt, extra, timestamp, used
--{define "unpackRecord"}
timestamp, expiresAt, used, extra = unpackNumbers(RECORD_FORMAT, value)
--{end}

-- encodedState is the stored form of the state.
-- Reads:  expiresAt, extra, timestamp, used
-- Writes: none
--{define "encodedState"}pack(RECORD_FORMAT, timestamp, expiresAt, used, extra)--{end}

-- overwriteRecord updates the stored state in place, which keeps the key's TTL.
-- Reads:  key
-- Writes: none
--{define "overwriteRecord"}
call('SETRANGE', key, '0', --{template "encodedState" .})
--{end}

-- stateValue is the number that follows the usage in the reply.
-- Reads:  expiresAt
-- Writes: none
--{define "stateValue"}expiresAt--{end}

-- isChargeInWindow is true if units that were used at chargedAt still count now.
-- Reads:  chargedAt, now, period
-- Writes: none
--{define "isChargeInWindow"}now < chargedAt + period--{end}

-- matchRate identifies the state's rate by the length of its window.
-- Reads:  expiresAt, period, timestamp
-- Writes: matchesRate
--{define "matchRate"}
matchesRate = expiresAt - timestamp == period
--{end}
