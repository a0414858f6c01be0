package requestkey

import (
	"log/slog"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/stringarena"
)

const (
	ipPrefix = "ip:"
	// keyBufferBytes is the size of the stack buffers. A longer key costs an allocation.
	keyBufferBytes = 128
	// ipKeyBufferBytes is enough for ipPrefix and any IPv6 network.
	ipKeyBufferBytes = 64
)

// A Source is the input from which the keys of one request are built.
type Source[C any] struct {
	Request *http.Request
	// CallbackArg is passed to the user's callbacks.
	CallbackArg C
	// ResolvedClient is the client's address if it was resolved through trusted
	// proxies or inherited from outer middleware. If it is invalid, the client is the
	// connecting peer.
	ResolvedClient netip.Addr
	// Router must be set if [Strategy.NeedsRoute] is true.
	Router Router[C]
}

// A Router finds the route of the request that a callback argument refers to.
type Router[C any] interface {
	// Route returns the matched route. pattern is empty if no route matched, and
	// method is empty if pattern alone identifies the route.
	Route(c C) (method, pattern string)
}

// A Builder builds the keys of one middleware instance. It is safe for concurrent use
// once its fields are set.
type Builder[C any] struct {
	// IPv6PrefixBits is how many leading bits of an IPv6 address identify a client.
	IPv6PrefixBits int
	// TrustsProxies disables the warning about a proxy that is not trusted.
	TrustsProxies bool
	// Logger returns the logger for that warning.
	Logger func() *slog.Logger

	hasWarned atomic.Bool
}

// Build returns the key of source under strategy, which must be valid. The key is
// stored in arena unless it is a constant.
func (b *Builder[C]) Build(strategy *Strategy[C], source *Source[C], arena *stringarena.Arena) string {
	switch strategy.kind {
	case kindConstant:
		return strategy.prefix
	case kindIP:
		return b.buildIPKey(source, arena)
	}
	var buffer [keyBufferBytes]byte
	if strategy.kind == kindCombined {
		return arena.Copy(b.appendCombinedKey(buffer[:0], strategy.parts, source))
	}
	return arena.Copy(b.appendSimpleKey(buffer[:0], strategy, source))
}

// ClientAddr returns the client's address, which is invalid if the client has no IP
// address.
func (b *Builder[C]) ClientAddr(source *Source[C]) netip.Addr {
	if source.ResolvedClient.IsValid() {
		return source.ResolvedClient
	}
	b.warnIfProxied(source.Request)
	return clientip.PeerAddr(source.Request)
}

// buildIPKey has a fast path for a directly connected IPv4 client, whose address is
// copied from RemoteAddr without being parsed and formatted again.
func (b *Builder[C]) buildIPKey(source *Source[C], arena *stringarena.Arena) string {
	if !source.ResolvedClient.IsValid() {
		if host := clientip.CanonicalIPv4Host(source.Request.RemoteAddr); host != "" {
			b.warnIfProxied(source.Request)
			return arena.Concat(ipPrefix, host)
		}
	}
	var buffer [ipKeyBufferBytes]byte
	return arena.Copy(b.appendIPKey(buffer[:0], source))
}

func (b *Builder[C]) appendIPKey(dst []byte, source *Source[C]) []byte {
	return clientip.AppendKey(append(dst, ipPrefix...), b.ClientAddr(source), b.IPv6PrefixBits)
}

// appendCombinedKey appends "[part|part]". The result cannot collide with another key:
// no simple key starts with '[', and each '|' or '\' inside a part is escaped.
func (b *Builder[C]) appendCombinedKey(dst []byte, parts []Strategy[C], source *Source[C]) []byte {
	separator := byte('[')
	for i := range parts {
		dst = append(dst, separator)
		separator = '|'
		var buffer [keyBufferBytes]byte
		for _, char := range b.appendSimpleKey(buffer[:0], &parts[i], source) {
			if char == '|' || char == '\\' {
				dst = append(dst, '\\')
			}
			dst = append(dst, char)
		}
	}
	return append(dst, ']')
}

// appendSimpleKey appends the key of a strategy that is not combined.
func (b *Builder[C]) appendSimpleKey(dst []byte, strategy *Strategy[C], source *Source[C]) []byte {
	switch strategy.kind {
	case kindConstant:
		return append(dst, strategy.prefix...)
	case kindRoute:
		dst = append(dst, strategy.prefix...)
		if strategy.callback != nil {
			return appendRoute(dst, "", strategy.callback(source.CallbackArg))
		}
		method, pattern := source.Router.Route(source.CallbackArg)
		return appendRoute(dst, method, pattern)
	case kindIdentity:
		if id := strategy.callback(source.CallbackArg); id != "" {
			return append(append(dst, strategy.prefix...), id...)
		}
	case kindHeader:
		prefixed := append(dst, strategy.prefix...) //nolint:gocritic // dst is reused below if the header is missing
		if key := appendHeaderHash(prefixed, source.Request, strategy.headerName); len(key) > len(prefixed) {
			return key
		}
	}
	// An empty identity or header falls back to the address, so that anonymous clients
	// neither bypass the limit nor share one key.
	return b.appendIPKey(dst, source)
}

func appendRoute(dst []byte, method, pattern string) []byte {
	switch {
	case pattern == "":
		return append(dst, "unmatched"...)
	case method != "":
		dst = append(append(dst, method...), ' ')
	}
	return append(dst, pattern...)
}

// warnIfProxied logs a warning, once for each Builder, if r appears to come from a
// reverse proxy although no proxy is trusted.
func (b *Builder[C]) warnIfProxied(r *http.Request) {
	if b.TrustsProxies || b.hasWarned.Load() || !clientip.LooksProxied(r) || b.hasWarned.Swap(true) {
		return
	}
	b.Logger().Warn("ratelimit: a private peer sends forwarding headers but no proxy is trusted, so all its clients share one key; if it is your proxy, add TrustProxies",
		"peer", r.RemoteAddr)
}
