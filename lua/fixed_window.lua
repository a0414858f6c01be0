-- The fixed window. timestamp is when the window opened, and extra is 0.

-- migrateState keeps the window's start, and applies the new period to it.
-- Reads:  expiresAt, now, period, timestamp
-- Writes: expiresAt, used
--{define "migrateState"}
expiresAt = timestamp + period
if expiresAt <= now then used = 0 end
--{end}

-- advanceState opens a new window if there is no usage.
-- Reads:  now, period, used
-- Writes: expiresAt, extra, timestamp
--{define "advanceState"}
if used == 0 then
  timestamp = now
  expiresAt = now + period
  extra = 0
end
--{end}

-- charge adds units. The first charge opens the window at chargedAt.
-- Reads:  chargedAt, period, units, used
-- Writes: expiresAt, timestamp, used
--{define "charge"}
if used == 0 then
  timestamp = chargedAt
  expiresAt = chargedAt + period
end
used = used + units
--{end}

-- refund subtracts units if the charge was made in the current window.
-- Reads:  receiptAt, timestamp, units, used
-- Writes: used
--{define "refund"}
if timestamp <= receiptAt and used >= units then used = used - units end
--{end}

-- overwriteRecord writes only used, because no other field changes within a window.
-- Reads:  key, used
-- Writes: none
--{define "overwriteRecord"}
call('SETRANGE', key, USED_FIELD_OFFSET, pack(NUMBER_FORMAT, used))
--{end}
