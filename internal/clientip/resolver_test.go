package clientip

import (
	"net/http"
	"net/netip"
	"testing"
)

func resolveClient(t testing.TB, header, peer string, headerValues ...string) netip.Addr {
	resolver := Resolver{Header: header}
	for _, proxy := range []string{"10.0.0.0/8", " fd00::/8 ", "::ffff:172.16.0.0/108", "192.168.0.1", "64:ff9b::198.18.0.0/112"} {
		if err := resolver.Trust(proxy); err != nil {
			t.Fatal(err)
		}
	}
	return resolver.ClientAddr(&http.Request{RemoteAddr: peer, Header: http.Header{header: headerValues}})
}

func TestAppendKey_NormalizesEquivalentAddresses(t *testing.T) {
	for expected, forms := range map[string][]string{
		"203.0.113.7": {"203.0.113.7", "203.0.113.7:5001", "::ffff:203.0.113.7", "[::ffff:cb00:7107]:1", "64:ff9b::203.0.113.7",
			"2001:0:4136:e378:8000:63bf:34ff:8ef8", "2001:0:5ef5:79fd:0:1:34ff:8ef8"},
		"203.0.113.8":          {"2001:0:4136:e378:8000:63bf:34ff:8ef7"},
		"2002:cb00:7107::/48":  {"2002:cb00:7107:1::1", "2002:cb00:7107:2::1"},
		"64:ff9b:1::cb00:7107": {"64:ff9b:1::203.0.113.7"},
		"2001:db8::/64":        {"2001:db8::1", "[2001:db8::1]", "[2001:db8::1]:443", "2001:DB8:0:0:ffff::2", "[2001:db8::1%eth0]:1"},
		"unknown":              {"", "@", "[", "[]:1", "203.0.113", "203.0.113.007", "example.com:80"},
	} {
		for _, text := range forms {
			if actual := string(AppendKey(nil, parseAddr(text), 64)); actual != expected {
				t.Errorf("%q has key %s, expected %s", text, actual, expected)
			}
		}
	}
}

