-- Sections for the algorithms that store a sorted set. The record extension is a
-- separate member with the highest score.
--
-- A script cannot access a key in a migrating cluster slot again after emptying it.
-- New members are therefore added before old members are removed.

-- saveExtensionMember replaces the member that holds the extension, if it has changed.
-- Reads:  extendedValue, extension, key
-- Writes: none
--{define "saveExtensionMember"}
local storedMember = extension and extension.storedValue
if extendedValue ~= storedMember then
  if extendedValue then call('ZADD', key, EXTENSION_SCORE, extendedValue) end
  if storedMember then call('ZREM', key, storedMember) end
end
--{end}

-- trimExpiredMembers removes a bounded number of the members with a score up to
-- cutoff. Removing a million members at once would stall the server.
-- Reads:  cutoff, isMultiKey, key
-- Writes: none
--{define "trimExpiredMembers"}
local expiredCount = call('ZCOUNT', key, '-inf', format('%d', cutoff))
if expiredCount > 0 then
  call('ZREMRANGEBYRANK', key, '0',
    format('%d', math.min(expiredCount, isMultiKey and MAX_MULTI_KEY_TRIM_COUNT or MAX_TRIM_COUNT) - 1))
end
--{end}
