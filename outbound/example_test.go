package outbound_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/outbound"
)

func ExampleNew() {
	api := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer api.Close()

	lim, err := core.New(core.Config{Rules: []core.Rule{
		{Name: "pace", Limit: core.LeakyBucket(100, time.Second, 1000)},
		{Name: "budget", Limit: core.FixedWindow(2, 24*time.Hour)},
	}})
	if err != nil {
		log.Fatal(err)
	}
	transport, err := outbound.New(lim, outbound.Config{Rules: []string{"pace", "budget"}})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport, Timeout: 10 * time.Second}

	for range 3 {
		response, err := client.Get(api.URL)
		if rejection, ok := errors.AsType[*outbound.RefusedError](err); ok {
			fmt.Println("rejected by", rejection.Decision.Rule)
		} else if err == nil {
			fmt.Println(response.Status)
			response.Body.Close()
		}
	}
	// Output:
	// 200 OK
	// 200 OK
	// rejected by budget
}
