// Package history holds the history checker: a test in which several Clients use
// every read and write on a versioned source while a seeded schedule injects faults,
// and each read is checked against the promises of no stale read and of equal values.
// It reads rows, views two levels deep, lists that their loader tags, and rows from a
// lagging replica whose Sets race. Its failovers lose acknowledged writes.
//
// `make test` runs it for seconds, `make soak` for longer, and `make mutants` shows
// that it fails when a mechanism is removed.
package history
