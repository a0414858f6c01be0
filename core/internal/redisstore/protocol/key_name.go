package protocol

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// These sizes are in bytes. They are part of the stored format; see docs/redis-format.md.
const (
	// maxUnhashedKeySize is the size of the longest key that appears whole in its Redis key name.
	maxUnhashedKeySize = 128
	// hashedKeyPrefixSize is how much of a longer key is kept, so that an operator can recognise it.
	hashedKeyPrefixSize = 32
	// hashedKeyDigestSize is how much of that key's SHA-256 follows the prefix.
	hashedKeyDigestSize = 16
)

// WithEscapedKey returns a copy of o whose key is escaped.
func WithEscapedKey(o operation.Operation) operation.Operation {
	if !o.IsKeyEscaped {
		o.Key = EscapeKey(o.Key)
		o.IsKeyEscaped = true
	}
	return o
}

// EscapeKey returns the Redis hash tag for key, which is short, not empty, and free of braces.
func EscapeKey(key string) string {
	switch {
	case key == "":
		return "%" // Redis ignores an empty hash tag
	case len(key) > maxUnhashedKeySize:
		digest := sha256.Sum256([]byte(key))
		return percentEncode(key[:hashedKeyPrefixSize]) + "%#" + hex.EncodeToString(digest[:hashedKeyDigestSize])
	}
	return percentEncode(key)
}

// percentEncode encodes braces, which could end the hash tag, control characters, which a terminal
// could interpret, and the percent sign. It does not allocate if text has none of them.
func percentEncode(text string) string {
	const hexDigits = "0123456789ABCDEF"
	var encoded []byte
	start := 0
	for i := range len(text) {
		if b := text[i]; b < ' ' || b == 0x7f || b == '%' || b == '{' || b == '}' {
			encoded = append(append(encoded, text[start:i]...), '%', hexDigits[b>>4], hexDigits[b&15])
			start = i + 1
		}
	}
	if encoded == nil {
		return text
	}
	return string(append(encoded, text[start:]...))
}

// AppendKeyName appends the Redis key name of o, whose key must be escaped. The name is
// prefix:{key}:rule:tag, so all rules for one key are in the same hash slot.
func AppendKeyName(dst []byte, prefix string, o *operation.Operation) []byte {
	return append(append(append(append(dst, prefix...), ":{"...), o.Key...), o.Counter.KeySuffix...)
}
