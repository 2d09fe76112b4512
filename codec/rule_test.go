package codec_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/value"
)

// User is built like a model that ent generates.
type User struct {
	config
	Name    string
	Zone    *time.Location
	Friends []*User
}

type config struct{ log func(...any) }

func ExampleMsgpackWith() {
	users := codec.MsgpackWith(
		codec.As((*time.Location).String, time.LoadLocation), // store its name
		codec.Omit[config](), // it holds a connection
	)

	data, err := users.Marshal(&User{config: config{log.Print}, Name: "Ann", Zone: time.UTC})
	if err != nil {
		log.Fatal(err)
	}
	var got User
	err = users.Unmarshal(data, &got)
	fmt.Println(got.Name, got.Zone, got.log == nil, err)
	// Output: Ann UTC true <nil>
}

// copyOf takes v the way of a cached value.
func copyOf[V any](v V, rules ...codec.Rule) (got V, payload string, err error) {
	typ, err := value.Examine[V](value.Options{Codec: codec.MsgpackWith(rules...)})
	if err == nil {
		payload, err = typ.Encode(v)
	}
	var stored value.Stored[V]
	if err == nil {
		_, err = typ.Decode(payload, &stored)
	}
	if err == nil {
		got, err = typ.Copy(&stored)
	}
	return got, payload, err
}

func TestRulesApplyAtAnyDepth(t *testing.T) {
	zones := codec.As((*time.Location).String, time.LoadLocation)
	for _, omit := range []codec.Rule{codec.Omit[User]("config"), codec.Omit[any]("config"), codec.Omit[config]()} {
		got, _, err := copyOf(map[int]User{1: {Friends: []*User{{config: config{log.Print}, Zone: time.Local}}}}, zones, omit)
		require.NoError(t, err)
		assert.Equal(t, map[int]User{1: {Friends: []*User{{Zone: time.Local}}}}, got)
		assert.Same(t, time.Local, got[1].Friends[0].Zone)
	}
	_, _, err := copyOf(User{}, zones)
	assert.ErrorContains(t, err, "User.config.log is a func", "a rule belongs to its codec alone")
}

func TestARuleCanCarryAnInterface(t *testing.T) {
	type outcome struct{ failed, fine error }
	texts := codec.As(error.Error, func(text string) (error, error) { return errors.New(text), nil })
	got, _, err := copyOf(outcome{failed: errors.New("no")}, texts)
	require.NoError(t, err)
	assert.Equal(t, outcome{failed: errors.New("no"), fine: nil}, got)
}

type account struct{ Name, Password string }

func (a *account) MarshalBinary() ([]byte, error) { return json.Marshal(a) }
func (a *account) UnmarshalBinary(b []byte) error { return json.Unmarshal(b, a) }

func TestATypesOwnMarshallingDoesNotGoRoundARule(t *testing.T) {
	got, payload, err := copyOf(account{"ann", "secret"}, codec.Omit[account]("Password"))
	require.NoError(t, err)
	assert.Equal(t, account{Name: "ann"}, got)
	assert.NotContains(t, payload, "secret")
}

func TestAValueOnWhichARuleFailsIsNotStored(t *testing.T) {
	type row struct{ Rates []func() }
	panics := codec.As(func(func()) int { panic("secret") }, func(int) (func(), error) { return nil, nil })
	for _, rule := range []codec.Rule{panics, codec.For[func()](codec.JSON)} {
		_, _, err := copyOf(row{[]func(){func() {}}}, rule)
		assert.ErrorIs(t, err, value.ErrLossy)
		assert.ErrorContains(t, err, "row.Rates[] (func())")
		assert.NotContains(t, err.Error(), "secret")
	}
	unknown := codec.As((*time.Location).String, time.LoadLocation)
	_, _, err := copyOf(time.FixedZone("Nowhere", 0), unknown)
	assert.ErrorIs(t, err, value.ErrLossy, "what cannot be rebuilt")
}

func TestBadRulesAreRefused(t *testing.T) {
	for want, rule := range map[string]codec.Rule{
		`declares a field "Pasword"`: codec.Omit[account]("Pasword"),
		"*codec_test.account is not": codec.Omit[*account]("Name"),
		"must come from":             {},
		"no nil argument":            codec.For[account](nil),
		"does not suit its rule":     codec.For[account](codec.Raw),
		"is a chan":                  codec.As(func(account) chan int { return nil }, func(chan int) (account, error) { return account{}, nil }),
	} {
		_, _, err := copyOf(account{}, rule)
		assert.ErrorContains(t, err, want)
	}
}
