// Package stringarena stores many short strings in one allocation. The HTTP
// middleware uses it for each request's keys and header values.
package stringarena

import (
	"strconv"
	"strings"
)

// chunkBytes is the size of one allocation. It is enough for about a dozen requests,
// and it bounds the memory that one key keeps alive if an observer retains the key.
const chunkBytes = 512

// An Arena appends strings to its current chunk, and allocates a new chunk when that
// one is full. It never overwrites a chunk, so the strings stay valid indefinitely.
// The zero value is ready to use. An Arena is not safe for concurrent use.
type Arena struct{ chunk strings.Builder }

// Copy returns text as a string. Text longer than half a chunk is allocated separately.
func (a *Arena) Copy(text []byte) string {
	if len(text) > chunkBytes/2 {
		return string(text)
	}
	start := a.reserve(len(text))
	a.chunk.Write(text)
	return a.chunk.String()[start:]
}

// Concat returns prefix + suffix.
func (a *Arena) Concat(prefix, suffix string) string {
	start := a.reserve(len(prefix) + len(suffix))
	a.chunk.WriteString(prefix)
	a.chunk.WriteString(suffix)
	return a.chunk.String()[start:]
}

// FormatInt returns value in base 10.
func (a *Arena) FormatInt(value int64) string {
	var digits [20]byte
	return a.Copy(strconv.AppendInt(digits[:0], value, 10))
}

// reserve starts a new chunk if the current one has fewer than byteCount free bytes.
// It returns the offset of the next write.
func (a *Arena) reserve(byteCount int) int {
	if a.chunk.Cap()-a.chunk.Len() < byteCount {
		a.chunk.Reset()
		a.chunk.Grow(chunkBytes)
	}
	return a.chunk.Len()
}
