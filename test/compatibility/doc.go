// Package compatibility tests that the state in Redis stays compatible between releases.
// During a rolling upgrade, two releases read and write the same keys. The package contains
// only tests.
//
// format1_test.go and format2_test.go compare key names and values, byte for byte, with the
// formats in docs/redis-format.md. They check that the current code writes those bytes and
// that it reads them. earlier_release_test.go restores the keys that an earlier release
// wrote, from testdata/release, and checks the decisions that the current code makes on them.
//
// Never change a stored literal or a captured file to make a test pass: a failure here means
// that the code no longer works with existing data.
package compatibility
