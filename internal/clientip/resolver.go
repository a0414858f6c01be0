// Package clientip resolves the address of a client behind trusted proxies, and formats
// it for use in a rate-limit key.
package clientip

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// A Resolver finds a request's client through a set of trusted proxies. The zero value
// trusts no proxy.
type Resolver struct {
	// Header is the canonical name of the header that the proxies write.
	Header            string
	proxies           Networks
	trustsUnixSockets bool
}

// Trust adds a trusted proxy: a CIDR, an address, or "unix" for peers on a Unix socket.
func (res *Resolver) Trust(proxy string) error {
	if proxy == "unix" {
		res.trustsUnixSockets = true
		return nil
	}
	return res.proxies.Add(proxy)
}

// TrustsAny reports whether any proxy is trusted.
func (res *Resolver) TrustsAny() bool {
	return res.trustsUnixSockets || len(res.proxies) > 0
}

// ClientAddr returns the nearest hop that is not a trusted proxy. Each proxy appends
// its own peer to the header, so anything to the left of that hop may be spoofed. The
// result is invalid if the client has no IP address.
func (res *Resolver) ClientAddr(r *http.Request) netip.Addr {
	client := PeerAddr(r)
	if !res.proxies.Contains(client) && (!res.trustsUnixSockets || !isUnixSocket(r.RemoteAddr)) {
		return client
	}
	headerValues := r.Header[res.Header]
	for _, rest := range slices.Backward(headerValues) {
		for rest != "" {
			var element string
			rest, element = cutLastItem(rest, ',')
			if element == "" {
				continue
			}
			if res.Header == "Forwarded" {
				element = parseForwardedFor(element)
			}
			hop := parseAddr(element)
			if !hop.IsValid() {
				return client // the proxy reported no address for its peer, so the proxy counts as the client
			}
			client = hop
			if !res.proxies.Contains(hop) {
				return client
			}
		}
	}
	return client
}

func isUnixSocket(remoteAddr string) bool {
	return remoteAddr == "" || remoteAddr[0] == '@' || remoteAddr[0] == '/'
}

// LooksProxied reports whether r appears to come from the operator's own reverse proxy:
// it has a forwarding header, and its peer is private, loopback or not an IP address.
func LooksProxied(r *http.Request) bool {
	if hasPublicIPv4Prefix(r.RemoteAddr) || r.Header["X-Forwarded-For"] == nil && r.Header["Forwarded"] == nil && r.Header["X-Real-Ip"] == nil {
		return false
	}
	peer := unwrapNAT64(PeerAddr(r))
	return peer.IsPrivate() || peer.IsLoopback() || !peer.IsValid()
}

// hasPublicIPv4Prefix reports whether the first characters of remoteAddr rule out a
// private or loopback IPv4 address. It saves most requests the header lookups.
func hasPublicIPv4Prefix(remoteAddr string) bool {
	if len(remoteAddr) < 4 || remoteAddr[0]-'0' > 9 {
		return false
	}
	prefix := remoteAddr[:3]
	return prefix != "10." && prefix != "127" && prefix != "172" && prefix != "192"
}

// cutLastItem splits off the last item of a list whose items may contain quoted
// strings. It scans backwards, so an unclosed quote from the client cannot hide the
// items that proxies appended.
func cutLastItem(list string, separator byte) (rest, item string) {
	isQuoted := false
	for i := len(list) - 1; i >= 0; i-- {
		switch {
		case list[i] == '"' && (!isQuoted || i == 0 || list[i-1] != '\\'):
			isQuoted = !isQuoted
		case list[i] == separator && !isQuoted:
			return list[:i], strings.TrimSpace(list[i+1:])
		}
	}
	return "", strings.TrimSpace(list)
}

// parseForwardedFor returns the "for" parameter of an RFC 7239 Forwarded element, or
// "".
func parseForwardedFor(element string) string {
	for element != "" {
		var pair string
		element, pair = cutLastItem(element, ';')
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}
