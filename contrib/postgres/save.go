package tierpg

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// The one argument is a string, which every driver and ORM passes on as it is.
const saveSQL = `select tiercache_enqueue(prefix, cache, names)
	from json_to_recordset($1::text::json) as pending (prefix text, cache text, names bytea[])`

// These bound the size of a statement.
const (
	namesPerRow      = 1000
	rowsPerStatement = 16
)

// Save adds what the enclosing [tier.Client.InTx] will publish to the outbox. Call it
// with InTx's context, after the last write to a cache and before the commit. exec
// must run a statement in the transaction. After an error, roll back.
//
// InTx still publishes when it ends. [Relay] does so again, in case it could not.
func Save(ctx context.Context, exec func(ctx context.Context, query string, args ...any) error) error {
	if scope.Of(ctx).Tx == nil {
		return errors.New("tierpg: Save needs the context that Client.InTx gives to its work")
	}
	for rows := range slices.Chunk(rowsOf(tier.Pending(ctx)), rowsPerStatement) {
		text, err := json.Marshal(rows)
		if err == nil {
			err = exec(ctx, saveSQL, string(text))
		}
		if err != nil {
			return fmt.Errorf("tierpg: saving invalidations: %w", err)
		}
	}
	return nil
}

// A row is the arguments of one call to tiercache_enqueue.
type row struct {
	Prefix string   `json:"prefix"`
	Cache  string   `json:"cache"`
	Names  []string `json:"names"`
}

func rowsOf(pending []invalidation.Message) (rows []row) {
	for _, m := range pending {
		if m.Prefix == "" {
			continue // the caches are in-process, and end with a crash
		}
		if m.All {
			rows = append(rows, row{m.Prefix, m.Cache, nil})
		}
		for keys := range slices.Chunk(m.Keys, namesPerRow) {
			rows = append(rows, row{m.Prefix, m.Cache, asBytea(keys)})
		}
		for tags := range slices.Chunk(m.Tags, namesPerRow) {
			rows = append(rows, row{m.Prefix, "", asBytea(tags)})
		}
	}
	return rows
}

// asBytea spells names in hex, since they may hold bytes that text cannot.
func asBytea(names []string) []string {
	spelt := make([]string, len(names))
	for i, name := range names {
		spelt[i] = `\x` + hex.EncodeToString([]byte(name))
	}
	return spelt
}
