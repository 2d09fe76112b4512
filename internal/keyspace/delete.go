package keyspace

import (
	"context"

	"github.com/tiercache/tiercache/internal/pipe"
)

// Delete removes Redis keys, and with them their leases. It returns the indexes
// of those that may still be there, and why.
func (s *Store) Delete(ctx context.Context, keys []string) (failed []int, err error) {
	ops := make([]pipe.Op, len(keys))
	for i, key := range keys {
		ops[i] = pipe.Op{Kind: pipe.Delete, Key: key}
	}
	abandoned := s.pipe.Do(ctx, pipe.WriteLane, ops)
	for i := range ops {
		switch {
		case abandoned != nil:
			failed, err = append(failed, i), abandoned
		case ops[i].Err != nil:
			failed, err = append(failed, i), ops[i].Err
		}
	}
	return failed, err
}

// DeleteKeys is Delete for a caller that needs only the error, such as a Sweep.
func (s *Store) DeleteKeys(ctx context.Context, keys []string) error {
	_, err := s.Delete(ctx, keys)
	return err
}
