package clientip

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Addresses in these networks embed an IPv4 client's address, so a /64 prefix does not
// identify one client.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48") // the operator chooses the IPv4 address's offset
	teredo     = netip.MustParsePrefix("2001::/32")
	sixToFour  = netip.MustParsePrefix("2002::/16") // each IPv4 address has a /48
)

// unwrapNAT64 returns the IPv4 address that is embedded in a NAT64 address. It returns
// any other address unchanged.
func unwrapNAT64(addr netip.Addr) netip.Addr {
	if !addr.Is6() || !nat64.Contains(addr) {
		return addr
	}
	bytes := addr.As16()
	return netip.AddrFrom4([4]byte(bytes[12:]))
}

// parseAddr parses an address that may have brackets, a port and a zone, and returns it
// in canonical form: without a zone, and not IPv4-mapped. The result is invalid if text
// is not an IP address.
func parseAddr(text string) netip.Addr {
	if inner, isBracketed := strings.CutPrefix(text, "["); isBracketed {
		end := strings.LastIndexByte(inner, ']')
		if end < 0 {
			return netip.Addr{}
		}
		text = inner[:end]
	} else if colon := strings.IndexByte(text, ':'); colon >= 0 && colon == strings.LastIndexByte(text, ':') {
		text = text[:colon]
	}
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Is4() {
		return addr
	}
	return addr.WithZone("").Unmap()
}

// Networks is a set of IP networks.
type Networks []netip.Prefix

// Add adds a CIDR or a single address.
func (n *Networks) Add(text string) error {
	text = strings.TrimSpace(text)
	network, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		network = netip.PrefixFrom(addr, addr.BitLen())
		err = nil
	}
	if err != nil {
		return fmt.Errorf("%q is neither a CIDR such as 10.0.0.0/8 nor an IP address", text)
	}
	if network.Addr().Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	*n = append(*n, network)
	return nil
}

// Contains reports whether any network contains addr, or the IPv4 address that is
// embedded in addr by NAT64.
func (n Networks) Contains(addr netip.Addr) bool {
	unwrapped := unwrapNAT64(addr)
	return slices.ContainsFunc(n, func(network netip.Prefix) bool {
		return network.Contains(addr) || unwrapped != addr && network.Contains(unwrapped)
	})
}

// AppendKey appends the text that identifies the client at addr in a rate-limit key. An
// IPv6 client can use any address in its network, so it is identified by the first
// ipv6Bits bits. An invalid address becomes "unknown".
func AppendKey(dst []byte, addr netip.Addr, ipv6Bits int) []byte {
	addr = unwrapNAT64(addr)
	switch {
	case !addr.IsValid():
		return append(dst, "unknown"...)
	case addr.Is4() || ipv6Bits == 128 || localNAT64.Contains(addr):
		return addr.AppendTo(dst)
	case teredo.Contains(addr):
		bytes := addr.As16() // the last 4 bytes are the client's IPv4 address, inverted
		return netip.AddrFrom4([4]byte{^bytes[12], ^bytes[13], ^bytes[14], ^bytes[15]}).AppendTo(dst)
	case sixToFour.Contains(addr):
		ipv6Bits = 48
	}
	return netip.PrefixFrom(addr, ipv6Bits).Masked().AppendTo(dst)
}

// PeerAddr returns the address of the connecting peer, which is invalid if the peer has
// no IP address.
func PeerAddr(r *http.Request) netip.Addr { return parseAddr(r.RemoteAddr) }

// CanonicalIPv4Host returns the host of a remoteAddr such as "192.0.2.1:443", which is
// the form that net/http produces for IPv4. The result equals what [AppendKey] would
// append. It returns "" for any other form.
func CanonicalIPv4Host(remoteAddr string) string {
	end := -1
	for _, separator := range [...]byte{'.', '.', '.', ':'} {
		start := end + 1
		octet := 0
		for end = start; end < len(remoteAddr) && remoteAddr[end]-'0' <= 9; end++ {
			octet = octet*10 + int(remoteAddr[end]-'0')
		}
		digitCount := end - start
		if end == len(remoteAddr) || remoteAddr[end] != separator || digitCount == 0 || digitCount > 3 || octet > 255 || digitCount > 1 && remoteAddr[start] == '0' {
			return ""
		}
	}
	if strings.IndexByte(remoteAddr[end+1:], ':') >= 0 {
		return ""
	}
	return remoteAddr[:end]
}
