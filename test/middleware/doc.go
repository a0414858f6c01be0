// Package middleware contains the black-box tests of both HTTP adapters, one subject to a
// file. The main end-to-end suite is middleware_test.go in the repository's root.
package middleware
