// Package local authorizes the examples' admin page.
package local

import (
	"net/http"
	"net/netip"
	"net/url"
)

// IsLocalRequest reports whether both r's peer address and its Host header are loopback. The Host
// check prevents DNS rebinding, in which a web page points its own domain at 127.0.0.1.
func IsLocalRequest(r *http.Request) bool { return isLoopback(r.RemoteAddr) && isLoopback(r.Host) }

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}
