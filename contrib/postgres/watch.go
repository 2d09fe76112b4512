package tierpg

// watchSQL is the part of Schema that installs triggers. Each watch gets a trigger
// function of its own, whose plans PostgreSQL can keep. Names reach the statements that
// are built here only as %I, %L or a regclass. The expression alone is SQL.
const watchSQL = `
	-- The table, and its partitions or heirs. A statement fires only the triggers of the
	-- table that it names, so each of them needs its own.
	create or replace function tiercache_family(watched regclass) returns setof regclass
	language sql set search_path from current as $$
		with recursive family (member) as (
			select watched::oid
			union
			select inhrelid from pg_inherits join family on inhparent = member
		)
		select member::regclass from family
	$$;

	-- The body of a trigger function. It holds 1,000 names at a time, however many rows changed.
	create or replace function tiercache_trigger_body(prefix text, cache text, select_from text, alias name) returns text
	language sql set search_path from current as $$
		select format($body$
			#variable_conflict use_column
			declare
				changed refcursor;
				name bytea;
				names bytea[] := '{}';
			begin
				if tg_op = 'UPDATE' then
					open changed no scroll for %3$s tiercache_old %4$I union %3$s tiercache_new %4$I;
				elsif tg_op = 'INSERT' then
					open changed no scroll for %3$s tiercache_new %4$I group by 1;
				elsif tg_op = 'DELETE' then
					open changed no scroll for %3$s tiercache_old %4$I group by 1;
				elsif %2$L <> '' then
					perform tiercache_enqueue(%1$L, %2$L, null);
					return null;
				elsif current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
					-- 1. We take our snapshot. 2. Another transaction inserts a row, and it is cached.
					-- 3. TRUNCATE removes that row too, but we cannot see its tag.
					raise 'tiercache: to TRUNCATE a table whose tags are watched, use READ COMMITTED';
				else
					open changed no scroll for execute concat(%3$L, ' only ', tg_relid::regclass, ' ', quote_ident(%4$L), ' group by 1');
				end if;
				loop
					fetch changed into name;
					exit when not found;
					names := array_append(names, name);
					if cardinality(names) = 1000 then
						perform tiercache_enqueue(%1$L, %2$L, names);
						names := '{}';
					end if;
				end loop;
				close changed;
				perform tiercache_enqueue(%1$L, %2$L, names);
				return null;
			end
		$body$, prefix, cache, select_from, alias)
	$$;

	create or replace function tiercache_install(watched regclass, prefix text, cache text, expression text) returns void
	language plpgsql set search_path from current as $$
	declare
		alias name := (select relname from pg_class where oid = watched and relkind in ('r', 'p'));
		parent regclass := (select min(inhparent) from pg_inherits where inhrelid = watched);
		select_from text := format(E'select convert_to((%s\n)::text, ''UTF8'') from', expression);
		watch text := 'tiercache_watch_' || left(encode(sha256(convert_to(
			json_build_array(watched::text, prefix, cache, expression)::text, 'UTF8')), 'hex'), 24);
		trial refcursor;
		missing record;
	begin
		if alias is null then
			raise wrong_object_type using message = format('tiercache: %s is not a table', coalesce(watched::text, 'null'));
		elsif parent is not null then
			raise wrong_object_type using message = format('tiercache: %s is written through %s, so watch that', watched, parent);
		elsif coalesce(expression, '') = '' then
			raise invalid_parameter_value using message = 'tiercache: an expression for the key or tag is required';
		end if;
		-- A wrong expression fails now, and not at the next write. A cursor takes one statement only.
		open trial for execute format('%s (select * from %s) %I group by 1', select_from, watched, alias);
		close trial;

		perform pg_advisory_xact_lock(hashtext('tiercache'));
		-- It runs as its owner, so whoever may write the table needs no grant on the outbox.
		-- The settings keep the writer's session from changing a key's spelling or hiding a row.
		execute format('create or replace function %I() returns trigger language plpgsql security definer
			set search_path from current set timezone = ''UTC'' set datestyle = ''ISO'' set row_security = off
			set jit = off set cursor_tuple_fraction = 1 as %L',
			watch, tiercache_trigger_body(prefix, cache, select_from, alias));
		execute format('revoke all on function %I() from public', watch);

		-- Creating a trigger waits for every writer, so one that exists is left alone.
		for missing in
			select member, watch || '_' || event as name, timing, event, transitions
			from tiercache_family(watched) as member, (values
				('after', 'insert', 'referencing new table as tiercache_new'),
				('after', 'update', 'referencing old table as tiercache_old new table as tiercache_new'),
				('after', 'delete', 'referencing old table as tiercache_old'),
				('before', 'truncate', '')) as events (timing, event, transitions)
			where not exists (select from pg_trigger where tgrelid = member and tgname = watch || '_' || event)
		loop
			execute format('create or replace trigger %I %s %s on %s %s for each statement execute function %I()',
				missing.name, missing.timing, missing.event, missing.member, missing.transitions, watch);
		end loop;
	end $$;

	create or replace function tiercache_watch(watched regclass, prefix text, cache text, key_expression text) returns void
	language sql set search_path from current as $$
		select tiercache_install(watched, tiercache_name('prefix', prefix), tiercache_name('cache', cache), key_expression)
	$$;

	create or replace function tiercache_watch_tags(watched regclass, prefix text, tag_expression text) returns void
	language sql set search_path from current as $$
		select tiercache_install(watched, tiercache_name('prefix', prefix), '', tag_expression)
	$$;

	create or replace function tiercache_unwatch(watched regclass) returns void
	language plpgsql set search_path from current as $$
	declare
		installed record;
	begin
		perform pg_advisory_xact_lock(hashtext('tiercache'));
		for installed in
			select tgname, member, tgfoid from tiercache_family(watched) as member join pg_trigger on tgrelid = member
			where tgname ~ '^tiercache_watch_[0-9a-f]{24}_'
		loop
			execute format('drop trigger %I on %s', installed.tgname, installed.member);
			if not exists (select from pg_trigger where tgfoid = installed.tgfoid) then
				execute format('drop function %s', installed.tgfoid::regprocedure);
			end if;
		end loop;
	end $$;
`
