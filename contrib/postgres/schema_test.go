package tierpg_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/testkit/harness"
)

// oddNames would each break a statement or an array that was pasted together.
var oddNames = []string{"", "'); drop table products; --", `a"b\c`, "{1,2}", "NULL", "%s %1$I", "$$ $body$ $1", "? @x", "é\n茶", `\x41`}

func withPrefix(prefix string, names []string) (prefixed []string) {
	for _, name := range names {
		prefixed = append(prefixed, prefix+name)
	}
	return prefixed
}

func TestSchemaRunsFromSeveralInstancesAtOnce(t *testing.T) {
	r := newRig(t)
	_, address := r.newRole()
	r.db = r.open("pgx", address)
	r.exec(`create table products (id int)`)
	harness.Together(6, func(int) {
		_, err := r.db.Exec(tierpg.Schema)
		assert.NoError(t, err)
		_, err = r.db.Exec(`select tiercache_watch('products', $1, 'product', 'id')`, r.prefix)
		assert.NoError(t, err)
	})
	r.stock(1)
	assert.Equal(t, 1, r.backlog(), "there is one watch")
}

func TestSchemaRunsAgainBesideAWriter(t *testing.T) {
	r := newRig(t)
	r.watch()
	r.stock(1)
	writer := r.begin(`update products set cents = 1`)

	migration := r.begin(`set local lock_timeout = '30s'; set local search_path = "$user", pg_catalog;` + tierpg.Schema)
	_, err := migration.Exec(`select tiercache_watch('products', $1, 'product', 'id')`, r.prefix)
	require.NoError(t, err)
	var path string
	require.NoError(t, migration.QueryRow(`show search_path`).Scan(&path))
	assert.Equal(t, `"$user", pg_catalog`, path)
	require.NoError(t, migration.Commit())

	require.NoError(t, writer.Commit())
	assert.Equal(t, 2, r.backlog(), "the rows are kept")
}

func TestPublishingFromSQL(t *testing.T) {
	r := newRig(t)
	announced := r.relaying()

	r.exec(`select tiercache_publish($1, 'product', $2), tiercache_publish_tags($1, $2), tiercache_clear($1, 'page')`, r.prefix, oddNames)
	want := append(withPrefix("product/", oddNames), withPrefix("#", oddNames)...)
	assert.ElementsMatch(t, append(want, "page/*"), announced())

	r.exec(`select tiercache_publish($1, 'product', null), tiercache_publish($1, 'product', '{}'),
		tiercache_publish($1, 'product', '{null}'), tiercache_publish_tags($1, null)`, r.prefix)
	assert.Empty(t, announced(), "no keys are not all keys")

	longest := strings.Repeat("k", keyspace.MaxKeyBytes)
	r.exec(`select tiercache_publish($1, 'product', $2)`, r.prefix, []string{"1", longest + "k", strings.Repeat("x", 1<<20), longest})
	assert.ElementsMatch(t, []string{"product/1", "product/" + longest}, announced(), "a key over the limit blocks no other")
}

func TestBadArgumentsAreRefused(t *testing.T) {
	r := newRig(t)
	r.exec(`create view cheap as select * from products`)
	r.exec(`select tiercache_clear('shop', $1)`, strings.Repeat("c", keyspace.MaxNameBytes))
	for call, want := range map[string]string{
		`tiercache_publish('shop', 'a:b', '{1}')`:                `the cache is "a:b", but must be`,
		`tiercache_publish('shop', '', '{1}')`:                   `the cache is ""`,
		`tiercache_publish(null, 'product', '{1}')`:              `the prefix is null`,
		`tiercache_publish_tags(E'shop\n', '{1}')`:               `the prefix is "shop\n"`,
		`tiercache_clear('shop', repeat('c', 129))`:              `1 to 128 letters`,
		`tiercache_watch('products', 'shop', '*', 'id')`:         `the cache is "*"`,
		`tiercache_watch_tags('products', 'é', 'id')`:            `the prefix is "é"`,
		`tiercache_watch('produce', 'shop', 'product', 'id')`:    `"produce" does not exist`,
		`tiercache_watch('cheap', 'shop', 'product', 'id')`:      `cheap is not a table`,
		`tiercache_watch('products', 'shop', 'product', 'di')`:   `column "di" does not exist`,
		`tiercache_watch('products', 'shop', 'product', 'ctid')`: `column "ctid" does not exist`,
		`tiercache_watch_tags('products', 'shop', 'max(id)')`:    `aggregate functions are not allowed`,
		`tiercache_watch_tags('products', 'shop', null)`:         `an expression for the key or tag is required`,

		`tiercache_watch_tags('products', 'shop', $$1)::text, 'UTF8'); drop table products; select concat((1$$)`: `multi-query`,
	} {
		_, err := r.db.Exec("select " + call)
		assert.ErrorContains(t, err, want, call)
	}
	r.stock(1)
	assert.Equal(t, 1, scalar[int](r, `select count(*) from tiercache_outbox`), "no trigger was left")
}

// A step is a statement, and what it must announce.
type step struct {
	statement string
	want      []string
}

