package admin

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
)

const (
	maxBodyBytes  = 1 << 20
	formMediaType = "application/x-www-form-urlencoded"
	jsonMediaType = "application/json"
)

// readFields returns the fields of the URL's query and of a POST body. A field in the
// body overrides the same field in the URL. Errors never quote the input, because it
// may contain an API key.
func readFields(w http.ResponseWriter, r *http.Request) (url.Values, error) {
	fields, err := url.ParseQuery(r.URL.RawQuery)
	switch {
	case err != nil:
		return nil, newBadRequestError("the URL's query is not correctly percent-encoded")
	case fields.Has("secret"):
		return nil, newBadRequestError("secret: send it in the body of a POST, because URLs are logged")
	case r.Method != http.MethodPost:
		return fields, nil
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	bodyFields, err := readBodyFields(r)
	maps.Copy(fields, bodyFields)
	return fields, err
}

func readBodyFields(r *http.Request) (url.Values, error) {
	// A Content-Type that cannot be parsed is treated like an unsupported type.
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case mediaType == formMediaType:
		err := r.ParseForm() // keeps the parsed form if Authorize has already read the body
		return r.PostForm, convertBodyError(err, "a percent-encoded form")
	case mediaType == jsonMediaType:
		fields, err := readJSONFields(r.Body)
		return fields, convertBodyError(err, "a JSON object whose values are strings")
	case r.ContentLength != 0:
		return nil, newBadRequestError("the body's Content-Type must be %s or %s", formMediaType, jsonMediaType)
	}
	return nil, nil
}

func readJSONFields(body io.Reader) (url.Values, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	var object map[string]string
	err = json.Unmarshal(data, &object)
	fields := url.Values{}
	for name, value := range object {
		fields.Set(name, value)
	}
	return fields, err
}

// convertBodyError replaces err, which may quote the body, with a 400 error that does
// not. It returns nil if err is nil.
func convertBodyError(err error, expectedFormat string) error {
	_, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case isTooLarge:
		return newBadRequestError("the body is larger than %d MiB", maxBodyBytes>>20)
	case err != nil:
		return newBadRequestError("the body is not %s", expectedFormat)
	}
	return nil
}
