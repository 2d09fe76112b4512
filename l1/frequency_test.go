//go:build !race

// ristretto gathers hits in a sync.Pool, which the race detector empties at random,
// so it learns no frequencies under -race. `make test` runs this package both ways.

package l1

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAScanDoesNotPushOutHotKeys(t *testing.T) {
	const hot = 300
	table := newTable(t, 1<<20) // about 1,000 entries
	read := func(key int) {
		if table.Get(key) == nil {
			put(table, key, 0, 700)
			table.store.settle()
		}
	}
	next := hot
	for range 30 {
		for key := range hot {
			read(key)
			read(next)
			next++
		}
	}
	for range 5000 {
		read(next)
		next++
	}
	kept := 0
	for key := range hot {
		if table.Get(key) != nil {
			kept++
		}
	}
	assert.Greater(t, kept, hot*9/10)
}
