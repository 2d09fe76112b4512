package scope

import (
	"slices"
	"sync"
	"sync/atomic"
)

// waitGraph guards which results each load awaits. It is one lock for the process, since
// loaders may read the caches of any Client. No other lock is taken under it.
var waitGraph sync.Mutex

// Result is one key's value while it is on its way.
type Result struct {
	By atomic.Pointer[Load] // nil until a loader has been called for it
}

// Await records that l waits for r, unless r's load may be waiting for l. Batches make
// cycles that their keys do not have:
//
//  1. One load has the categories 1 and 22, and another has 2 and 11.
//  2. The first reads 2, the parent of 22, and waits for the second.
//  3. The second reads 1, the parent of 11. It must load that for itself.
//
// A load awaits nothing when it begins, so the wait that would close a cycle always comes here.
func (l *Load) Await(r *Result) (safe bool) {
	waitGraph.Lock()
	defer waitGraph.Unlock()
	if by := r.By.Load(); by != nil && by.reachesLocked(l, map[*Load]bool{}) {
		return false
	}
	if l.awaits == nil {
		l.awaits = map[*Result]int{}
	}
	l.awaits[r]++
	return true
}

// Forget undoes an Await.
func (l *Load) Forget(r *Result) {
	waitGraph.Lock()
	defer waitGraph.Unlock()
	l.awaits[r]--
	if l.awaits[r] == 0 {
		delete(l.awaits, r)
	}
}

func (l *Load) reachesLocked(target *Load, visited map[*Load]bool) bool {
	if l == target {
		return true
	}
	visited[l] = true
	for r := range l.awaits {
		if by := r.By.Load(); by != nil && !visited[by] && by.reachesLocked(target, visited) {
			return true
		}
	}
	return false
}

// Recurs reports whether a load of these keys would repeat l, or a load that l is a part of.
// Then the keys themselves form a cycle.
func (l *Load) Recurs(c *Cache, keys map[string]bool) bool {
	for ; l != nil; l = l.Parent {
		if l.Cache == c && !l.ended.Load() && !slices.ContainsFunc(l.Keys, func(key string) bool { return !keys[key] }) {
			return true
		}
	}
	return false
}

// InBatchOf reports whether l is, or is a part of, a load of several of c's keys.
func (l *Load) InBatchOf(c *Cache) bool {
	for ; l != nil; l = l.Parent {
		if l.Cache == c && len(l.Keys) > 1 {
			return true
		}
	}
	return false
}
