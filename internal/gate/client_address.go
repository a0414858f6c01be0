package gate

import (
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

// resolveClient returns the client's address if it may differ from the connecting
// peer's. An invalid result means that the client is the peer.
//
// contextState is the state in r's context, or nil. isSameRequest is true if that state
// belongs to r, and false if r is a sub-request.
func (g *Gate[C]) resolveClient(r *http.Request, contextState *requestState, isSameRequest bool) netip.Addr {
	switch {
	case contextState != nil && r.RemoteAddr == "" && !isSameRequest:
		// A sub-request from http.NewRequest has no peer, so it has its parent's client.
		if contextState.resolvedClient.IsValid() {
			return contextState.resolvedClient
		}
		return clientip.PeerAddr(&contextState.request)
	case g.resolver.TrustsAny():
		return g.resolver.ClientAddr(r)
	case isSameRequest || contextState != nil && r.RemoteAddr == contextState.request.RemoteAddr:
		return contextState.resolvedClient
	}
	return netip.Addr{}
}
