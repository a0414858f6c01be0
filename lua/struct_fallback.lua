-- defineStructFallback replaces Redis's struct library on servers that lack it, such
-- as miniredis. It supports only the fields that the scripts use: pack encodes I7 and
-- i7, and unpack also decodes B.
-- Reads:  none
-- Writes: none
--{define "defineStructFallback"}
struct = {}

function struct.pack(_, ...)
  local numbers = { ... }
  local encoded = ''
  for i = 1, #numbers do
    local number = numbers[i]
    local bytes = {}
    for byteIndex = NUMBER_SIZE, 1, -1 do
      local quotient = math.floor(number / 256)
      bytes[byteIndex] = number - quotient * 256
      number = quotient
    end
    encoded = encoded .. string.char(unpack(bytes, 1, NUMBER_SIZE))
  end
  return encoded
end

function struct.unpack(layout, encoded, startOffset)
  local numbers = {}
  local offset = startOffset or 1
  for field in string.gmatch(layout, '%a') do
    local number = string.byte(encoded, offset)
    local size = field == 'B' and 1 or NUMBER_SIZE
    if field == 'i' and number > 127 then number = number - 256 end
    for byteIndex = offset + 1, offset + size - 1 do number = number * 256 + string.byte(encoded, byteIndex) end
    numbers[#numbers + 1] = number
    offset = offset + size
  end
  numbers[#numbers + 1] = offset
  return unpack(numbers)
end
--{end}
