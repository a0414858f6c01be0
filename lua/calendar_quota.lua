-- The calendar quota, which is a fixed window that ends on a date. The caller
-- computes the dates: period is the timestamp at which the quota ends, and
-- activeSince is the timestamp at which it began. extra is QUOTA_MIGRATED once the
-- key has been evaluated under another quota.

-- matchRate identifies the state's quota by its end. A state from the future also
-- matches, so that a clock that steps back over midnight grants no new quota.
-- Reads:  expiresAt, maxValidTime, now, period, timestamp
-- Writes: matchesRate
--{define "matchRate"}
matchesRate = expiresAt == period or timestamp > now and expiresAt <= maxValidTime
--{end}

-- coversWindow is always true for a quota.
-- Reads:  none
-- Writes: none
--{define "coversWindow"}true--{end}

-- isChargeInWindow is always true for a quota.
-- Reads:  none
-- Writes: none
--{define "isChargeInWindow"}true--{end}

-- isSnapshotExpired is true if the snapshot's usage began before this quota did.
-- Reads:  activeSince, sourceState
-- Writes: none
--{define "isSnapshotExpired"}unpackNumbers(NUMBER_FORMAT, sourceState.value) < activeSince--{end}

-- markMigrated records that the key has usage under another quota.
-- Reads:  otherStates
-- Writes: extra
--{define "markMigrated"}
if otherStates[1] then extra = QUOTA_MIGRATED end
--{end}

-- migrateState keeps usage from before activeSince only on the key's first migration.
-- Otherwise two quotas with different ends would pass it to each other indefinitely.
-- Reads:  activeSince, extra, period, timestamp
-- Writes: expiresAt, used
--{define "migrateState"}
if extra == QUOTA_MIGRATED and timestamp < activeSince then used = 0 end
expiresAt = period
--{end}

-- advanceState starts a new quota if there is no usage.
-- Reads:  now, period, used
-- Writes: expiresAt, extra, timestamp
--{define "advanceState"}
if used == 0 then
  timestamp = now
  expiresAt = period
  extra = 0
end
--{end}

-- charge adds units. The first charge sets timestamp.
-- Reads:  chargedAt, units, used
-- Writes: timestamp, used
--{define "charge"}
if used == 0 then timestamp = chargedAt end
used = used + units
--{end}