func TestClientAddr_SkipsTrustedProxies(t *testing.T) {
	const (
		xForwardedFor = "X-Forwarded-For"
		forwarded     = "Forwarded"
		proxy         = "10.0.0.1:1"
	)
	for _, test := range []struct {
		header, peer string
		headerValues []string
		expected     string
	}{
		{xForwardedFor, "192.0.2.1:1", []string{"203.0.113.7"}, "192.0.2.1"},
		{xForwardedFor, "@", []string{"203.0.113.7"}, "invalid IP"},
		{xForwardedFor, "[64:ff9b::198.18.0.1]:1", []string{"203.0.113.7, 64:ff9b::198.18.0.2"}, "203.0.113.7"},
		{xForwardedFor, "[64:ff9b::10.0.0.1]:1", []string{"203.0.113.7"}, "203.0.113.7"},
		{xForwardedFor, "198.18.0.1:1", []string{"203.0.113.7"}, "198.18.0.1"},
		{xForwardedFor, "[2002:a00:1::1]:1", []string{"203.0.113.7"}, "2002:a00:1::1"},
		{xForwardedFor, "[2001::f5ff:fffe]:1", []string{"203.0.113.7"}, "2001::f5ff:fffe"},
		{xForwardedFor, proxy, nil, "10.0.0.1"},
		{xForwardedFor, "[fd00::1%eth0]:1", []string{"203.0.113.7"}, "203.0.113.7"},
		{xForwardedFor, "172.16.0.9:1", []string{"203.0.113.7,192.168.0.1"}, "203.0.113.7"},
		{xForwardedFor, proxy, []string{"198.51.100.9", "203.0.113.7 ,, ", "", "10.0.0.2"}, "203.0.113.7"},
		{xForwardedFor, proxy, []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		{xForwardedFor, proxy, []string{"198.51.100.9, unknown, 10.0.0.2"}, "10.0.0.2"},
		{forwarded, proxy, []string{`for=198.51.100.9, proto=https;For="[2001:db8::1]:443";by=x, for=10.0.0.2`}, "2001:db8::1"},
		{forwarded, proxy, []string{`for="open, for=203.0.113.7`}, "203.0.113.7"},
		{forwarded, proxy, []string{`for=203.0.113.7;host="a\",for=198.51.100.9;for=198.51.100.9"`}, "203.0.113.7"},
		{forwarded, proxy, []string{`for=203.0.113.7;host="a\\"`}, "203.0.113.7"},
		{forwarded, proxy, []string{`for=198.51.100.9, for=_hidden`}, "10.0.0.1"},
		{forwarded, proxy, []string{`for=198.51.100.9, proto=https`}, "10.0.0.1"},
	} {
		if actual := resolveClient(t, test.header, test.peer, test.headerValues...).String(); actual != test.expected {
			t.Errorf("%s %q from %s: client = %s, expected %s", test.header, test.headerValues, test.peer, actual, test.expected)
		}
	}
}

func FuzzClientAddr_IgnoresSpoofedHeaders(f *testing.F) {
	for _, seed := range []string{"", "198.51.100.9", `for="`, `for="\`, `a="b,c";for="[::1]:1"`, "[::1%", "10.0.0.5,"} {
		f.Add(seed)
	}
	expected := netip.MustParseAddr("203.0.113.7")
	f.Fuzz(func(t *testing.T, spoofed string) {
		for header, appended := range map[string]string{
			"X-Forwarded-For": "203.0.113.7, 10.0.0.2",
			"Forwarded":       `for="203.0.113.7:1";proto=https, for=10.0.0.2`,
		} {
			for _, headerValues := range [][]string{{spoofed + ", " + appended}, {spoofed, appended}} {
				if actual := resolveClient(t, header, "10.0.0.1:1", headerValues...); actual != expected {
					t.Errorf("%s %q: client = %v, expected %v", header, headerValues, actual, expected)
				}
			}
			if actual := resolveClient(t, header, "10.0.0.1:1", spoofed); !actual.IsValid() || actual.Zone() != "" || actual.Is4In6() {
				t.Errorf("%s %q gives %v, which is not canonical", header, spoofed, actual)
			}
		}
	})
}

func FuzzCanonicalIPv4Host_MatchesAppendKey(f *testing.F) {
	for _, seed := range []string{
		"203.0.113.7:1", "0.0.0.0:", "255.255.255.255:x", "256.0.0.1:1", "1.2.3.04:1", "00.1.2.3:1", "1.2.3:1", "1.2.3.4.5:1",
		"1..2.3:1", "18446744073709551617.2.3.4:1", "1.2.3.:1", "1.2.3.4", "1.2.3.4:1:2", "[2001:db8::1]:1", "1:2::3", "@", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, peer string) {
		actual := CanonicalIPv4Host(peer)
		expected := string(AppendKey(nil, parseAddr(peer), 64))
		if actual != expected && (actual != "" || peer == expected+":1" && parseAddr(peer).Is4()) {
			t.Errorf("%q has key %s, expected %s", peer, actual, expected)
		}
	})
}

func TestLooksProxied_NeedsPrivatePeerAndHeader(t *testing.T) {
	for peer, expected := range map[string]bool{
		"10.0.0.1:1": true, "127.0.0.1:1": true, "172.16.0.1:1": true, "192.168.0.1:1": true, "[fd00::1]:1": true, "[::1]:1": true, "@": true,
		"203.0.113.7:1": false, "192.0.2.1:1": false, "[2001:db8::1]:1": false,
	} {
		forwardedRequest := &http.Request{RemoteAddr: peer, Header: http.Header{"X-Real-Ip": {"203.0.113.9"}}}
		actual := LooksProxied(forwardedRequest)
		withoutHeader := LooksProxied(&http.Request{RemoteAddr: peer})
		if actual != expected || withoutHeader {
			t.Errorf("%s: LooksProxied = %v with a header and %v without, expected %v and false", peer, actual, withoutHeader, expected)
		}
	}
}
