package gate

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
)

// If a Go release renames these unexported types, isServerBody returns false for every
// body, and a slow upload delays its handler. Update the two constants in that case.
func TestIsServerBody_MatchesNetHTTPTypeNames(t *testing.T) {
	for expectHeader, expectedTypeName := range map[string]string{"": serverBodyTypeName, "100-continue": expectContinueBodyTypeName} {
		server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if actual := reflect.TypeOf(r.Body).String(); actual != expectedTypeName {
				t.Errorf("Expect = %q: the body's type is %s, expected %s", expectHeader, actual, expectedTypeName)
			}
			if !isServerBody(r.Body) || !isServerBody(&readAheadBody{source: r.Body}) {
				t.Errorf("isServerBody = false for %T, expected true", r.Body)
			}
			if isServerBody(http.MaxBytesReader(w, r.Body, 1)) {
				t.Error("isServerBody = true for http.MaxBytesReader, expected false")
			}
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusNoContent)
		}))
		client := server.Client()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, strings.NewReader("body"))
		if err != nil {
			t.Fatal(err)
		}
		if expectHeader != "" {
			request.Header.Set("Expect", expectHeader)
		}
		response, err := client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != http.StatusNoContent {
			t.Errorf("status = %d, expected the handler's 204", response.StatusCode)
		}
	}
}

func TestReadAheadBody_BuffersBoundedPrefix(t *testing.T) {
	for name, test := range map[string]struct {
		size                  int
		isChunked, hasExpect  bool
		expectedBufferedBytes int
	}{
		"small":             {size: 100, expectedBufferedBytes: 100},
		"at the limit":      {size: maxReadAheadBytes, expectedBufferedBytes: maxReadAheadBytes},
		"large":             {size: maxReadAheadBytes + 1, expectedBufferedBytes: 1},
		"large with Expect": {size: maxReadAheadBytes + 1, hasExpect: true, expectedBufferedBytes: 0},
		"large and chunked": {size: 2 * maxReadAheadBytes, isChunked: true, expectedBufferedBytes: maxReadAheadBytes + 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				text := strings.Repeat("abcdefg", test.size)[:test.size]
				source := strings.NewReader(text)
				r := httptest.NewRequest(http.MethodPost, "/", source)
				if test.isChunked {
					r.ContentLength = -1
				}
				if test.hasExpect {
					r.Header.Set("Expect", "100-continue")
				}
				body := startReadAhead(r)
				synctest.Wait()
				body.stop()
				if actual := test.size - source.Len(); actual != test.expectedBufferedBytes {
					t.Errorf("buffered %d bytes, expected %d", actual, test.expectedBufferedBytes)
				}
				if actual, err := io.ReadAll(r.Body); string(actual) != text || err != nil {
					t.Errorf("read %d bytes with error %v, expected the original %d bytes", len(actual), err, test.size)
				}
				body.release()
				if actual := totalReadAheadBytes.Load(); actual != 0 {
					t.Errorf("totalReadAheadBytes = %d after release, expected 0", actual)
				}
			})
		})
	}
}

func TestReadAheadBody_ResumesAfterTemporaryError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The source returns one byte, then a timeout, and then the remaining bytes.
		r := httptest.NewRequest(http.MethodPost, "/", iotest.TimeoutReader(iotest.OneByteReader(strings.NewReader("abc"))))
		body := startReadAhead(r)
		defer body.release()
		synctest.Wait()
		if actual, err := io.ReadAll(r.Body); string(actual) != "a" || !errors.Is(err, iotest.ErrTimeout) {
			t.Errorf("first read = %q, %v, expected a and the timeout", actual, err)
		}
		if actual, err := io.ReadAll(r.Body); string(actual) != "bc" || err != nil {
			t.Errorf("second read = %q, %v, expected bc and no error", actual, err)
		}
	})
}
