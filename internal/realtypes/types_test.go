package realtypes

import (
	"context"
	"database/sql"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"testing"
	"time"
	_ "time/tzdata"

	"cloud.google.com/go/civil"
	"github.com/google/uuid"
	"github.com/guregu/null/v6"
	"github.com/guregu/null/v6/zero"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/samber/mo"
	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"gorm.io/gorm"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiercache/tiercache/codec"
	tierproto "github.com/tiercache/tiercache/contrib/protobuf"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/tier"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// twoCaches returns caches on two Clients that share a Redis.
func twoCaches[K comparable, V any](t *testing.T, cfg tier.Config[K, V]) (a, b *tier.Cache[K, V]) {
	prefix := redistest.Prefix()
	cfg.Name, cfg.TTL = "rows", time.Hour
	open := func() *tier.Cache[K, V] {
		client, err := tier.NewClient(tier.ClientConfig{
			Redis: redistest.Connect(t, redistest.SharedServer()), Prefix: prefix, RedisTimeout: 5 * time.Second,
		})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, client.Close()) })
		cache, err := tier.New(client, cfg)
		require.NoError(t, err)
		return cache
	}
	return open(), open()
}

// onEveryPath passes to check each row as it comes from the loader, from L2 and from both L1s.
func onEveryPath[V any](t *testing.T, c codec.Codec, rows []V, check func(want, got V)) {
	a, b := twoCaches(t, tier.Config[int, V]{Codec: c, Load: func(_ context.Context, i int) (V, error) { return rows[i], nil }})
	for i, want := range rows {
		for _, cache := range []*tier.Cache[int, V]{a, a, b, b} {
			got, err := cache.Get(t.Context(), i)
			require.NoError(t, err, "%T, row %d", want, i)
			check(want, got)
		}
	}
	assert.EqualValues(t, len(rows), a.Stats().Loads+b.Stats().Loads, "each %T is stored", rows[0])
}

