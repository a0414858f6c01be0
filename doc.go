// Package ratelimit contains no code. Use package middleware for net/http, package
// ginlimit for gin, or package core to limit anything else.
package ratelimit
