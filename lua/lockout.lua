-- The lockout, which is a fixed window with a different refund.

-- refund subtracts a charge of the lockout's rule if that charge counted when the
-- lockout began. The charge counted from receiptAt until receiptExtra.
-- Reads:  receiptAt, receiptExtra, timestamp, units, used
-- Writes: used
--{define "refund"}
if receiptAt <= timestamp and timestamp < receiptExtra then used = math.max(used - units, 0) end
--{end}
