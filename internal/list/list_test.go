package list

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestList_MatchesSlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var l List[int]
	var expected []*Node[int]
	for step := range 2000 {
		index := random.IntN(len(expected) + 1)
		node := &Node[int]{Value: step}
		switch {
		case index == len(expected):
			l.PushBack(node)
			expected = append(expected, node)
		case random.IntN(2) == 0:
			l.InsertBefore(node, expected[index])
			expected = slices.Insert(expected, index, node)
		default:
			node = expected[index]
			l.Remove(node)
			expected = slices.Delete(expected, index, index+1)
		}

		var forward, backward []*Node[int]
		for n := l.Front(); n != nil; n = n.Next() {
			forward = append(forward, n)
		}
		for n := l.Back(); n != nil; n = n.Prev() {
			backward = append(backward, n)
		}
		slices.Reverse(backward)
		if !slices.Equal(forward, expected) || !slices.Equal(backward, expected) || l.Len() != len(expected) {
			t.Fatalf("step %d: the list differs from the slice", step)
		}
		if node.IsLinked() != slices.Contains(expected, node) {
			t.Fatalf("step %d: IsLinked() = %v", step, node.IsLinked())
		}
	}
}
