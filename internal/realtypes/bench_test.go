package realtypes

import (
	"maps"
	"math/big"
	"strconv"
	"testing"
	"time"

	"github.com/go-redis/cache/v9"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/value"
)

type (
	product struct {
		ID          int64
		Name, Brand string
		Price       float64
		InStock     bool
		Updated     time.Time
		Tags        []string
	}
	invoice struct {
		ID, Customer    uuid.UUID
		Issued, Due     time.Time
		Labels          map[string]string
		Net, Tax, Total decimal.Decimal
		Lines           []invoiceLine
	}
	invoiceLine struct {
		Product      uuid.UUID
		Text         string
		Price, Total decimal.Decimal
	}
	pgRow struct {
		ID          pgtype.UUID
		Name, Email pgtype.Text
		Age         pgtype.Int4
		Balance     pgtype.Numeric
		Created     pgtype.Timestamptz
		Roles       []string
	}
	document struct {
		Title   string
		Headers map[string][]string
		Grid    [][]float64
		JSONB   map[string]any
	}
)

// BenchmarkCopy sets the copy of an L1 hit beside the decoding with which go-redis/cache serves one.
func BenchmarkCopy(b *testing.B) {
	price, text := decimal.RequireFromString("1219.99"), pgtype.Text{String: "ann@example.com", Valid: true}
	line := invoiceLine{id, "A product", price, price}
	benchCopy(b, "plain", product{1, "A product", "A brand", 19.99, true, utc, []string{"new", "sale"}})
	benchCopy(b, "decimals", invoice{id, id, utc, utc, map[string]string{"a": "b", "c": "d"}, price, price, price, []invoiceLine{line, line, line}})
	benchCopy(b, "pgtype", pgRow{
		pgtype.UUID{Bytes: id, Valid: true}, text, text, pgtype.Int4{Int32: 40, Valid: true},
		pgtype.Numeric{Int: big.NewInt(1250), Exp: -2, Valid: true}, pgtype.Timestamptz{Time: utc, Valid: true}, []string{"admin"},
	})
	doc := document{Title: "A document", Headers: map[string][]string{}}
	for i := range 6 {
		doc.Headers["header "+strconv.Itoa(i)] = []string{"one", "two"}
		doc.Grid = append(doc.Grid, []float64{1, 2, 3, 4})
	}
	benchCopy(b, "nested", doc)
	address := map[string]any{"city": "Oslo", "zip": "0150"}
	person := map[string]any{"name": "Ann", "age": 40.0, "admin": true, "tags": []any{"a", "b"}, "address": address}
	benchCopy(b, "jsonb", document{JSONB: person})
	b.Run("jsonb/floor", func(b *testing.B) { // no copy can do without these
		for b.Loop() {
			person, address = maps.Clone(person), maps.Clone(address)
		}
	})
}

func benchCopy[V any](b *testing.B, name string, v V) {
	typ, peer := examine[V](b), cache.New(&cache.Options{})
	payload, err := typ.Encode(v)
	require.NoError(b, err)
	var stored value.Stored[V]
	_, err = typ.Decode(payload, &stored)
	require.NoError(b, err)
	data, err := peer.Marshal(&v)
	require.NoError(b, err)

	run := func(step string, do func() error) {
		b.Run(name+"/"+step, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := do(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("tiercache", func() error { _, err := typ.Copy(&stored); return err })
	run("go-redis-cache", func() error { return peer.Unmarshal(data, new(V)) })
}
