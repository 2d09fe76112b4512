package flight

// A purpose is why a flight exists.
type purpose uint8

const (
	demand  purpose = iota // a read has found nothing to serve in L1
	peek                   // the same, but it never loads
	recheck                // L1 has an entry, which L2 is to confirm
	reload                 // L1 has an entry, which is to be replaced
	write                  // a Set
)

// A state is what a flight is doing.
type state uint8

const (
	reading   state = iota // asking L2 for the value
	checking               // asking L2 whether that value's parts and late tags are unchanged
	claiming               // asking for the lease
	waiting                // for another process, which holds the lease
	queued                 // for a slot
	loading                // in the loader; a Set passes straight through
	tagging                // getting tokens for the tags that came with the value
	filling                // storing the value under the lease
	releasing              // giving the lease up, with no value to store
	done
	stateCount
)

// An event is what has happened to a flight.
type event uint8

const (
	// From Redis.
	hit         event = iota // L2 has a value that will do
	unverified               // it will do if its parts and late tags are unchanged
	miss                     // it has none that will do
	won                      // the lease is ours
	heldByOther              // it is another process's
	accepted                 // Redis has answered the tagging, the fill or the release
	unusable                 // Redis has not answered, or has refused

	// From this process.
	woken      // the holder has let go of the lease
	polled     // it is time to ask again
	granted    // a slot is free
	leaseOld   // a slot is free, but the lease may have lapsed in the queue
	loaded     // the loader has returned a value to store
	lateTagged // the same, with tags that the key did not tell
	dropped    // there will be nothing to store: the flight has failed, or nobody wants it
	eventCount
)

// An action is what the table must do for a flight after a step.
type action uint8

const (
	ignore  action = iota // the event means nothing in this state
	send                  // the exchange with Redis that the state calls for
	wait                  // for a wake-up or a poll
	enqueue               // for a slot
	load                  // call the loader
	land                  // end the flight
)

// maxRounds is how many holders a flight waits for, and how many unusable values it reads.
// Then it loads without a lease. Or else a failing source would put the fleet in single
// file, and another version of the program could keep a flight claiming for good.
const maxRounds = 2

// A machine is all that decides a flight's next step.
type machine struct {
	purpose purpose
	state   state
	lease   lease
	woken   bool  // a wake-up came during the last claim, whose reply may be older
	misses  uint8 // values that would not do, since the first claim
	// holders counts the holders met so far, also by the caller's earlier flights, so that
	// invalidations cannot keep it waiting. The runner counts them, since it has their names.
	holders uint8
}

// A lease is where a flight stands with Redis.
type lease uint8

const (
	unclaimed lease = iota // none is held, so nothing will be stored in L2
	leased
	offline // Redis has failed this flight once, and is not asked again
)

// step is the whole life of a flight. It does no I/O, reads no clock and allocates nothing.
func (m machine) step(e event) (machine, action) {
	switch m.state {
	case reading, checking, claiming:
		return m.lookUp(e)
	case waiting:
		switch e {
		case woken: // the holder has most likely stored a value, and a read costs less than a claim
			return m.enter(reading)
		case polled:
			return m.enter(claiming)
		case dropped:
			return m.enter(done)
		}
	case queued:
		switch {
		case e == leaseOld && m.lease == leased:
			return m.enter(claiming)
		case e == granted || e == leaseOld:
			return m.enter(loading)
		case e == dropped:
			return m.withLease(releasing)
		}
	case loading:
		switch e {
		case loaded:
			return m.withLease(filling)
		case lateTagged:
			return m.withLease(tagging)
		case dropped:
			return m.withLease(releasing)
		}
	case tagging, filling, releasing:
		switch {
		case e == unusable:
			m.lease = offline
			return m.enter(done)
		case e == dropped && m.state == tagging:
			return m.enter(releasing)
		case e == accepted && m.state == tagging:
			return m.enter(filling)
		case e == accepted:
			return m.enter(done)
		}
	}
	return m, ignore
}

// lookUp is step while a flight finds out who is to load.
func (m machine) lookUp(e event) (machine, action) {
	if e == woken {
		m.woken = m.state == claiming
		return m, ignore
	}
	next := m
	next.lease, next.woken = unclaimed, false
	switch e {
	case hit:
		return next.enter(done)
	case unverified:
		return next.enter(checking)
	case miss:
		return next.afterMiss()
	case won:
		next.lease = leased
		if m.purpose == write {
			return next.enter(loading)
		}
		return next.enter(queued)
	case heldByOther:
		switch {
		case m.holders > maxRounds:
			return next.enter(queued)
		case m.woken:
			return next.enter(reading)
		}
		return next.enter(waiting)
	case unusable:
		next.lease = offline
		if m.purpose == peek || m.purpose == write || m.purpose == recheck && m.state != claiming {
			return next.enter(done) // what L1 has is now served under the outage rule
		}
		return next.enter(queued)
	}
	return m, ignore
}

func (m machine) afterMiss() (machine, action) {
	if m.state != reading {
		m.misses++
	}
	switch {
	case m.purpose == peek:
		return m.enter(done)
	case m.misses > 2*maxRounds:
		return m.enter(queued)
	}
	return m.enter(claiming)
}

// withLease enters a state that needs the lease. Without one, the flight is done.
func (m machine) withLease(s state) (machine, action) {
	if m.lease != leased {
		return m.enter(done)
	}
	return m.enter(s)
}

var actionIn = [stateCount]action{
	reading: send, checking: send, claiming: send, waiting: wait, queued: enqueue,
	loading: load, tagging: send, filling: send, releasing: send, done: land,
}

func (m machine) enter(s state) (machine, action) {
	m.state = s
	return m, actionIn[s]
}
