package stringarena

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestArena_KeepsEarlierStringsIntact(t *testing.T) {
	var arena Arena
	var actual, expected []string
	for i := range chunkBytes { // fills many chunks, and passes the size limit of Copy
		text := strings.Repeat("x", i)
		number := strconv.Itoa(-i)
		actual = append(actual, arena.Copy([]byte(text)), arena.Concat("id:", number), arena.FormatInt(int64(-i)))
		expected = append(expected, text, "id:"+number, number)
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("strings = %q, expected %q", actual, expected)
	}
}
