package lua

import "testing"

func TestInlineConstants(t *testing.T) {
	testCases := []struct{ name, source, expected string }{
		{"keeps line numbers", "-- comment\n\n  return 1 -- the key's comment\n", "\n\nreturn 1\n"},
		{"keeps strings", "local text = 'SECOND -- text' .. ''\n", "local text = 'SECOND -- text' .. ''\n"},
		{"keeps globals", "local keys = unpack(KEYS)\n", "local keys = unpack(KEYS)\n"},
		{"inlines constants", "local SECOND = 1000000\nreturn SECOND\n", "\nreturn 1000000\n"},
		{"does not create a comment", "return -ANNOTATION_WRONG_NODE\n", "return -(-1)\n"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			if actual := inlineConstants(testCase.source); actual != testCase.expected {
				t.Errorf("inlineConstants(%q) = %q, expected %q", testCase.source, actual, testCase.expected)
			}
		})
	}
}