// exact checks these values and the zero one, down to their private fields. It takes the steps
// that every path takes, without a Cache, since compiling one for each type takes a minute.
func exact[V any](t *testing.T, values ...V) {
	type row struct {
		Field   V
		Pointer *V
		ByName  map[string]V
	}
	rows := []row{{}}
	for _, v := range append(values, *new(V)) {
		rows = append(rows, row{v, &v, map[string]V{"a": v}})
	}
	vt, err := value.Examine[row](value.Options{Codec: codec.Msgpack})
	require.NoError(t, err)
	for i, want := range rows {
		payload, err := vt.Encode(want)
		require.NoError(t, err, "%T, row %d", want, i)
		var stored value.Stored[row]
		_, err = vt.Decode(payload, &stored)
		require.NoError(t, err)
		for range 2 {
			got, err := vt.Copy(&stored)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	}
}

var (
	id      = uuid.MustParse("6ba7b810-9dad-11d1-80b4-00c04fd430c8")
	utc     = time.Date(2027, 3, 12, 14, 0, 0, 1, time.UTC)
	newYork = func() time.Time { l, _ := time.LoadLocation("America/New_York"); return utc.In(l) }()
	huge    = new(big.Int).Lsh(big.NewInt(-3), 300)
)

func TestARowOfEveryLibraryIsTheSameOnEveryPath(t *testing.T) {
	type row struct {
		gorm.Model
		Key     uuid.UUID
		Price   decimal.Decimal
		Balance pgtype.Numeric
		Nick    null.String
		Flag    mo.Option[*bool]
		Born    civil.Date
		Share   *big.Rat
		Address net.IP
		Memory  resource.Quantity
	}
	onEveryPath(t, nil, []row{{}, {
		gorm.Model{CreatedAt: newYork}, id, decimal.RequireFromString("12.50"), pgtype.Numeric{Int: huge, Valid: true}, null.StringFrom(""),
		mo.Some(new(false)), civil.DateOf(utc), big.NewRat(-1, 3), net.IP{192, 0, 2, 1}, resource.MustParse("1.5Gi"),
	}}, func(want, got row) { assert.Equal(t, want, got) })
}

func TestUUID(t *testing.T) {
	exact(t, id, uuid.Max)
	exact(t, uuid.NullUUID{UUID: id, Valid: true}, uuid.NullUUID{Valid: true}, uuid.NullUUID{UUID: id})
}

func TestDecimal(t *testing.T) {
	price := decimal.RequireFromString("12.50")
	exact(t, price, decimal.Zero, decimal.New(0, -2), decimal.New(1, math.MaxInt32), decimal.NewFromBigInt(huge, -40))
	exact(t, decimal.NewNullDecimal(price), decimal.NewNullDecimal(decimal.Decimal{}))
}

func TestPgtype(t *testing.T) {
	exact(t, pgtype.Text{Valid: true}, pgtype.Text{String: "\xff", Valid: true})
	exact(t, pgtype.Int8{Int64: math.MinInt64, Valid: true})
	exact(t, pgtype.Float8{Float64: math.Inf(-1), Valid: true})
	exact(t, pgtype.UUID{Bytes: id, Valid: true})
	exact(t, pgtype.Numeric{Int: big.NewInt(1250), Exp: -2, Valid: true}, pgtype.Numeric{NaN: true, Valid: true}, pgtype.Numeric{Int: big.NewInt(0), Valid: true})
	exact(t, pgtype.Timestamptz{Time: newYork, Valid: true}, pgtype.Timestamptz{Time: utc.Local(), Valid: true}, pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true})
	exact(t, pgtype.Date{Time: utc, Valid: true})
	exact(t, pgtype.Interval{Months: -1, Microseconds: 1, Valid: true})
	exact(t, pgtype.Hstore{"null": nil, "empty": new("")}, pgtype.Hstore{})
	exact(t, pgtype.Range[pgtype.Int4]{Lower: pgtype.Int4{Valid: true}, LowerType: pgtype.Inclusive, UpperType: pgtype.Unbounded, Valid: true})
	exact(t, pgtype.Array[pgtype.Text]{Elements: []pgtype.Text{{}}, Dims: []pgtype.ArrayDimension{{Length: 1, LowerBound: 1}}, Valid: true})
}

func TestGorm(t *testing.T) {
	type user struct {
		gorm.Model
		Manager *user
		Nick    sql.NullString
		JSONB   map[string]any
	}
	exact(t, user{
		gorm.Model{ID: 1, CreatedAt: utc.Local(), DeletedAt: gorm.DeletedAt{Time: newYork, Valid: true}},
		&user{}, sql.NullString{Valid: true}, map[string]any{"n": 1, "f": 1.0, "list": []any{nil, "a", map[string]any{}}},
	})
}

func TestNull(t *testing.T) {
	exact(t, null.StringFrom(""), null.StringFrom("null"), null.NewString("left over", false))
	exact(t, null.IntFrom(0), null.IntFrom(math.MaxInt64))
	exact(t, null.FloatFrom(math.Inf(1)), null.FloatFrom(0.1))
	exact(t, null.BoolFrom(false))
	exact(t, null.TimeFrom(newYork), null.TimeFrom(utc), null.TimeFrom(time.Time{}))
	exact(t, null.ValueFrom([]int(nil)), null.ValueFrom([]int{}))
	exact(t, zero.NewInt(0, true), zero.IntFrom(1))
}

func TestMo(t *testing.T) {
	exact(t, mo.Some(new(false)), mo.Some[*bool](nil))
	exact(t, mo.Some(""), mo.Some("a"))
	exact(t, mo.Some(newYork))
	exact(t, mo.Some([]*int{nil, new(0)}), mo.Some([]*int{}))
	exact(t, mo.Left[int, string](0), mo.Right[int](""))
}

