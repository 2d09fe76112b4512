package flight

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	stateNames = [stateCount]string{"reading", "checking", "claiming", "waiting", "queued", "loading", "tagging", "filling", "releasing", "done"}
	eventNames = [eventCount]string{
		"hit", "unverified", "miss", "won", "heldByOther", "accepted", "unusable",
		"woken", "polled", "granted", "leaseOld", "loaded", "lateTagged", "dropped",
	}
)

type moves map[event]state

// check tries every event. One that is not listed must be ignored.
func check(t *testing.T, from machine, want moves) {
	t.Helper()
	for e := range eventCount {
		next, act := from.step(e)
		wantState, listed := want[e]
		wantAction := map[state]action{waiting: wait, queued: enqueue, loading: load, done: land}[wantState]
		switch {
		case !listed:
			wantState, wantAction = from.state, ignore
		case wantAction == ignore:
			wantAction = send
		}
		assert.Equal(t, []any{stateNames[wantState], wantAction}, []any{stateNames[next.state], act},
			"%+v on %s", from, eventNames[e])
	}
}

func TestEveryStateAndEvent(t *testing.T) {
	lookUp := moves{hit: done, unverified: checking, miss: claiming, won: queued, heldByOther: waiting, unusable: queued}
	withLease := [stateCount]moves{
		reading: lookUp, checking: lookUp, claiming: lookUp,
		waiting:   {woken: reading, polled: claiming, dropped: done},
		queued:    {granted: loading, leaseOld: claiming, dropped: releasing},
		loading:   {loaded: filling, lateTagged: tagging, dropped: releasing},
		tagging:   {accepted: filling, dropped: releasing, unusable: done},
		filling:   {accepted: done, unusable: done},
		releasing: {accepted: done, unusable: done},
		done:      {},
	}
	for s, want := range withLease {
		check(t, machine{purpose: demand, state: state(s), lease: leased}, want)
		check(t, machine{purpose: reload, state: state(s), lease: leased}, want)
	}
	for _, l := range []lease{unclaimed, offline} {
		check(t, machine{state: queued, lease: l}, moves{granted: loading, leaseOld: loading, dropped: done})
		check(t, machine{state: loading, lease: l}, moves{loaded: done, lateTagged: done, dropped: done})
	}
}

func TestEachPurpose(t *testing.T) {
	for _, s := range []state{reading, checking} {
		check(t, machine{purpose: peek, state: s}, moves{hit: done, unverified: checking, miss: done, won: queued, heldByOther: waiting, unusable: done})
		check(t, machine{purpose: recheck, state: s}, moves{hit: done, unverified: checking, miss: claiming, won: queued, heldByOther: waiting, unusable: done})
	}
	check(t, machine{purpose: recheck, state: claiming}, moves{hit: done, unverified: checking, miss: claiming, won: queued, heldByOther: waiting, unusable: queued})
	check(t, machine{purpose: write, state: claiming}, moves{hit: done, unverified: checking, miss: claiming, won: loading, heldByOther: waiting, unusable: done})
}

func after(m machine, events ...event) machine {
	for _, e := range events {
		m, _ = m.step(e)
	}
	return m
}

func TestAWakeUpThatOvertakesAClaimIsNotLost(t *testing.T) {
	assert.Equal(t, reading, after(machine{}, miss, woken, heldByOther).state)
	assert.Equal(t, waiting, after(machine{}, miss, woken, heldByOther, miss, heldByOther).state, "it is used once")
	assert.Equal(t, waiting, after(machine{}, woken, miss, heldByOther).state, "the claim was sent after it")
}

func TestAFlightStopsAskingForTheLease(t *testing.T) {
	assert.Equal(t, machine{state: queued, holders: maxRounds + 1}, after(machine{holders: maxRounds + 1}, miss, heldByOther))
	assert.Equal(t, claiming, after(machine{}, miss, miss, miss, miss, miss).state)
	assert.Equal(t, queued, after(machine{}, miss, miss, miss, miss, miss, miss).state)
}

func TestALeaseIsHeldOnlyFromAClaimThatWon(t *testing.T) {
	assert.Equal(t, leased, after(machine{}, miss, won).lease)
	assert.Equal(t, unclaimed, after(machine{}, miss, won, leaseOld, heldByOther).lease)
	assert.Equal(t, offline, after(machine{}, miss, won, leaseOld, unusable).lease)
}

func TestAStepAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, func() { after(machine{}, miss, won, granted, loaded, accepted) }))
}
