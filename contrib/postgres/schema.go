// Package tierpg ties invalidations to PostgreSQL transactions, so that neither a crash
// nor a write from outside the service leaves a stale value.
//
// A transaction adds its invalidations to an outbox table, with [Save] or with the SQL
// functions of [Schema]. They commit or roll back with it, and [Relay] delivers them.
// The package works with any driver for database/sql, on PostgreSQL 14 or later.
package tierpg

// Schema creates the table tiercache_outbox and these functions in the current schema:
//
//	tiercache_publish(prefix, cache, keys text[])
//	tiercache_publish_tags(prefix, tags text[])
//	tiercache_clear(prefix, cache)
//	tiercache_watch(table, prefix, cache, key_expression)
//	tiercache_watch_tags(table, prefix, tag_expression)
//	tiercache_unwatch(table)
//
// It is one statement. It is safe to run again, also from several processes at once,
// and then waits for no writer.
const Schema = `do $schema$
declare
	callers_path text := current_setting('search_path');
begin
	perform pg_advisory_xact_lock(hashtext('tiercache'));
	if current_schema() is null then
		raise 'tiercache: search_path names no schema to create the outbox in';
	end if;
	-- The functions keep this path, so that they work whatever their caller's is.
	perform set_config('search_path', format('%I, pg_temp', current_schema()), true);
` + outboxSQL + watchSQL + `
	perform set_config('search_path', callers_path, true);
end $schema$;
`

const outboxSQL = `
	create table if not exists tiercache_outbox (
		prefix     text not null,
		bulk       boolean not null, -- such rows are relayed apart, so that they delay no small one
		id         bigint generated always as identity,
		cache      text not null,    -- empty if the names are tags
		names      bytea[],          -- at most 1,000; null for every key of the cache
		created_at timestamptz not null default clock_timestamp(),
		primary key (prefix, bulk, id)
	);

	-- Nothing is cached under a name of more than 8,192 bytes. It must not fail the write,
	-- so just enough of it is kept for the relay to report it.
	create or replace function tiercache_enqueue(prefix text, cache text, names bytea[]) returns void
	language plpgsql set search_path from current as $$
	begin
		if names is null then
			insert into tiercache_outbox (prefix, bulk, cache) values (prefix, true, cache);
			return;
		end if;
		insert into tiercache_outbox (prefix, bulk, cache, names)
		select prefix, count(*) > 10, cache, array_agg(substr(name, 1, 8193))
		from unnest(names) with ordinality as given (name, n)
		where name is not null
		group by (n - 1) / 1000;
	end $$;

	create or replace function tiercache_name(what text, name text) returns text
	language plpgsql set search_path from current as $$
	begin
		if name is null or length(name) > 128 or name collate "C" !~ '^[A-Za-z0-9_.-]+$' then
			raise invalid_parameter_value using message = format(
				'tiercache: the %s is %s, but must be 1 to 128 letters, digits, "_", "." and "-"',
				what, coalesce(to_json(left(name, 130))::text, 'null'));
		end if;
		return name;
	end $$;

	create or replace function tiercache_publish(prefix text, cache text, keys text[]) returns void
	language plpgsql set search_path from current as $$
	begin
		perform tiercache_enqueue(tiercache_name('prefix', prefix), tiercache_name('cache', cache),
			array(select convert_to(unnest(keys), 'UTF8')));
	end $$;

	create or replace function tiercache_publish_tags(prefix text, tags text[]) returns void
	language plpgsql set search_path from current as $$
	begin
		perform tiercache_enqueue(tiercache_name('prefix', prefix), '', array(select convert_to(unnest(tags), 'UTF8')));
	end $$;

	create or replace function tiercache_clear(prefix text, cache text) returns void
	language plpgsql set search_path from current as $$
	begin
		perform tiercache_enqueue(tiercache_name('prefix', prefix), tiercache_name('cache', cache), null);
	end $$;
`
