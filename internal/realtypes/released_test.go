package realtypes

import (
	"encoding/hex"
	"math/big"
	"testing"

	"github.com/google/uuid"
	"github.com/guregu/null/v6"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/value"
)

func examine[V any](t testing.TB) *value.Type[V] {
	typ, err := value.Examine[V](value.Options{Codec: codec.Msgpack})
	require.NoError(t, err)
	return typ
}

type releasedRow struct {
	gorm.Model
	Ref    uuid.UUID
	Name   pgtype.Text
	Amount pgtype.Numeric
}

// The fingerprints and the payload here were written by commit d2c833b.
func TestReleasedEntries(t *testing.T) {
	want := releasedRow{gorm.Model{ID: 1, CreatedAt: utc}, id, pgtype.Text{Valid: true}, pgtype.Numeric{Int: big.NewInt(1250), Exp: -2, Valid: true}}
	typ := examine[releasedRow](t)
	assert.Equal(t, uint64(0xe7f1dde175f3376e), typ.Fingerprint())
	payload, err := hex.DecodeString("949401d7ff000000046b93fa60c70cff00000000fffffff1886e090092c70cff00000000fffffff1886e0900c2c4106ba7b8109dad11d180b400c04fd430c892a0c395c40431323530fec200c3")
	require.NoError(t, err)
	var stored value.Stored[releasedRow]
	_, err = typ.Decode(string(payload), &stored)
	require.NoError(t, err)
	got, err := typ.Copy(&stored)
	require.NoError(t, err)
	assert.Equal(t, want, got)

	// It stored these through marshalling that changes some values.
	assert.NotEqual(t, uint64(0x752f70fb1c67718c), examine[decimal.Decimal](t).Fingerprint())
	assert.NotEqual(t, uint64(0xb3495cdb3057ef1c), examine[null.String](t).Fingerprint())
}
