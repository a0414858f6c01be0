package local

import (
	"net/http"
	"testing"
)

func TestIsLocalRequest_RequiresLoopbackPeerAndHost(t *testing.T) {
	for _, testCase := range []struct {
		peer, host string
		expected   bool
	}{
		{"127.0.0.1:5000", "127.0.0.1:8081", true},
		{"[::1]:5000", "localhost", true},
		{"192.0.2.1:5000", "localhost:8081", false},
		{"127.0.0.1:5000", "rebound.test:8081", false},
	} {
		if actual := IsLocalRequest(&http.Request{RemoteAddr: testCase.peer, Host: testCase.host}); actual != testCase.expected {
			t.Errorf("peer %q, host %q: actual %v, expected %v", testCase.peer, testCase.host, actual, testCase.expected)
		}
	}
}
