package main

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"github.com/vmihailenco/msgpack/v5"
)

// product is the small row: a plain struct of about 140 bytes.
type product struct {
	ID          int64
	Name        string
	Description string
	Cents       int64
	InStock     bool
	Labels      []string
}

var (
	description = strings.Repeat("d", 80)
	someTime    = time.Date(2026, 3, 14, 9, 26, 53, 0, time.UTC)
)

func newProduct(name string) product {
	return product{ID: 1 << 20, Name: name, Description: description, Cents: 1999, InStock: true, Labels: []string{"new", "sale", "outdoor"}}
}

// order has UUIDs, times, a map and nine decimals.
type order struct {
	ID, Customer    uuid.UUID
	Placed, Updated time.Time
	Net, Tax, Total decimal.Decimal
	Lines           []orderLine
	Notes           map[string]string
}

type orderLine struct {
	Product         uuid.UUID
	Quantity        int
	Price, Discount decimal.Decimal
}

func uuidOf(name string) uuid.UUID { return uuid.NewSHA1(uuid.NameSpaceOID, []byte(name)) }

func newOrder(name string) order {
	line := orderLine{uuidOf("product"), 2, decimal.New(1999, -2), decimal.New(15, -2)}
	return order{
		ID: uuidOf(name), Customer: uuidOf("customer"), Placed: someTime, Updated: someTime.Add(time.Hour),
		Net: decimal.New(10195, -2), Tax: decimal.New(2039, -2), Total: decimal.New(12234, -2),
		Lines: []orderLine{line, line, line}, Notes: map[string]string{"channel": "web", "coupon": "SPRING", "ref": name},
	}
}

// account is a row as sqlc generates it for pgx.
type account struct {
	ID               pgtype.UUID
	Email            string
	Name, Phone      pgtype.Text
	Balance, Limit   pgtype.Numeric
	Referrer         pgtype.Int8
	Verified         pgtype.Bool
	Born             pgtype.Date
	Created, Deleted pgtype.Timestamptz
	Roles            []string
}

func newAccount(name string) account {
	a := account{
		ID: pgtype.UUID{Bytes: uuidOf(name), Valid: true}, Email: name + "@example.com", Name: pgtype.Text{String: name, Valid: true},
		Verified: pgtype.Bool{Bool: true, Valid: true}, Born: pgtype.Date{Time: someTime.Truncate(24 * time.Hour), Valid: true},
		Created: pgtype.Timestamptz{Time: someTime, Valid: true}, Roles: []string{"buyer", "reviewer"},
	}
	must(a.Balance.Scan("1204.50"))
	must(a.Limit.Scan("5000"))
	return a
}

// article has slices within slices, and maps of slices and of JSON shapes.
type article struct {
	Title    string
	Sections []section
	Links    map[string][]string
	Settings map[string]any
}

type section struct {
	Heading    string
	Paragraphs []string
	Table      [][]float64
}

func newArticle(name string) article {
	a := article{
		Title: name, Links: map[string][]string{"see": {"/a", "/b"}, "languages": {"de", "fr", "ja"}},
		Settings: map[string]any{"draft": false, "weight": 0.5, "theme": map[string]any{"name": "dark"}},
	}
	for i := range 4 {
		a.Sections = append(a.Sections, section{"Part " + strconv.Itoa(i), []string{description, description}, [][]float64{{1, 2, 3}, {4, 5, 6}}})
	}
	return a
}

// marshal is how the peers encode: with structs as arrays, which is the msgpack library's
// fastest form. sturdyc always uses JSON.
func marshal(v any) ([]byte, error) {
	var data bytes.Buffer
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(&data)
	encoder.UseArrayEncodedStructs(true)
	err := encoder.Encode(v)
	return data.Bytes(), err
}