func TestCivil(t *testing.T) {
	exact(t, civil.DateOf(utc), civil.Date{Year: 12345, Month: 2, Day: 30})
	exact(t, civil.TimeOf(utc))
	exact(t, civil.DateTimeOf(utc))
}

func TestBig(t *testing.T) {
	exact(t, huge, big.NewInt(0), new(big.Int).Sub(huge, huge))
	exact(t, big.NewRat(-1, 3), new(big.Rat), big.NewRat(4, 2))
	exact(t, big.NewFloat(0.1), new(big.Float).SetPrec(300).SetMode(big.ToZero).SetInt(huge), big.NewFloat(math.Inf(-1)))
}

func TestNet(t *testing.T) {
	_, network, err := net.ParseCIDR("192.0.2.0/24")
	require.NoError(t, err)
	exact(t, net.IP{192, 0, 2, 1}, net.ParseIP("192.0.2.1"), net.IP{}, net.IP{1})
	exact(t, network)
	exact(t, net.HardwareAddr{1, 2, 3, 4, 5, 6})
	exact(t, netip.MustParseAddr("fe80::1%eth0"), netip.MustParseAddr("::ffff:192.0.2.1"))
	exact(t, netip.MustParsePrefix("192.0.2.1/24"))
	exact(t, url.URL{Scheme: "https", User: url.UserPassword("a", ""), Host: "example.com", Path: "/a b"}, url.URL{Host: "h", Path: "no slash"})
}

func TestKubernetes(t *testing.T) {
	exact(t, resource.MustParse("1.5Gi"), resource.MustParse("100m"), resource.MustParse("123456789012345678901234567890"))
	exact(t, intstr.FromString("1"), intstr.FromInt32(1))
	exact(t, metav1.ObjectMeta{
		Name: "a", CreationTimestamp: metav1.NewTime(utc.Local()), DeletionTimestamp: &metav1.Time{}, Labels: map[string]string{},
		ManagedFields: []metav1.ManagedFieldsEntry{{FieldsV1: &metav1.FieldsV1{}}},
	})
}

func TestProtobuf(t *testing.T) {
	type row struct{ At *timestamppb.Timestamp }
	rows := []row{{}, {&timestamppb.Timestamp{}}, {timestamppb.New(utc)}}
	onEveryPath(t, codec.MsgpackWith(tierproto.Messages), rows, func(want, got row) {
		assert.True(t, proto.Equal(want.At, got.At))
		assert.Equal(t, want.At == nil, got.At == nil)
	})
}

func TestNoCallerCanChangeAnothersNumbers(t *testing.T) {
	type row struct {
		Price  decimal.Decimal
		Amount pgtype.Numeric
		Memory resource.Quantity
		Flag   mo.Option[*bool]
	}
	build := func() row {
		return row{decimal.New(5, 0), pgtype.Numeric{Int: big.NewInt(5), Valid: true}, resource.MustParse("123456789012345678901234567890"), mo.Some(new(false))}
	}
	onEveryPath(t, nil, []row{build()}, func(_, got row) {
		assert.Equal(t, build(), got)
		got.Amount.Int.Bits()[0]++
		// Callers share a Decimal's digits, so none of its methods may reach them.
		got.Price.BigInt().Bits()[0]++
		got.Price.Coefficient().Bits()[0]++
		got.Price.Rat().Num().Bits()[0]++
		data, err := decimal.New(7, 0).MarshalBinary()
		require.NoError(t, err)
		for _, overwrite := range []func(*decimal.Decimal) error{
			func(d *decimal.Decimal) error { return d.UnmarshalBinary(data) },
			func(d *decimal.Decimal) error { return d.UnmarshalText([]byte("7")) },
			func(d *decimal.Decimal) error { return d.UnmarshalJSON([]byte("7")) },
			func(d *decimal.Decimal) error { return d.Scan("7") },
		} {
			require.NoError(t, overwrite(new(got.Price)))
		}
		got.Memory.AsDec().UnscaledBig().Bits()[0]++
		*got.Flag.MustGet() = true
	})
}
