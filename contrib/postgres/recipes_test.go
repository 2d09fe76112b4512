package tierpg_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tiercache/tiercache/tier"
)

// This file has the code that docs/recipes.md quotes. recipes_race_test.go tests it.

const recipeTables = `
	create table roles (name text primary key, rights text[] not null);
	create table users (id int primary key, email text not null unique, roles text[] not null);
	create table posts (id int primary key generated always as identity, blog int not null, title text not null)`

type (
	User struct {
		ID    int
		Email string
	}
	Post struct {
		ID    int
		Title string
	}
	Page struct{ Blog, After int }
)

// A service is one instance of a program that uses every recipe.
type service struct {
	db, replica *pgxpool.Pool
	client      *tier.Client

	roles   *tier.Cache[string, []string]
	rights  *tier.Cache[int, []string]
	pages   *tier.Cache[Page, []Post]
	byEmail *tier.Cache[string, User]
	counts  *tier.Cache[int, int]
	emails  *tier.Cache[int, string]
}

func postTag(id int) string { return fmt.Sprint("post:", id) }
func blogTag(id int) string { return fmt.Sprint("blog:", id) }
func userTag(id int) string { return fmt.Sprint("user:", id) }

func (s *service) view() (err error) {
	s.roles = must(tier.New(s.client, tier.Config[string, []string]{
		Name: "role", TTL: time.Hour,
		Load: func(ctx context.Context, name string) (rights []string, err error) {
			err = s.db.QueryRow(ctx, `select rights from roles where name = $1`, name).Scan(&rights)
			return rights, notFound(err)
		},
	}))
	s.rights, err = tier.New(s.client, tier.Config[int, []string]{
		Name: "rights", TTL: time.Hour,
		Load: func(ctx context.Context, user int) (rights []string, err error) {
			var names []string
			if err := s.db.QueryRow(ctx, `select roles from users where id = $1`, user).Scan(&names); err != nil {
				return nil, notFound(err)
			}
			roles, err := s.roles.GetMany(ctx, names) // these become the view's parts
			for _, name := range names {
				rights = slices.Concat(rights, roles[name])
			}
			return rights, err
		},
	})
	return err
}

func (s *service) setRole(ctx context.Context, name string, rights []string) error {
	_, err := s.db.Exec(ctx, `insert into roles values ($1, $2) on conflict (name) do update set rights = $2`, name, rights)
	return errors.Join(err, s.roles.Publish(ctx, name))
}

func (s *service) assign(ctx context.Context, user int, roles []string) error {
	_, err := s.db.Exec(ctx, `update users set roles = $2 where id = $1`, user, roles)
	return errors.Join(err, s.rights.Publish(ctx, user))
}

func (s *service) list() (err error) {
	s.pages, err = tier.New(s.client, tier.Config[Page, []Post]{
		Name: "page", TTL: time.Hour,
		Load: func(ctx context.Context, p Page) ([]Post, error) {
			rows, _ := s.db.Query(ctx, `select id, title from posts where blog = $1 and id > $2 order by id limit 10`, p.Blog, p.After)
			return pgx.CollectRows(rows, pgx.RowToStructByPos[Post])
		},
		Tags: func(p Page) []string { return []string{blogTag(p.Blog)} },
		TagsFor: func(_ Page, posts []Post) (tags []string) {
			for _, post := range posts {
				tags = append(tags, postTag(post.ID))
			}
			return tags
		},
	})
	return err
}

func (s *service) retitle(ctx context.Context, post int, title string) error {
	_, err := s.db.Exec(ctx, `update posts set title = $2 where id = $1`, post, title)
	return errors.Join(err, s.client.PublishTags(ctx, postTag(post)))
}

func (s *service) addPost(ctx context.Context, blog int, title string) error {
	_, err := s.db.Exec(ctx, `insert into posts (blog, title) values ($1, $2)`, blog, title)
	return errors.Join(err, s.client.PublishTags(ctx, blogTag(blog)))
}

func (s *service) count() (err error) {
	s.counts, err = tier.New(s.client, tier.Config[int, int]{
		Name: "count", TTL: time.Hour,
		Load: func(ctx context.Context, blog int) (n int, err error) {
			err = s.db.QueryRow(ctx, `select count(*) from posts where blog = $1`, blog).Scan(&n)
			return n, err
		},
		Tags: func(blog int) []string { return []string{blogTag(blog)} },
	})
	return err
}

func (s *service) removePost(ctx context.Context, blog, post int) error {
	_, err := s.db.Exec(ctx, `delete from posts where blog = $1 and id = $2`, blog, post)
	return errors.Join(err, s.client.PublishTags(ctx, postTag(post)), s.counts.Publish(ctx, blog))
}

func (s *service) lookup() (err error) {
	s.byEmail, err = tier.New(s.client, tier.Config[string, User]{
		Name: "user-by-email", TTL: time.Hour,
		Load: func(ctx context.Context, email string) (u User, err error) {
			err = s.db.QueryRow(ctx, `select id, email from users where email = $1`, email).Scan(&u.ID, &u.Email)
			return u, notFound(err)
		},
		TagsFor: func(_ string, u User) []string { return []string{userTag(u.ID)} },
	})
	return err
}

func (s *service) changeEmail(ctx context.Context, user int, email string) error {
	_, err := s.db.Exec(ctx, `update users set email = $2 where id = $1`, user, email)
	return errors.Join(err, s.client.PublishTags(ctx, userTag(user)), s.byEmail.Publish(ctx, email))
}

func (s *service) fromReplica() (err error) {
	s.emails, err = tier.New(s.client, tier.Config[int, string]{
		Name: "email", TTL: time.Hour,
		SourceLag: 15 * time.Second,
		Load: func(ctx context.Context, user int) (email string, err error) {
			db := s.replica
			if tier.RecentlyChanged(ctx) {
				db = s.db
			}
			err = db.QueryRow(ctx, `select email from users where id = $1`, user).Scan(&email)
			return email, notFound(err)
		},
		Tags: func(user int) []string { return []string{userTag(user)} },
	})
	return err
}
