package keyspace

import (
	"context"
	"strings"

	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/xfetch"
)

// outdateScript takes an xfetch.WriteID, and deletes the value if it is still that one. A
// lease on it stays for the time that it has left.
var outdateScript = pipe.NewScript(leaseFields + `
if writeOf(head) ~= ARGV[1] then return '' end
local state = stateOf(head)
local ends = (state == 'L' or state == 'W') and endOf(head)
local left = ends and call('PTTL', key) - ends
call('DEL', key)
if left and left > 0 and left <= leaseMs then
	call('SET', key, state .. tokenOf(head) .. string.format(endFormat, 0), 'PX', string.format('%d', left))
end
return ''
`)

var outdateTokenScript = pipe.NewScript(`
if call('GET', key) == ARGV[1] then call('DEL', key) end
return ''
`)

// Headers returns the first xfetch.HeaderSize bytes of each Redis key, which is all of a
// tag's token, and nothing for a key that is absent.
func (s *Store) Headers(ctx context.Context, keys []string) ([]string, error) {
	ops := make([]pipe.Op, len(keys))
	for i, key := range keys {
		ops[i] = pipe.Op{Kind: pipe.Command, Key: key, Args: []any{"getrange", key, 0, xfetch.HeaderSize - 1}}
	}
	if err := s.pipe.DoAll(ctx, ops...); err != nil {
		return nil, err
	}
	headers := make([]string, len(ops))
	for i := range ops {
		headers[i] = ops[i].Text
	}
	return headers, nil
}

// Outdate reads the positions of entries and tokens, and deletes those that older picks,
// unless they have been written again since.
func (s *Store) Outdate(ctx context.Context, keys []string, older func([]xfetch.Position) ([]bool, error)) error {
	headers, err := s.Headers(ctx, keys)
	if err != nil {
		return err
	}
	positions, deletes := make([]xfetch.Position, len(keys)), make([]pipe.Op, len(keys))
	for i, key := range keys {
		script, read, position := outdateScript, xfetch.WriteID(headers[i]), xfetch.PositionOf
		if strings.HasPrefix(key, s.TagPrefix()) {
			script, read, position = outdateTokenScript, headers[i], tokenPosition
		}
		if read != "" {
			positions[i], deletes[i] = position(headers[i]), pipe.Op{Kind: pipe.Eval, Key: key, Script: script, Args: []any{read}}
		}
	}
	picked, err := older(positions)
	if err != nil {
		return err
	}
	var ops []pipe.Op
	for i := range deletes {
		if picked[i] && deletes[i].Script != nil {
			ops = append(ops, deletes[i])
		}
	}
	return s.pipe.DoAll(ctx, ops...)
}
