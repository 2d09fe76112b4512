package bus

import (
	"context"
	"math/rand/v2"

	"github.com/tiercache/tiercache/internal/pipe"
)

// A submission is one caller's part of a draft.
type submission struct {
	draft
	bytes int

	done chan struct{} // closed once the rest is set
	ack  ack
	err  error
}

// submit sends a draft, as one with those of concurrent callers if it is small.
func (b *Bus) submit(ctx context.Context, l draft) (ack, error) {
	s := &submission{draft: l, done: make(chan struct{})}
	for i := range l.targets {
		s.bytes += wireBytes(l.targets, i)
	}
	if s.bytes > splitBodyBytes/4 {
		l.id = rand.Uint64()
		return b.send(ctx, l)
	}
	select {
	case b.submissions <- s:
	case <-b.stopped:
		return ack{}, pipe.ErrClosed
	case <-ctx.Done():
		return ack{}, ctx.Err()
	}
	if err := receive(ctx, s.done); err != nil {
		return ack{}, err
	}
	return s.ack, s.err
}

// sendForever has one draft on its way at a time, of all that gathered during the last.
func (b *Bus) sendForever(ctx context.Context) {
	for {
		select {
		case first := <-b.submissions:
			submissions, l := b.gather([]*submission{first}), draft{id: rand.Uint64()}
			for _, s := range submissions {
				l.targets, l.writes = append(l.targets, s.targets...), append(l.writes, s.writes...)
			}
			r, err := b.send(ctx, l)
			if pipe.Unhealthy(err) {
				submissions = b.gather(submissions) // or those who wait would sit through a second timeout
			}
			for _, s := range submissions {
				s.ack, s.err = r, err
				close(s.done)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (b *Bus) gather(submissions []*submission) []*submission {
	for bytes := 0; bytes < splitBodyBytes/2; {
		select {
		case s := <-b.submissions:
			submissions, bytes = append(submissions, s), bytes+s.bytes
		default:
			return submissions
		}
	}
	return submissions
}
