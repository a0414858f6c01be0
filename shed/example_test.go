package shed_test

import (
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/shed"
)

func ExampleShedder_Admit() {
	s := shed.New(shed.Config{})
	resize := func() error { return nil }

	job := func() error {
		ticket, ok := s.Admit(shed.Normal)
		if !ok {
			return errors.New("overloaded")
		}
		defer ticket.Discard() // on an error or a panic
		if err := resize(); err != nil {
			return err
		}
		ticket.Done("resize")
		return nil
	}
	fmt.Println(job(), s.Stats().Admitted)
	// Output: <nil> 1
}
