package flight

import "time"

// keysPerPoll is how many keys a table may poll per interval.
const keysPerPoll = 1000

// waitLocked parks a flight whose lease another process holds.
func (t *Table[K, V]) waitLocked(f *flight[K, V]) {
	t.waiting.insert(f, nil)
	if f.waiters == 0 || !f.current { // nobody needs it to wait, or nothing would wake it
		t.dropLocked(f, nil)
		return
	}
	parked := t.parkLocked(f, t.Trust.Now())
	if parked && !t.polling {
		t.polling = true
		time.AfterFunc(t.group.PollInterval*time.Duration(1+t.inState[claiming]/keysPerPoll), t.poll)
	}
}

// meetHolderLocked counts the holder that a claim has found.
func (t *Table[K, V]) meetHolderLocked(f *flight[K, V], now time.Duration) {
	if !f.metHolder && f.waiters > 0 {
		t.Counters.LeaseWaits.Add(1)
	}
	f.metHolder = true
	if f.remote.Holder != f.lastHolder {
		f.lastHolder = f.remote.Holder
		f.holders++
	}
	if now >= f.waitsUntil {
		f.holders = maxRounds + 1
	}
}

func (t *Table[K, V]) poll() {
	t.mu.Lock()
	defer t.unlock()
	t.polling = false
	for t.waiting.front != nil {
		t.advanceLocked(t.waiting.front, polled)
	}
}

// wake tells flights that their keys' leases have ended.
func (t *Table[K, V]) wake(names []string) {
	t.mu.Lock()
	defer t.unlock()
	for _, name := range names {
		if f := t.flights[name]; f != nil {
			t.advanceLocked(f, woken)
		}
	}
}
