// Package acceptance tests the library from a user's perspective: installed into another module,
// behind nginx, with third-party routers and clients, and as described in the docs. It is a
// separate module, so that its dependencies stay out of users' builds.
package acceptance