func (r *rig) play(steps ...step) {
	r.t.Helper()
	announced := r.relaying()
	for _, s := range steps {
		r.exec(s.statement)
		assert.ElementsMatch(r.t, s.want, announced(), s.statement)
	}
}

func TestWatchSeesEveryKindOfWrite(t *testing.T) {
	r := newRig(t)
	r.watch()
	r.exec(`select tiercache_watch_tags('products', $1, $$'cents:' || nullif(products.cents, 0) -- free ones have none$$)`, r.prefix)
	r.play(
		step{`insert into products values (1, 5), (2, 5), (3, 0)`, []string{"product/1", "product/2", "product/3", "#cents:5"}},
		step{`update products set id = 4, cents = 6 where id = 1`, []string{"product/1", "product/4", "#cents:5", "#cents:6"}},
		step{`update products set cents = 7 where false`, nil},
		step{`insert into products values (3, 0), (5, 0) on conflict (id) do update set cents = 8`, []string{"product/3", "product/5", "#cents:8"}},
		step{`delete from products where id = 2`, []string{"product/2", "#cents:5"}},
		step{`begin; delete from products; rollback`, nil},
		step{`begin; savepoint s; delete from products; rollback to s; delete from products where id = 5; commit`, []string{"product/5"}},
		step{`truncate products`, []string{"product/*", "#cents:6", "#cents:8"}},
		step{`select tiercache_unwatch('products'); insert into products values (1)`, nil},
	)
	assert.Zero(t, scalar[int](r, `select count(*) from pg_proc
		where pronamespace = current_schema()::regnamespace and prorettype = 'trigger'::regtype`))
}

func TestTruncateIsRefusedWhereItCouldMissATag(t *testing.T) {
	r := newRig(t)
	r.exec(`select tiercache_watch_tags('products', $1, 'id')`, r.prefix)
	_, err := r.begin(`set transaction isolation level repeatable read`).Exec(`truncate products`)
	assert.ErrorContains(t, err, "use READ COMMITTED")
}

func TestWatchCoversPartitions(t *testing.T) {
	r := newRig(t)
	r.exec(`create table orders (id int) partition by range (id);
		create table low partition of orders for values from (0) to (10);
		create table high partition of orders for values from (10) to (20)`)
	r.exec(`select tiercache_watch_tags('orders', $1, 'orders.id')`, r.prefix)
	r.play(
		step{`insert into orders values (1); insert into low values (2)`, []string{"#1", "#2"}},
		step{`update orders set id = 11 where id = 1`, []string{"#1", "#11"}},
		step{`truncate orders`, []string{"#2", "#11"}},
	)
	_, err := r.db.Exec(`select tiercache_watch_tags('low', 'shop', 'id')`)
	assert.ErrorContains(t, err, "low is written through orders, so watch that")
}

func TestOddTablesColumnsAndKeysStayText(t *testing.T) {
	r := newRig(t)
	want := append(withPrefix("odd/", oddNames), withPrefix("#", oddNames)...)
	// The last few are the names of the trigger's own variables.
	for _, name := range append(oddNames[1:len(oddNames):len(oddNames)], "name", "names", "changed", "found", "new", "tg_op") {
		quoted := pgx.Identifier{name}.Sanitize()
		r.exec(`create table ` + quoted + ` (` + quoted + ` text)`)
		table := scalar[string](r, `select format('%I.%I', current_schema(), $1::text)`, name)
		r.exec(`select tiercache_watch($1, $2, 'odd', $3), tiercache_watch_tags($1, $2, $3)`, table, r.prefix, quoted)
		r.exec(`insert into `+table+` select unnest($1::text[])`, oddNames)
		r.exec(`update ` + table + ` set ` + quoted + ` = ` + quoted + `; truncate ` + table)
	}
	assert.Equal(t, 6*scalar[int](r, `select count(*) from pg_tables
		where schemaname = current_schema() and tablename not in ('products', 'tiercache_outbox')`), r.backlog())
	assert.ElementsMatch(t, append(want, "odd/*"), r.relaying()())
}

func TestAWritersSessionDoesNotMatter(t *testing.T) {
	r := newRig(t)
	r.exec(`create table days (at timestamptz)`)
	r.exec(`select tiercache_watch('days', $1, 'day', 'at::date')`, r.prefix)
	schema := scalar[string](r, `select current_schema()`)
	other, address := r.newRole()
	r.exec(`grant usage on schema ` + schema + ` to ` + other + `; grant insert on days to ` + other)
	announced := r.relaying()

	db := r.open("pgx", address)
	_, err := db.Exec(`set local timezone = 'Asia/Tokyo'; set local datestyle = 'German';
		create temporary table tiercache_outbox ();
		insert into ` + schema + `.days values ('2030-01-02 23:00Z')`)
	require.NoError(t, err)
	assert.Equal(t, []string{"day/2030-01-02"}, announced())

	_, err = db.Exec(`select ` + schema + `.tiercache_clear('shop', 'product')`)
	assert.ErrorContains(t, err, "permission denied", "it may invalidate only what it writes")
}
